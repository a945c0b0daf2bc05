"""Reads a chat completion, however odd, into a typed reply."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from agent.llm import errors
from conversation.text import own_words
from conversation.view import ReasoningMode
from conversation.wire import REASONING_FIELDS, Echo

MAX_TOKEN_COUNT = 10**8
CALL_MARKUP = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]")
LEADING_TAGS = re.compile(r"\A(?:\s|< ?/?(?:tools|tool_call)>)*")
FUNCTION = re.compile(r"<function=([\w-]+)>(.*)</function>", re.DOTALL)
PARAMETER = re.compile(r"\s*<parameter=(\w+)>(.*)", re.DOTALL)
# Gemini signs only the first of several calls, and we replay each in a message of its own.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str  # as written, valid or not
    cut_off: bool = False
    echo: Echo = field(default_factory=Echo)


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    calls: tuple[Call, ...]
    cut_off: bool
    echo: Echo
    prompt_tokens: int | None
    completion_tokens: int | None
    reasoning_mode: ReasoningMode = "own"
    bare_calls: bool = False
    stray_call: bool = False  # the text holds what was meant as a call
    copied_headings: bool = False  # they are left out of the text, with all that it wrote as an operator

    @property
    def is_answer(self) -> bool:
        """Whole text that can be taken at its word: not a call that went astray."""
        return bool(self.text) and not self.cut_off and not (self.stray_call or CALL_MARKUP.search(self.text))


def parse(body: str, tool_names: Collection[str]) -> Reply:
    payload, choice = _choice(body)
    message = _mapping(choice.get("message"))
    text, reasoning, echo = _prose(message)
    calls = _calls(message, keep_ids="reasoning_details" in echo)
    if not calls:
        text, calls = _calls_in_text(text, tool_names)
    if not calls:
        calls = _calls_as_json(text, tool_names)
        if calls:
            text = ""
    cut_off = choice.get("finish_reason") in ("length", "max_tokens")
    if calls and cut_off:
        # Some servers close the JSON themselves, so even arguments that parse may have lost digits.
        calls[-1] = replace(calls[-1], cut_off=True)
    usage = _mapping(payload.get("usage") or choice.get("usage"))
    counts = (_count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens")))
    reply = Reply(own_words(text), reasoning, tuple(calls), cut_off, echo, *counts)
    return replace(reply, stray_call=_has_stray_call(text, tool_names), copied_headings=reply.text != text)


def _choice(body: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        decoded = json.loads(body)
    except (ValueError, RecursionError):
        decoded = None
    payload = _mapping(_first(decoded) or decoded)
    choice = _mapping(_first(payload.get("choices")))
    error = payload.get("error") or choice.get("error")
    if error:
        raise errors.from_payload(error)
    if not choice or choice.get("finish_reason") == "error":
        raise errors.ModelError(f"The model's server sent no chat completion: {errors.excerpt(body) or '(no body)'}")
    return payload, choice


def _prose(message: dict[str, Any]) -> tuple[str, str, Echo]:
    content = message.get("content") or message.get("refusal")
    if isinstance(content, list):
        content = "".join(_string(_mapping(part).get("text")) for part in content)
    thought, _, text = _string(content).rpartition("</think>")
    text, _, unfinished = text.partition("<think>")
    thoughts = [thought.replace("<think>", ""), unfinished]
    echo = Echo()
    name = next((name for name in REASONING_FIELDS if _string(message.get(name)).strip()), None)
    if name:
        echo["reasoning_field"] = name
        thoughts.insert(0, message[name])
    details = message.get("reasoning_details")
    if details and isinstance(details, list):
        echo["reasoning_details"] = details
    return text.strip(), "\n".join(filter(None, map(str.strip, thoughts))), echo


def _calls(message: dict[str, Any], *, keep_ids: bool) -> list[Call]:
    listed = message.get("tool_calls")
    entries = [_mapping(entry) for entry in listed] if isinstance(listed, list) else []
    signed = any("google" in _mapping(entry.get("extra_content")) for entry in entries)
    calls = []
    for entry in entries:
        echo = Echo()
        call_id = _string(entry.get("id"))
        if call_id and (keep_ids or call_id.startswith("functions.")):
            echo["call_id"] = call_id
        signature = _mapping(entry.get("extra_content"))
        if signed and not signature:
            signature = UNSIGNED
        if signature:
            echo["extra_content"] = signature
        calls.append(replace(_call(_mapping(entry.get("function"))), echo=echo))
    return calls


def _call(function: dict[str, Any]) -> Call:
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return Call(_string(function.get("name")).strip(), arguments)


def _calls_in_text(text: str, tool_names: Collection[str]) -> tuple[str, list[Call]]:
    """Takes calls that the server left as markup, but only whole ones that end the reply: others may be quotations."""
    prose, *blocks = text.split("<tool_call>")
    calls = [_call_in_block(block.strip()) for block in blocks]
    whole = [call for call in calls if call and call.name in tool_names]
    quoted = prose.count("```") % 2 or prose.rpartition("\n")[2].strip()
    if len(whole) == len(calls) and not quoted:
        return (prose.strip(), whole)
    return (text, [])


def _calls_as_json(text: str, tool_names: Collection[str]) -> list[Call]:
    """Takes calls written as JSON, bare or in the wrong tags, but only if the reply holds nothing else."""
    entries: list[dict[str, Any]] = []
    rest = _unfenced(text)
    while rest := LEADING_TAGS.sub("", rest):
        try:
            written, end = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError):
            return []
        entries += map(_mapping, written if isinstance(written, list) else [written])
        rest = rest[end:]
    calls = [
        _call({"name": entry["name"], "arguments": entry.get("arguments", entry.get("parameters"))})
        for entry in entries
        if _string(entry.get("name")) in tool_names and set(entry) in ({"name", "arguments"}, {"name", "parameters"})
    ]
    if len(calls) == len(entries):
        return calls
    return []


def _has_stray_call(text: str, tool_names: Collection[str]) -> bool:
    if not tool_names:
        return False
    name = "|".join(map(re.escape, tool_names))
    written_out = rf"""["'](name|tool|function|action)["']\s*:\s*["']({name})["']|\b({name})(\(|["':\s]{{0,4}}\{{)"""
    announced = rf"""\b({name})\b[^{{}}]{{0,80}}\{{\s*"\w+"\s*:"""  # I will call `wake` with {"when": …
    return bool(re.search(f"{written_out}|{announced}", text) or re.match(r'\[?\s*\{\s*"', _unfenced(text)))


def _unfenced(text: str) -> str:
    return text.removeprefix("```json").strip("`").strip()


def _call_in_block(block: str) -> Call | None:
    if not block.endswith("</tool_call>"):
        return None
    inner = block.removesuffix("</tool_call>").strip()
    function = FUNCTION.fullmatch(inner)
    if function:
        *closed, rest = function[2].split("</parameter>")
        parameters = [
            match for part in closed if (match := PARAMETER.fullmatch(part)) and "<parameter=" not in match[2]
        ]
        if rest.strip() or len(parameters) < len(closed):
            return None
        return _call({"name": function[1], "arguments": {match[1]: match[2].strip() for match in parameters}})
    try:
        return _call(_mapping(json.loads(inner)))
    except (ValueError, RecursionError):
        return None


def _mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}


def _first(value: Any) -> Any:
    if isinstance(value, list) and value:
        return value[0]
    return None


def _string(value: Any) -> str:
    if isinstance(value, str):
        return value
    return ""


def _count(value: Any) -> int | None:
    if type(value) is int and 0 < value < MAX_TOKEN_COUNT:
        return value
    return None
