"""vast.ai and the rules know a country by its ISO 3166 code, and people by its name or its region."""

import difflib
import re
import unicodedata
from functools import cache
from importlib.resources import files

# Kosovo's code isn't ISO's. The others are written for sorting in the time zone database.
PLAIN_NAMES = {"GB": "United Kingdom", "KP": "North Korea", "KR": "South Korea", "XK": "Kosovo"}
OTHER_NAMES = {
    "AE": "UAE",
    "CZ": "Czechia",
    "EU": "European Union",
    "GB": "UK, Britain, Great Britain",
    "KR": "Korea",
    "MM": "Myanmar",
    "NL": "Holland",
    "RU": "Russian Federation",
    "TR": "Türkiye",
    "US": "USA, United States of America",
}
_EU = "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IT LT LU LV MT NL PL PT RO SE SI SK"
# As the United Nations groups them, and so with Russia in Europe and Turkey in Asia. Cyprus goes with the EU.
REGIONS = {
    "EU": _EU,
    "EEA": f"{_EU} IS LI NO",
    "Europe": f"{_EU} AD AL AX BA BY CH FO GB GG GI IM IS JE LI MC MD ME MK NO RS RU SJ SM UA VA XK",
    "Asia": "AE AF AM AZ BD BH BN BT CN GE HK ID IL IN IQ IR JO JP KG KH KP KR KW KZ LA LB LK MM MN MO MV MY NP OM PH "
    "PK PS QA SA SG SY TH TJ TL TM TR TW UZ VN YE",
    "Africa": "AO BF BI BJ BW CD CF CG CI CM CV DJ DZ EG EH ER ET GA GH GM GN GQ GW KE KM LR LS LY MA MG ML MR MU MW "
    "MZ NA NE NG RE RW SC SD SH SL SN SO SS ST SZ TD TG TN TZ UG YT ZA ZM ZW",
    "North America": "AG AI AW BB BL BM BQ BS BZ CA CR CU CW DM DO GD GL GP GT HN HT JM KN KY LC MF MQ MS MX NI PA PM "
    "PR SV SX TC TT US VC VG VI",
    "South America": "AR BO BR CL CO EC FK GF GY PE PY SR UY VE",
    "Oceania": "AS AU CK FJ FM GU KI MH MP NC NF NR NU NZ PF PG PN PW SB TK TO TV VU WF WS",
}


@cache
def names() -> dict[str, str]:
    table = files("tzdata.zoneinfo").joinpath("iso3166.tab").read_text("utf-8")
    return dict(line.split("\t") for line in table.splitlines() if not line.startswith("#")) | PLAIN_NAMES


def described(code: str) -> str:
    """With its code, by which the model finds it among the offers."""
    if code in names():
        return f"{names()[code]} ({code})"
    if code in ("EU", "EEA"):
        return f"the {code}"
    return code


def coded(text: str) -> str:
    """The code of a country, or the name of a region. Any other text is returned as it is."""
    return _places().get(_plain(text), text)


def is_place(code: str) -> bool:
    return code in names() or code in REGIONS


def members(place: str) -> list[str]:
    return REGIONS.get(place, place).split()


def unknown(text: str) -> str:
    close = difflib.get_close_matches(_plain(text), _places(), n=1, cutoff=0.75) if len(text) > 2 else []
    if close:
        advice = f"Did you mean {described(_places()[close[0]])}?"
    else:
        advice = "Write a country, EU or a continent."
    return f"{text[:60]} is not a country's code or name. {advice}"


@cache
def _places() -> dict[str, str]:
    others = ((name, code) for code, listed in OTHER_NAMES.items() for name in listed.split(", "))
    named = [
        *((name, code) for code, name in names().items()),
        *others,
        *((code, code) for code in (*names(), *REGIONS)),
    ]
    return {_plain(name): code for name, code in named}


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.replace("&", "and")).casefold().strip().removeprefix("the ")
    return re.sub(r"[^a-z0-9]", "", re.sub(r"\(\w\w\)$", "", letters))
