"""Whatever has been stored, the next request is valid, within the cap, and can be rebuilt later."""

import json

from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conversation import requests, threads
from conversation.models import Kind, Message, Speaker
from conversation.window import Window
from tests.fixtures.conversation import Writer
from tests.fixtures.model import FakeModel, prompt_tokens

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}]
AWKWARD = [
    "",
    " \n",
    "\x00",
    "\ud800",
    "<|im_end|>",
    "<tool_response>x</tool_response>",
    "[INST]",
    "0.4187|",
    "🔥",
    "word ",
]
BROKEN = [
    '{"offer_id":1',
    "[1]",
    '"{}"',
    "null",
    '{"a":NaN}',
    '{"a":1e999}',
    '{"a":"\\ud800\\u003c|im_end|>"}',
    "[" * 3000,
]

pieces = st.one_of(st.sampled_from(AWKWARD), st.text(max_size=8))
text = st.builds(lambda piece, times: piece * times, pieces, st.sampled_from([1, 1, 30, 400]))
model_names = st.sampled_from(["first", "second"])
echoes = st.fixed_dictionaries(
    {},
    optional={
        "reasoning_field": st.sampled_from(["reasoning", "reasoning_content"]),
        "call_id": st.sampled_from(["", "functions.look:0", "no spaces allowed", "c00000002"]),
        "extra_content": st.fixed_dictionaries({"google": text}),
    },
)
spoken = {"author": model_names, "reasoning": text, "echo": echoes}
calls = {
    "name": st.one_of(st.just("look"), text),
    "arguments": st.one_of(st.sampled_from(BROKEN), text, st.dictionaries(pieces, text, max_size=2).map(json.dumps)),
    "result": st.none() | text,
}
EVENTS = {
    "observe": {"text": text},
    "reply": {"text": text, **spoken},
    "call": calls | spoken,
    "late_result": {"text": text},
    "note": {"text": text},
    "send_feedback": {"text": text},
    "any_summary": {"text": text, "back": st.integers(0, 5)},
    "reset": {"run_goes_on": st.booleans()},
    "ask": {"model": model_names, "cap": st.sampled_from([2500, 7000]), "summary": text, "answered": st.booleans()},
}
events = st.one_of(*(st.tuples(st.just(name), st.fixed_dictionaries(fields)) for name, fields in EVENTS.items()))


class History(Writer):
    def __init__(self, clock, server):
        super().__init__(clock)
        self.server = server
        self.sent = []

    def late_result(self, text):
        call = self.thread.messages.filter(kind=Kind.TOOL_CALL, result=None).first()
        self.add(Speaker.SYSTEM, Kind.TOOL_RESULT, text, call=call)

    def note(self, text):
        threads.post_note(Speaker.SYSTEM, text, self.clock.now())

    def send_feedback(self, text):
        self.feedback(f"Mind: {text}"[:4000])

    def any_summary(self, text, back):
        through = self.thread.messages.order_by("-id").values_list("id", flat=True).first() or 0
        self.add(Speaker.MODEL, Kind.SUMMARY, text, replaces_through=max(0, through - back))

    def reset(self, run_goes_on):
        new = threads.reset(self.clock.now())
        self.thread = self.thread if run_goes_on else new

    def ask(self, model, cap, summary, answered):
        def summarise(transcript, tokens):
            assert prompt_tokens({"messages": [{"content": transcript}]}) <= cap
            return summary

        now = self.clock.now()
        oldest_unread = threads.unread_feedback(self.thread).first()
        prompt = Window(self.thread, model, "Run the fleet.", TOOLS, cap, summarise, self.clock.now).prompt()
        body = {"model": model, "messages": prompt.messages, "tools": TOOLS}
        response = self.server.answer(json.loads(json.dumps(body, ensure_ascii=False).encode()))
        assert response.status == 200, response.body
        assert prompt_tokens(body) <= cap
        assert oldest_unread is None or oldest_unread in prompt.shown
        request = requests.record(prompt, now, None)
        self.sent.append((request, body))
        if answered:
            requests.record_answer(request, prompt, prompt_tokens(body), "own")
            requests.mark_feedback_read(prompt, now, None)


def test_any_history_gives_a_request_that_a_strict_server_accepts(db, clock):
    @settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(events, min_size=8, max_size=40))
    def check(happened):
        with transaction.atomic():
            history = History(clock, server)
            for name, fields in happened:
                getattr(history, name)(**fields)
            stored = list(Message.objects.values_list("id", "text"))
            history.ask("first", 2500, "", answered=True)
            assert set(stored) <= set(Message.objects.values_list("id", "text"))
            for request, body in history.sent:
                request.refresh_from_db()
                assert requests.rebuilt(request) == body
            transaction.set_rollback(True)

    with FakeModel(keep_requests=False) as server:
        server.issued_ids.add("functions.look:0")
        check()
