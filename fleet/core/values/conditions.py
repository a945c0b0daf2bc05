"""A condition on one column, as queries and rules have them, and what people mean by a GPU's name."""

import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
BRANDS = frozenset({"nvidia", "geforce"})
FORM_FACTORS = frozenset({"sxm", "sxm4", "sxm5", "pcie", "nvl"})  # "H100" means all of them
# A price is a sum of floats, and 0.1 + 0.2 must not count as more than 0.30.
PLACES = 9


@dataclass(frozen=True, slots=True)
class Condition:
    column: str
    comparison: str  # one of ORDERS, or =, != or ~ (contains)
    values: tuple[Any, ...]  # any of them

    def holds(self, cell: Any) -> bool:
        """A cell that is unknown differs from every value, and meets no other condition."""
        if cell is None:
            return self.comparison == "!="
        if isinstance(cell, float):
            cell = round(cell, PLACES)
        if self.comparison in ORDERS:
            return any(ORDERS[self.comparison](cell, value) for value in self.values)
        if self.comparison == "~":
            return any(str(value).casefold() in str(cell).casefold() for value in self.values)
        return any(self._equals(cell, value) for value in self.values) == (self.comparison == "=")

    def _equals(self, cell: Any, value: Any) -> bool:
        if self.column == "gpu":
            return same_gpu(value, cell)
        if isinstance(cell, str):
            return bool(cell.casefold() == value.casefold())
        return bool(cell == value)


@lru_cache(maxsize=4096)
def same_gpu(wanted: str, gpu_name: str) -> bool:
    """People write "rtx_4090" or "4090" for "RTX 4090", but don't mean "RTX 4090 D" or "RTX A4090" by it."""
    words = _words(wanted)
    name = _words(gpu_name)
    names = (name, [word for word in name if word not in FORM_FACTORS])
    return any("".join(words) == "".join(each[start:]) for each in names for start in range(len(each)))


def _words(gpu_name: str) -> list[str]:
    return [word for word in gpu_name.replace("_", " ").replace("-", " ").casefold().split() if word not in BRANDS]
