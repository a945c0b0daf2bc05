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


def storable(text: str) -> str:
    return UNSTORABLE.sub("\ufffd", text)


def storable_json(value: Any, depth: int = MAX_JSON_DEPTH) -> Any:
    if isinstance(value, dict):
        return {storable(str(key)): storable_json(item, depth - 1) for key, item in value.items() if depth}
    if isinstance(value, list | tuple):
        return [storable_json(item, depth - 1) for item in value if depth]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return storable(value) if isinstance(value, str) else value


def defused(text: str) -> str:
    return HEADING.sub("(", CONTROL_MARKER.sub(r"\g<0> ", storable(text)))
