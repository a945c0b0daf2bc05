import json

import pytest

from agent.llm import errors
from agent.llm.replies import parse
from tests.fixtures.model import calls, say

JSON_CALL = '<tool_call>\n{"name": "launch", "arguments": {"offer_id": "12"}}\n</tool_call>'
BARE_CALL = '{"name": "launch", "arguments": {"offer_id": 12}}'
XML_CALL = "<tool_call><function=launch><parameter=offer_id>\n12\n</parameter></function></tool_call>"


def read(payload):
    return parse(json.dumps(payload), ["launch"])


@pytest.mark.parametrize(
    "payload",
    [
        say("Hm.</think>\nHold."),
        say("<think>Hm.</think>Hold."),
        say("Hold.<think>Hm."),
        say("Hold.", reasoning_content="", reasoning="Hm.", reasoning_text="Hm."),
        say("Hold.", None, reasoning_text="Hm.", tool_calls=[]),
        say([{"type": "text", "text": "Hold."}], "end", reasoning_content="Hm.", tool_calls="none"),
    ],
)
def test_reasoning_is_told_from_the_answer(payload):
    reply = read(payload)
    assert (reply.text, reply.reasoning, reply.is_answer) == ("Hold.", "Hm.", True)


@pytest.mark.parametrize("markup", [JSON_CALL, XML_CALL])
def test_a_whole_call_left_in_the_text_is_taken(markup):
    reply = read(say(f"Renting.\n{markup}"))
    assert reply.text == "Renting."
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [("launch", {"offer_id": "12"})]


@pytest.mark.parametrize(
    "text",
    [
        XML_CALL.replace("launch", "unknown"),
        XML_CALL.replace("</parameter>", ""),
        JSON_CALL.replace("}}", ""),
        f"The log has:\n```\n{JSON_CALL}",
        f"{JSON_CALL}\nis what I could send.",
        f"<tools>\n{BARE_CALL}\nis in the log.",
        f"<tools>\n{BARE_CALL}\n{BARE_CALL[:-1]}",
        'I will call the function `launch` with the following arguments:\n\n{\n  "offer_id": 12\n}',
    ],
)
def test_broken_or_quoted_markup_is_neither_a_call_nor_an_answer(text):
    reply = read(say(text))
    assert not reply.calls and not reply.is_answer


@pytest.mark.parametrize(
    ("text", "count"),
    [(f"<tools>\n{BARE_CALL}\n< /tool_call>", 1), (f"{BARE_CALL}\n</tool_call>\n{BARE_CALL}\n</tool_call>", 2)],
)
def test_a_reply_of_nothing_but_calls_is_taken_whatever_its_tags(text, count):
    reply = read(say(text))
    assert not reply.text
    assert [(call.name, call.arguments) for call in reply.calls] == [("launch", '{"offer_id": 12}')] * count


def test_odd_calls_are_read():
    reply = read(say(" \n", None, tool_calls=[{"id": None, "function": {"name": "launch", "arguments": {"a": 1}}}, 7]))
    assert reply.text == ""
    assert [(call.name, call.arguments) for call in reply.calls] == [("launch", '{"a": 1}'), ("", "{}")]


def test_a_call_id_is_kept_only_if_the_provider_will_need_it():
    kimi = say("", tool_calls=[{"id": "functions.launch:0", "function": {"name": "launch"}}])
    signed = calls(("launch", {}), reasoning_details=[{"id": "call_0"}])
    kept = [read(each).calls[0].echo.get("call_id") for each in (kimi, signed, calls(("launch", {})))]
    assert kept == ["functions.launch:0", "call_0", None]


@pytest.mark.parametrize(("counted", "expected"), [(12, 12), ("12", None), (-1, None), (10**30, None), (True, None)])
def test_usage_may_be_inside_the_choice_and_must_be_a_count(counted, expected):
    payload = say("Hold.")
    payload["choices"][0]["usage"] = {"prompt_tokens": counted}
    assert read(payload).prompt_tokens == expected


@pytest.mark.parametrize(
    ("body", "kind", "shown"),
    [
        ('{"error": {"code": 502, "message": "Upstream died"}, "choices": null}', errors.Unavailable, "Upstream died"),
        ('{"choices": [{"error": {"message": "prompt is too long"}}]}', errors.ContextOverflow, "too long"),
        ('[{"error": "Quota"}]', errors.ModelError, "Quota"),
        ('{"choices": [{"message": {"content": "Ho"}, "finish_reason": "error"}]}', errors.ModelError, "Ho"),
        ('{"choices": []}', errors.ModelError, "no chat completion"),
        ("<html>Log in</html>", errors.ModelError, "Log in"),
        ("null", errors.ModelError, "null"),
        ('{"choi', errors.ModelError, "choi"),
        pytest.param("[" * 5000, errors.ModelError, "no chat completion", id="nested"),
    ],
)
def test_an_error_under_http_200_is_the_error_that_it_holds(body, kind, shown):
    with pytest.raises(kind, match=shown):
        parse(body, [])


@pytest.mark.parametrize(
    ("status", "body", "overflow"),
    [
        (400, '{"message": "The input is longer than the model\'s context length"}', True),
        (400, '{"error": {"type": "exceed_context_size_error"}}', True),
        (400, '{"error": {"metadata": {"raw": "Prompt is too long"}}}', True),
        (400, '[{"error": {"message": "The input token count (9) exceeds the maximum"}}]', True),
        (400, "", True),
        (413, "", True),
        (500, "no user query found in messages", True),
        (429, "Too many tokens a minute; reduce the length", False),
        (400, "Unknown model", False),
    ],
)
def test_overflow_is_told_from_other_errors(status, body, overflow):
    assert isinstance(errors.from_status(status, body), errors.ContextOverflow) == overflow
