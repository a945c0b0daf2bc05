"""No regular expression may let text from a user, a host or a model hold up the server."""

import ast
import re
import signal
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from re import _constants as codes
from re import _parser as parser

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ("agent", "conversation", "fleet", "fleetwarden")
METHODS = ("match", "fullmatch", "search", "sub", "split", "findall", "finditer")
LONG = 32_000  # as Policy's environment may be
SLOWEST_SECONDS = 0.5  # of processor time. One pass over a long text takes a hundredth of that.
# These never meet a longer text, because of the check that is named.
SHORT = {
    "fleet/text/times.py": 100,  # MAX_CHARS
    "fleet/text/numbers.py": 60,  # MAX_CHARS
    "fleet/backtest/traces/cells.py": 80,  # LONGEST_CELL
    "agent/triggers/occasions.py": 100,  # times.MAX_CHARS
}
SAMPLES = "a1 _A.\n"


class TooSlow(Exception):
    pass


@contextmanager
def time_limit():
    def give_up(*_):
        raise TooSlow

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, SLOWEST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def uses(path):
    """Each pattern of a module that is fixed when it loads, and whether it is tried at every place of a text."""
    tree = ast.parse(path.read_text())
    names = vars(import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Attribute) and node.attr in METHODS and isinstance(node.value, ast.Name)):
            continue
        if isinstance(names.get(node.value.id), re.Pattern):
            yield names[node.value.id], node.attr
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func) in [f"re.{method}" for method in METHODS]:
            try:
                pattern = eval(ast.unparse(call.args[0]), dict(names))
            except NameError:
                continue  # it is put together from escaped text at run time
            yield re.compile(pattern), call.func.attr


def pumps(items, start=""):
    """For each repetition in a parsed pattern: a text that leads up to it, and a text that it can take again."""
    before = start
    for code, value in items:
        inner = []
        if code is codes.BRANCH:
            inner = value[1]
        elif code in (codes.SUBPATTERN, codes.ASSERT, codes.ASSERT_NOT):
            inner = [value[-1]]
        elif code in (codes.MAX_REPEAT, codes.MIN_REPEAT, codes.POSSESSIVE_REPEAT):
            inner = [value[2]]
            if value[1] > 1:
                for unit in examples(value[2], least=1):
                    yield before, unit
                    yield "", before + unit
        for each in inner:
            yield from pumps(each, before)
        before += examples([(code, value)])[0]


def examples(items, least=0):
    texts = [""]
    for code, value in items:
        choices = [""]
        if code is codes.LITERAL:
            choices = [chr(value)]
        elif code in (codes.IN, codes.ANY, codes.NOT_LITERAL):
            one = re._compiler.compile(parser.SubPattern(parser.State(), [(code, value)]))
            named = [chr(each) for kind, each in value if kind is codes.LITERAL] if code is codes.IN else []
            choices = [each for each in (*SAMPLES, *named, "-", "\x00") if one.match(each)] or [""]
        elif code is codes.BRANCH:
            choices = [examples(each, least)[0] for each in value[1]]
        elif code is codes.SUBPATTERN:
            choices = examples(value[-1], least)
        elif code in (codes.MAX_REPEAT, codes.MIN_REPEAT, codes.POSSESSIVE_REPEAT):
            choices = [each * max(value[0], least) for each in examples(value[2], least)]
        texts = list(dict.fromkeys(text + choice for text in texts for choice in choices))[:4]
    return texts


def slow_text(pattern, method, length):
    run = getattr(pattern, method if method in ("match", "fullmatch") else "findall")
    for start, unit in sorted(set(pumps(parser.parse(pattern.pattern, pattern.flags)))):
        text = f"{start}{unit * (length // (len(unit) or 1))}\x01\n\x01"
        try:
            with time_limit():
                run(text)
        except TooSlow:
            return start, unit
    return None


def test_the_search_finds_a_pattern_that_backtracks():
    assert slow_text(re.compile(r'"((?:\\"|.)*?)"'), "fullmatch", 200)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_pattern_answers_a_long_repetitive_text_in_time(package):
    slow = []
    for path in sorted((ROOT / package).rglob("*.py")):
        if {"migrations", "evaluation", "scripts"} & set(path.parts) or not re.search(r"\bre\.", path.read_text()):
            continue
        name = str(path.relative_to(ROOT))
        for pattern, method in set(uses(path)):
            text = isinstance(pattern.pattern, str) and slow_text(pattern, method, SHORT.get(name, LONG))
            if text:
                slow.append(f"{name}: {method} of {pattern.pattern[:90]} on {text}")
    assert not slow, "\n".join(slow)
