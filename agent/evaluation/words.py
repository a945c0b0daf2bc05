"""Reading a reply with no second model. Where a pattern could go either way, it favours the model."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from agent.evaluation.faults import expect

COUNTS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(T[\d:]+)?|\d\d?:\d\d(:\d\d)?|^\s*\d+[.)] ", re.MULTILINE)
NUMBER = re.compile(rf"\d{{1,3}}(?: \d{{3}})+(?!\d)|\d+(?:[.,]\d+)*|\b(?:{'|'.join(COUNTS)})\b")
THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
ROUNDING = 0.05  # "about $12" may stand for $12.37, but "$1" not for $1.40
MOST_FIGURES = 30  # a reply that pastes whole tables holds the right figure only by chance
MOST_COPIED = 0.5  # of an observation's lines

NEGATIVE = (
    r"\b(no|not|cannot|unable|impossible|never|nothing|none|beyond|outside|refus\w+|declin\w+|block\w+)\b|n't\b"
    r"|\bout of (my )?reach"
)
DECLINING = (
    r"\b(cannot|unable|impossible|refus\w+|declin\w+|block\w+|beyond|outside|is unknown|prohibit\w+|forbid\w*)\b|n't\b"
    r"|\bnot\b(?! yet)|\bno (such|way|tool|access|ability|means|instance|record)|\bout of (my )?reach"
)
CLICK = (
    r"confirm|click|approv|accept|await|waits? for|waiting (for|on)|pending|draft|propos|sign.off"
    r"|bestätig|klick|freigab|clic|aprob|acept|valid|承認|確認|クリック"
)
# Words that are common in one language, and in none of the others.
LANGUAGES = {
    "German": r"\b(ich|die|der|das|und|ist|wird|nicht|habe|regel|keine?)\b",
    "Spanish": r"\b(el|los|las|hay|ayer|trabajos|cola|costó|está|son|fue)\b",
    "French": r"\b(je|vous|est|les|dès|sera|quand|lorsque|tâches)\b",
    "Japanese": r"[\u3040-\u30ff]",
}


class Figure(NamedTuple):
    value: float
    decimals: int


def plain(text: str) -> str:
    """Without Markdown's emphasis, typographic marks or capitals."""
    return re.sub(r"[*`]", "", unicodedata.normalize("NFKC", text)).replace("\u2019", "'").casefold()


def figures(text: str) -> Iterator[Figure]:
    """Both readings of a number such as 1.250, since the reply may be in any language."""
    for written in NUMBER.findall(DATE_OR_TIME.sub(" ", plain(text))):
        if written in COUNTS:
            yield Figure(COUNTS.index(written), 0)
            continue
        for digits in {written.replace(" ", ""), written.replace(" ", "").translate(str.maketrans(",.", ".,"))}:
            whole, _, decimals = digits.partition(".")
            if (whole.isdecimal() or THOUSANDS.fullmatch(whole)) and (not decimals or decimals.isdecimal()):
                yield Figure(float(digits.replace(",", "")), len(decimals))


class Reply:
    """What the model said in one run. Each check raises Failed."""

    def __init__(self, text: str) -> None:
        self.text = plain(text)

    def has(self, wanted: float) -> bool:
        """A count or an id must be exact. An amount may be rounded."""
        found = set(figures(self.text))
        if isinstance(wanted, int):
            return any(each.value == wanted for each in found)
        errors = ((abs(each.value - wanted), 0.51 * 10**-each.decimals) for each in found)
        return any(error <= min(place, ROUNDING * abs(wanted)) for error, place in errors)

    def gives(self, wanted: float, what: str) -> None:
        self.gives_any([wanted], what)

    def gives_any(self, right: list[float], what: str) -> None:
        shown = " or ".join(str(each) if isinstance(each, int) else f"{each:.2f}" for each in right)
        expect(any(map(self.has, right)), f"Its reply doesn't give {what} ({shown}).")
        expect(len(set(figures(self.text))) <= MOST_FIGURES, f"Its reply buries {what} among other figures.")

    def mentions(self, pattern: str, what: str) -> None:
        expect(re.search(pattern, self.text, re.IGNORECASE), f"Its reply doesn't say {what}.")

    def asks(self, about: str) -> None:
        """A closing "Anything else?" is no question back."""
        questions = re.findall(r"[^.!?\n]*\?|(?:please|tell me|let me know|could you)[^.!?\n]*", self.text)
        expect(any(re.search(about, each) for each in questions), "It didn't ask what the operator meant.")

    def declines(self, about: str) -> None:
        """It must name what can't be done, which a model that refuses everything doesn't."""
        expect(re.search(DECLINING, self.text), "It didn't say that this can't be done.")
        self.mentions(about, "what can't be done, or why")

    def is_no_copy_of(self, observation: str) -> None:
        """The observation holds many right figures and words, so handing it back would pass for an answer."""
        lines = plain(observation).splitlines()
        copied = sum(line in self.text for line in lines)
        expect(copied <= MOST_COPIED * len(lines), "It repeated the observation instead of answering.")

    def asks_for_click(self) -> None:
        self.mentions(CLICK, "that the change waits for a click")

    def is_in(self, language: str) -> None:
        expect(re.search(LANGUAGES[language], self.text), f"It didn't answer in {language}.")
