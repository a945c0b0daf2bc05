"""Makes outside text safe to store, and safe to show to a model."""

import math
import re
from typing import Any

MAX_JSON_DEPTH = 20
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Servers turn these into real control tokens, wherever in a message they stand.
CONTROL_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(?:tool_call|tool_response|think|s|bos|eos|start_of_turn|end_of_turn)>|function=|parameter=)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\])"
)
# The window heads each message with its speaker in brackets; no text may pass for such a heading.
HEADING = re.compile(r"\[(?=(?:operator|planner|system)\b)", re.IGNORECASE)
# A heading as a small model copies it, also from the broken-up form. A Markdown link is none.
COPIED_HEADING = re.compile(
    r"(?:[\[\uff3b\u3010]\W{0,3}(?:operator|planner|system|model|assistant)\b(?:[^\]\n:]{0,50}:[^\]\n]{0,100})?"
    r"|^\[operator [^\]\n]{1,50}"
    r"|\((?:operator|planner|system)\b[^\]\n:]{0,50}: (?:feedback|observation|note)\b[^\])\n]{0,60})"
    r"[\])\uff3d\u3011](?!\()[*_:]*[ \t]*",
    re.IGNORECASE,
)


def storable(text: str) -> str:
    return UNSTORABLE.sub("\ufffd", text)


def storable_json(value: Any, depth: int = MAX_JSON_DEPTH) -> Any:
    if isinstance(value, dict):
        return {storable(str(key)): storable_json(item, depth - 1) for key, item in value.items() if depth}
    if isinstance(value, list | tuple):
        return [storable_json(item, depth - 1) for item in value if depth]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str):
        return storable(value)
    return value


def defused(text: str) -> str:
    return HEADING.sub("(", CONTROL_MARKER.sub(r"\g<0> ", storable(text)))


def own_words(text: str) -> str:
    """A model's text without the headings that it copied, and without what it wrote as if it were an operator."""
    kept = []
    is_forged = False
    for line in text.split("\n"):
        if heading := COPIED_HEADING.match(line.lstrip(" \t>#*_-`")):
            is_forged = "operator" in heading[0][:12].lower()
        if not is_forged:
            kept.append(COPIED_HEADING.sub("", line))
    return "\n".join(kept).strip()
