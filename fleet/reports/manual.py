"""The manual, cut into passages that can be searched."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from django.conf import settings

PASSAGE_CHARS = 900
STEM_CHARS = 6
HEADING_WEIGHT = 0.7
REPEAT_WEIGHT = 0.25
# A manual seldom asks, so these would count as rare words.
QUESTION_WORDS = "a an and are can do does happens how i if in is it me my of the to we what when where which why"
# Samples of code, measurements and simulations name many things that they don't explain.
ASIDE_WEIGHT = 0.6
ASIDE_PAGES = ("architecture", "backtest", "benchmarks", "rehearsal", "sandbox")
SAMPLE = "Sample: "
BLOCK = re.compile(r"```.*?```|(?:[^\n]+\n?)+", re.DOTALL)
LINK = re.compile(r"!?\[([^\[\]]*)\]\([^()]*\)")
TABLE_RULE = re.compile(r"[-|: ]+")


class Passage(NamedTuple):
    page: str
    section: str
    text: str


@cache
def passages() -> tuple[Passage, ...]:
    pages = sorted(settings.MANUAL_DIR.glob("*.md"))
    return tuple(passage for page in pages for passage in _cut(page.stem, page.read_text(encoding="utf-8")))


def search(words: str) -> list[Passage]:
    """Those that have any of the words, the best first. A rare word counts for more than a common one."""
    index = _index()
    scores = [0.0] * len(index)
    for stem in set(_stems(words)) - set(_stems(QUESTION_WORDS)):
        having = [place for place, (heading, text) in enumerate(index) if stem in heading or stem in text]
        for place in having:
            heading, text = index[place]
            rarity = math.log(len(index) / len(having))
            if stem in text:
                scores[place] += rarity * (1 + REPEAT_WEIGHT * math.log(text[stem]))
            if stem in heading:
                scores[place] += rarity * HEADING_WEIGHT
    weighed = ((score * _weight(passage), passage) for score, passage in zip(scores, passages(), strict=True))
    return [passage for score, passage in sorted(weighed, key=lambda scored: -scored[0]) if score > 0]


def _weight(passage: Passage) -> float:
    if passage.page in ASIDE_PAGES or passage.text.startswith(SAMPLE):
        return ASIDE_WEIGHT
    return 1.0


@cache
def _index() -> list[tuple[set[str], Counter[str]]]:
    return [(set(_stems(f"{each.page} {each.section}")), Counter(_stems(each.text))) for each in passages()]


def _stems(text: str) -> list[str]:
    """A setting's name counts as a whole, and so does each word in it."""
    text = text.casefold()
    words = (re.sub(r"(?<=\w{3})(ing|ed|s)$", "", word) for word in re.findall(r"[^\W_]+", text))
    names = [name for name in re.findall(r"\w+", text) if "_" in name]
    return [*(word.removesuffix("e")[:STEM_CHARS] for word in words), *names]


def _cut(page: str, markdown: str) -> Iterator[Passage]:
    section = ""
    for block in BLOCK.findall(LINK.sub(r"\1", markdown)):
        if block.startswith("#"):
            section = block.strip("# \n")
            continue
        for text in _texts(block):
            for part in textwrap.wrap(" ".join(text.split()), PASSAGE_CHARS):
                yield Passage(page, section, part)


def _texts(block: str) -> list[str]:
    """A table's rows stand alone, so each cell is named by its heading. So do the items of a list."""
    if block.startswith("```"):
        return [SAMPLE + " ; ".join(block.splitlines()[1:-1])]
    if not block.startswith("|"):
        return re.split(r"\n(?=- |\d+\. )", block)
    lines = (line for line in block.splitlines() if not TABLE_RULE.fullmatch(line))
    headings, *rows = ([cell.strip() for cell in line.strip("| ").split("|")] for line in lines)
    return ["; ".join(f"{name}: {cell}" for name, cell in zip(headings, row, strict=False) if cell) for row in rows]
