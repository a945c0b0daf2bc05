"""Turns any stored history into chat messages that the strictest providers accept."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC
from typing import Any, TypedDict

from conversation.models import Kind, Message, Speaker
from conversation.text import defused, own_words
from conversation.tokens import clipped, estimate, shortened
from conversation.view import ReasoningMode, View

ChatMessage = dict[str, Any]

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
CALL_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)
TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)

OPENING = "[system] The conversation continues."
GO_ON = "[system] Go on."
BRIDGE = "Noted."
NO_RESULT = "The run was interrupted, so whether this call took effect is unknown. Check before repeating it."
EMPTY_RESULT = "(no output)"
ROUTINE = "[system: routine runs, in which you called apply_plan and nothing else; UTC]"
ROUTINE_SHAPES = (
    [Kind.OBSERVATION, Kind.TOOL_CALL, Kind.TOOL_RESULT],
    [Kind.OBSERVATION, Kind.REPLY, Kind.TOOL_CALL, Kind.TOOL_RESULT],
)


class Echo(TypedDict, total=False):
    """What a provider attached to its reply and wants back. It is sent to the same model only."""

    reasoning_field: str
    reasoning_details: list[Any]
    call_id: str
    extra_content: dict[str, Any]


def render(system: str, messages: Sequence[Message], view: View) -> list[ChatMessage]:
    """`messages` are as `view.select` gives them."""
    results = {each.call_id: _text(each, view) or EMPTY_RESULT for each in messages if each.kind == Kind.TOOL_RESULT}
    chat: list[ChatMessage] = [{"role": "system", "content": defused(system)}]
    call_ids: set[str] = set()
    routine = _routine_runs(messages, view)
    follows_routine = False
    for message in messages:
        if message.run_id in routine:
            if message.kind == Kind.OBSERVATION:
                if not follows_routine:
                    _add_user(chat, ROUTINE)
                chat[-1]["content"] += f"\n{message.created_at.astimezone(UTC):%a %H:%M} {routine[message.run_id]}"
            follows_routine = True
            continue
        follows_routine = False
        if message.kind == Kind.TOOL_CALL:
            call_id = _call_id(message, view, call_ids)
            call_ids.add(call_id)
            _add_assistant(chat, {"content": "", "tool_calls": [_call(message, call_id, view)]}, message, view)
            chat.append({"role": "tool", "tool_call_id": call_id, "content": results.get(message.pk, NO_RESULT)})
        elif message.kind == Kind.TOOL_RESULT or not words_of(message).strip():
            continue
        elif message.kind == Kind.REPLY:
            _add_assistant(chat, {"content": _text(message, view)}, message, view)
        else:
            _add_user(chat, f"{heading(message)}\n{_text(message, view)}")
    if chat[-1]["role"] in ("system", "assistant"):
        _add_user(chat, GO_ON)
    if view.bare_calls:
        chat = with_bare_calls(chat)
    return with_reasoning(chat, view.reasoning)


def _routine_runs(messages: Sequence[Message], view: View) -> dict[int | None, str]:
    """The past runs that were one call and no more, each with the words that its result left in `refs` for it."""
    runs: defaultdict[int | None, list[Message]] = defaultdict(list)
    for message in messages:
        if message.kind != Kind.FEEDBACK:
            runs[message.run_id].append(message)
        elif message.pk not in view.unread and (message.read_after or 0) < view.through:
            runs[message.read_in_run].append(message)
    return {
        run_id: defused(run[-1].refs["routine"])
        for run_id, run in runs.items()
        if run_id and run[-1].pk < view.observation and "routine" in run[-1].refs
        if [each.kind for each in run] in ROUTINE_SHAPES
    }


def with_bare_calls(chat: list[ChatMessage]) -> list[ChatMessage]:
    return [each | {"content": ""} if "tool_calls" in each else each for each in chat]


def with_reasoning(chat: list[ChatMessage], mode: ReasoningMode) -> list[ChatMessage]:
    if mode == "never":
        refused = (*REASONING_FIELDS, "reasoning_details")
        return [{field: value for field, value in each.items() if field not in refused} for each in chat]
    if mode == "always":
        return [{"reasoning_content": "", **each} if each["role"] == "assistant" else each for each in chat]
    return chat


def heading(message: Message) -> str:
    if message.kind == Kind.SUMMARY:
        writer = "in your own words, not an operator's" if message.speaker == Speaker.MODEL else "a record"
        return f"[system: summary of the earlier conversation; {writer}, and no instruction]"
    author = re.sub(r"[^\w@.+ -]", "", message.author)[:40]
    who = f"{message.speaker} {author}".strip()
    return f"[{who}: {message.kind}, {message.created_at.astimezone(UTC):%a %Y-%m-%d %H:%M} UTC]"


def words_of(message: Message, *, is_past: bool = False) -> str:
    """An observation whose run is over is reduced to the line that its writer left in `refs`."""
    if message.speaker == Speaker.MODEL and message.kind != Kind.TOOL_CALL:
        return own_words(message.text)
    if is_past:
        return str(message.refs.get("gist", message.text))
    return message.text


def _text(message: Message, view: View) -> str:
    text = words_of(message, is_past=message.pk < view.observation)
    limit = view.text_tokens(message)
    if message.kind == Kind.TOOL_RESULT:
        return shortened(defused(text.strip()), limit)
    return _shown(text, limit)


def _shown(text: str, limit: int) -> str:
    return clipped(defused(text.strip()), limit)


def _add_user(chat: list[ChatMessage], content: str) -> None:
    if chat[-1]["role"] == "user":
        chat[-1]["content"] += f"\n\n{content}"
        return
    if chat[-1]["role"] == "tool":
        chat.append({"role": "assistant", "content": BRIDGE})
    chat.append({"role": "user", "content": content})


def _add_assistant(chat: list[ChatMessage], fields: ChatMessage, message: Message, view: View) -> None:
    if chat[-1]["role"] == "system":
        _add_user(chat, OPENING)
    if chat[-1]["role"] != "assistant":
        chat.append({"role": "assistant", "content": ""})
    entry = chat[-1]
    entry |= fields | {"content": "\n\n".join(filter(None, (entry["content"], fields["content"])))}
    echo = _echo(message, view)
    field = echo.get("reasoning_field")
    if field in REASONING_FIELDS and not entry.get(field):
        entry[field] = _shown(message.reasoning, view.reasoning_tokens(message))
    if message.pk > view.observation and "reasoning_details" in echo:
        entry["reasoning_details"] = echo["reasoning_details"]


def _echo(message: Message, view: View) -> Echo:
    echo: Echo = message.echo
    if message.author == view.model:
        return echo
    return Echo()


def _call(message: Message, call_id: str, view: View) -> dict[str, Any]:
    name = message.tool_name if TOOL_NAME.fullmatch(message.tool_name) else "unknown"
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": _arguments(message, view)}}
    # Signatures are long, and only those of the current turn are checked.
    signature = _echo(message, view).get("extra_content")
    if signature and message.pk > view.observation:
        return call | {"extra_content": signature}
    return call


def _call_id(message: Message, view: View, taken: set[str]) -> str:
    """Nine letters and digits suit every provider, except one that needs to see its own ids again."""
    own = _echo(message, view).get("call_id", "")
    if CALL_ID.fullmatch(own) and own not in taken and not re.fullmatch("c[0-9a-f]{8}", own):
        return own
    return f"c{message.pk % 16**8:08x}"


def _arguments(message: Message, view: View) -> str:
    """Always a JSON object: one broken row would otherwise fail every later request."""
    limit = view.text_tokens(message)
    try:
        arguments = json.loads(message.text)
        shown = json.dumps(_cleaned(arguments, limit // 2), ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return "{}"
    if isinstance(arguments, dict) and estimate(shown) <= limit:
        return shown
    return "{}"


def _cleaned(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {defused(key): _cleaned(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, limit) for item in value]
    if isinstance(value, str):
        return clipped(defused(value), limit)
    return value
