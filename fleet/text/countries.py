"""vast.ai and the rules know a country by its ISO 3166 code, and people by its name."""

from functools import cache
from importlib.resources import files

# Kosovo's code isn't ISO's. The others are written for sorting in the time zone database.
PLAIN_NAMES = {"GB": "United Kingdom", "KP": "North Korea", "KR": "South Korea", "XK": "Kosovo"}


@cache
def names() -> dict[str, str]:
    table = files("tzdata.zoneinfo").joinpath("iso3166.tab").read_text("utf-8")
    return dict(line.split("\t") for line in table.splitlines() if not line.startswith("#")) | PLAIN_NAMES


def described(code: str) -> str:
    """With its code, by which the model finds it among the offers."""
    return f"{names()[code]} ({code})" if code in names() else code


def coded(text: str) -> str:
    """The code of a country's name. Any other text is returned as it is."""
    return next((code for code, name in names().items() if name.casefold() == text.casefold()), text)
