"""Numbers as people type them: 2,50, $1,200, 1.200,50, 30k, 2 h. What could mean two things is refused."""

import re
import unicodedata
from decimal import Decimal

from fleet.errors import FleetError

MAX_CHARS = 60
LOOKALIKES = str.maketrans("\u2212\u2013\u2019\uff0c\uff0e\uff04", "--',.$")
PARTS = re.compile(
    r"(?P<sign>[-+]?) ?(?P<before>[^\d.,+-]*)(?P<later_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'_ ]*\d)?)(?P<exponent>e[-+]?\d\d?)?(?:[.,]-*)?(?P<after>\D*)"
)
# Whichever mark groups the thousands, the other one comes before the fraction.
GROUPED = re.compile(
    r"(?P<whole>(?!0)\d{1,3}(?P<mark>[.,'_ ])\d{3}(?:(?P=mark)\d{3})*)(?:(?!(?P=mark))[.,](?P<part>\d+))?"
)
PLAIN = re.compile(r"(?P<whole>\d*)(?:[.,](?P<part>\d+))?")
# Grafana writes 1200 as 1.20 K.
COUNT = re.compile(r"\+?(?P<digits>\d[\d.,' ]*?)(?P<exponent>e[-+]?\d\d?)?(?: ?(?P<multiple>k|mil|bil))?", re.ASCII)
MULTIPLES = {"": 1, "k": 10**3, "mil": 10**6, "bil": 10**9}
THOUSANDS_OR_FRACTION = re.compile(r"(?!0)\d{1,3}(?P<mark>[.,])\d{3}")
DOLLARS = r"us ?\$|\$|usd|(?:us )?dollars?"
OTHER_MONEY = re.compile(r"[€£¥₹₽₩]|\b(?:euros?|eur|gbp|pounds?|chf|cad|aud|cny|rmb|yuan|jpy|yen|kr|nok|sek|dkk|fil)\b")
PER = r"(?:/|per|an?|each) ?"
COUNTED = {"instance", "job", "token", "core", "gpu"}  # may follow the number of a field that is named after them
# By a part of the field's name: its unit in words, and what may be written with the number, with the factor of each.
UNITS: dict[str, tuple[str, dict[str, str]]] = {
    "jobs_per_hour": ("jobs an hour", {rf"(?:jobs?)? ?(?:{PER}(?:h|hr|hour))?": "1"}),
    "per_hour": ("dollars an hour", {rf"{PER}(?:h|hr|hour)": "1"}),
    "tokens_per_day": ("tokens a day", {rf"(?:tokens?)? ?{PER}(?:d|day)": "1"}),
    "per_day": ("dollars a day", {rf"{PER}(?:d|day)": "1"}),
    "per_month": ("dollars a month", {rf"{PER}(?:mo|month)": "1"}),
    "per_job": ("dollars a job", {rf"{PER}(?:job|proof)": "1"}),
    "per_fil": ("dollars for one FIL", {rf"{PER}fil": "1"}),
    "minutes": ("minutes", {"m|mins?|minutes?": "1", "h|hrs?|hours?": "60", "d|days?": "1440"}),
    "hours": ("hours", {"h|hrs?|hours?": "1", "d|days?": "24"}),
    "seconds": ("seconds", {"s|secs?|seconds?": "1", "m|mins?|minutes?": "60", "h|hrs?|hours?": "3600"}),
    "per_tb": ("dollars a TB", {rf"{PER}tb": "1"}),
    "_gb": ("GB", {"gb?": "1", "tb": "1000"}),
    "mbps": ("Mbit/s", {"mbps|mbit(?:/s)?": "1", "gbps|gbit(?:/s)?": "1000"}),
    "reliability": ("a share from 0 to 1", {"%": "0.01"}),
    "share": ("a share from 0 to 1", {"%": "0.01"}),
}


def read(text: str, name: str = "", *, places: int | None = None) -> Decimal:
    """Raises FleetError with the cause.

    The field's `name`, such as max_usd_per_hour, tells which units may stand beside the number. `places` is how
    many decimals the field holds, and None is any number of them.
    """
    whole = places == 0
    if len(text) > MAX_CHARS:
        raise FleetError(f"A number has at most {MAX_CHARS} characters.")
    typed = " ".join("".join(each for each in text if unicodedata.category(each) != "Cf").split())
    if not (parts := PARTS.fullmatch(typed.translate(LOOKALIKES).lower())) or (parts["sign"] and parts["later_sign"]):
        raise FleetError(f"Enter a number, like {'12' if whole else '2.50'}.")
    factor = _factor(parts["before"].strip(), parts["after"].strip(), name)
    digits = parts["digits"]
    if doubt := THOUSANDS_OR_FRACTION.fullmatch(digits):
        if doubt["mark"] == "," and (parts["before"] or (whole and factor == 1)):
            digits = digits.replace(",", "")
        elif doubt["mark"] == "," or not _is_fraction(digits, places):
            big, small = (written(Decimal(re.sub("[.,]", mark, digits))) for mark in ("", "."))
            raise FleetError(f"{digits} could mean {big} or {small}. Write the one that you mean.")
    if not (shape := PLAIN.fullmatch(digits) or GROUPED.fullmatch(digits)):
        raise FleetError(f"The digits of {digits} aren't grouped in threes. Write it like 1200.50.")
    units = re.sub(r"\D", "", shape["whole"])
    sign = parts["sign"] or parts["later_sign"]
    number = Decimal(f"{sign}0{units}.{shape['part'] or 0}{parts['exponent'] or ''}") * factor
    if whole and number != number.to_integral_value():
        raise FleetError("Enter a whole number.")
    return Decimal(written(number))


def given(value: object, name: str = "", *, places: int | None = None) -> Decimal:
    """From text, or from a number of JSON or Python, whose point is never in doubt. Raises FleetError."""
    if isinstance(value, str):
        return read(value, name, places=places)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not Decimal(value).is_finite():
        raise FleetError(f"Enter a number, like {'12' if places == 0 else '2.50'}.")
    # Through its text, so that 0.1 dollars is exact and 0.1 + 0.2 is 0.3.
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    if places == 0 and number != number.to_integral_value():
        raise FleetError("Enter a whole number.")
    return Decimal(written(number))


def in_column(text: str, point: str) -> float | None:
    """A count in a file, where the other rows have shown which mark is the decimal point. None if it is no count."""
    parts = COUNT.fullmatch(text.translate(LOOKALIKES).lower()) if len(text) <= MAX_CHARS else None
    if not parts:
        return None
    digits = parts["digits"].removesuffix(point)
    whole, _, fraction = digits.partition(point)
    grouped = GROUPED.fullmatch(whole)
    if not (whole.isdecimal() or (grouped and not grouped["part"])) or not f"0{fraction}".isdecimal():
        return None
    units = whole if grouped is None else whole.replace(grouped["mark"], "")
    return float(f"{units}.{fraction}{parts['exponent'] or ''}") * MULTIPLES[parts["multiple"] or ""]


def written(number: Decimal | float) -> str:
    """With no exponent, and no zeros at the end of a fraction."""
    return f"{Decimal(str(number)).normalize() + 0:f}"


def _is_fraction(digits: str, places: int | None) -> bool:
    """Whether a point before three digits can only be a decimal point."""
    may_be_thousands = digits.endswith("0")  # as 1.000 and 1.200 may, in any field
    return not may_be_thousands and (places is None or places >= 3)


def _factor(before: str, after: str, name: str) -> Decimal:
    """What the words around the number multiply it by."""
    in_dollars = "usd" in name
    unit, endings = next((unit for part, unit in UNITS.items() if part in name), ("", {}))
    thousands, rest = (1000, after[1:]) if re.match(r"k\b", after) else (1, after)
    rest = re.sub(rf"^ ?(?:{DOLLARS})", "", rest).strip() if in_dollars else rest.strip()
    if not before or (in_dollars and re.fullmatch(DOLLARS, before)):
        if not rest or rest.removesuffix("s") in {word.removesuffix("s") for word in name.split("_")} & COUNTED:
            return Decimal(thousands)
        for ending, factor in endings.items():
            if re.fullmatch(ending, rest):
                return thousands * Decimal(factor)
    if in_dollars and OTHER_MONEY.search(f"{before} {after}"):
        raise FleetError("Give the amount in US dollars. Other currencies aren't converted.")
    raise FleetError(f"Enter a number alone.{unit and f' It is read as {unit}.'}")
