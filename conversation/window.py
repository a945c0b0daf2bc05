"""Builds each request from the database, within the cap: shorten first, summarise late, cut between runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from conversation import threads, wire
from conversation.calibration import Calibration, Size
from conversation.compaction import Summariser, compact
from conversation.models import Kind, Message, Thread
from conversation.threads import ConversationError
from conversation.tokens import PER_MESSAGE, clipped, estimate
from conversation.view import MAX_MESSAGES, View

# Each compaction costs a summary and the provider's cache, so it frees most of the room at once.
KEPT_SHARE = 0.4
MAX_UNREAD = 50
LEAST_ALLOWANCE_SHARE = 0.15


@dataclass(frozen=True)
class Prompt:
    thread: Thread
    system: str
    tools: Sequence[dict[str, Any]]
    view: View
    shown: list[Message]
    messages: list[wire.ChatMessage]
    size: Size
    calibration: Calibration

    @property
    def tokens(self) -> int:
        return self.calibration.tokens(self.size)


@dataclass(frozen=True)
class Window:
    """A run is everything since the thread's latest observation."""

    thread: Thread
    model: str
    system: str
    tools: Sequence[dict[str, Any]]
    cap: int
    summarise: Summariser
    now: Callable[[], datetime]
    run_id: int | None = None
    unanswered: Sequence[Message] = ()  # newest first

    def prompt(self) -> Prompt:
        """The next request. Compacts first if it wouldn't fit."""
        prompt = self._current()
        if self._floor(prompt) >= self.cap:
            raise self._too_small(prompt)
        crowded = self.thread.messages.filter(pk__gt=prompt.view.cut).order_by("id")[MAX_MESSAGES - 1 :].exists()
        if crowded or prompt.tokens > self.cap:
            prompt = self._summarise(prompt, self._cut_between_runs(prompt), self.cap)
        return self._squeezed(prompt)

    def prompt_after_overflow(self, refused: Prompt) -> Prompt:
        """A much smaller request, for a provider whose own limit is under the cap."""
        target = refused.tokens // 2
        prompt = self._current()
        prompt = self._summarise(prompt, prompt.view.observation - 1, max(target, self.cap // 8))
        if prompt.tokens > target:
            prompt = self._shorten_this_run(prompt)
        return self._squeezed(prompt)

    def _squeezed(self, prompt: Prompt) -> Prompt:
        """For a run that outgrows the cap by itself. Each remedy loses more than the one before."""
        if prompt.tokens > self.cap:
            prompt = self._shorten_this_run(prompt)
        if prompt.tokens > self.cap:
            prompt = self._summarise(prompt, self._before_last_call(prompt), self.cap)
        fitting = self._clipped_harder(prompt)
        if fitting is None:
            prompt = self._summarise(prompt, prompt.view.through, self.cap)
            fitting = self._clipped_harder(prompt)
        if fitting:
            return fitting
        raise self._too_small(prompt)

    def _clipped_harder(self, prompt: Prompt) -> Prompt | None:
        while prompt.tokens > self.cap:
            if prompt.view.allowance < self.cap * LEAST_ALLOWANCE_SHARE:
                return None
            view = prompt.view
            prompt = self._changed(
                prompt, allowance=view.allowance * 3 // 4, unread=view.unread[:1], again=view.again[:1]
            )
        return prompt

    def _current(self) -> Prompt:
        newest_first = self.thread.messages.order_by("-id")
        through = newest_first.values_list("id", flat=True).first() or 0
        summary = newest_first.filter(kind=Kind.SUMMARY).only("thread", "replaces_through").first()
        observation = newest_first.filter(kind=Kind.OBSERVATION).values_list("id", flat=True).first() or 0
        view = View(
            self.model,
            self.cap,
            through,
            observation=observation,
            shortened_through=observation,
        )
        if summary:
            view = replace(view, cut=summary.replaces_through or 0, summary=summary.pk)
        # Unread feedback that doesn't fit stays unread for the next request.
        unread = threads.unread_feedback(self.thread).filter(pk__lte=through)[:MAX_UNREAD]
        view = replace(view, unread=self._fitting(unread), again=self._fitting(self.unanswered))
        return self._built(view, view.load(self.thread), Calibration.load(self.thread, self.model))

    def _fitting(self, messages: Iterable[Message]) -> tuple[int, ...]:
        ids: list[int] = []
        room = self.cap // 4
        for feedback in messages:
            room -= estimate(wire.heading(feedback)) + estimate(clipped(feedback.text, self.cap)) + PER_MESSAGE
            if ids and room < 0:
                break
            ids.append(feedback.pk)
        return tuple(ids)

    def _built(self, view: View, messages: Sequence[Message], calibration: Calibration) -> Prompt:
        shown = view.select(messages)
        chat = wire.render(self.system, shown, view)
        size = calibration.measure(chat, self.tools)
        return Prompt(self.thread, self.system, self.tools, view, shown, chat, size, calibration)

    def _changed(self, prompt: Prompt, **changes: Any) -> Prompt:
        return self._built(replace(prompt.view, **changes), prompt.shown, prompt.calibration)

    def _cut_between_runs(self, prompt: Prompt) -> int:
        """The earliest start of a run that leaves enough room, by bisection."""
        floor = self._floor(prompt)
        target = floor + KEPT_SHARE * (self.cap - floor)
        cuts = [message.pk - 1 for message in prompt.shown if message.kind == Kind.OBSERVATION]
        while len(cuts) > 1:
            middle = (len(cuts) - 1) // 2
            kept = self._changed(prompt, cut=max(prompt.view.cut, cuts[middle]))
            fits = kept.tokens <= target and len(kept.shown) <= KEPT_SHARE * MAX_MESSAGES
            if fits:
                cuts = cuts[: middle + 1]
            else:
                cuts = cuts[middle + 1 :]
        if cuts:
            return cuts[0]
        return 0

    def _shorten_this_run(self, prompt: Prompt) -> Prompt:
        return self._changed(prompt, shortened_through=self._before_last_call(prompt))

    def _before_last_call(self, prompt: Prompt) -> int:
        """Everything so far, except a last call whose result the model has yet to read."""
        steps = [each for each in prompt.shown if each.kind in (Kind.OBSERVATION, Kind.REPLY, Kind.TOOL_CALL)]
        if steps and steps[-1].kind == Kind.TOOL_CALL:
            return steps[-1].pk - 1
        return prompt.view.through

    def _summarise(self, prompt: Prompt, through: int, cap: int) -> Prompt:
        view = prompt.view
        spared = (view.summary, view.observation, *view.again)
        if not any(each.pk not in spared and view.place(each) <= through for each in prompt.shown):
            return prompt
        source = replace(view, allowance=int(cap / prompt.calibration.history_factor), again=())
        summary = compact(self.thread, prompt.shown, source, through, self.summarise, self.now(), self.run_id)
        # `through` moves past the cut, so that feedback read from this request isn't placed behind it.
        view = replace(view, cut=through, summary=summary.pk, through=summary.pk)
        return self._built(view, view.load(self.thread), prompt.calibration)

    def _floor(self, prompt: Prompt) -> int:
        return min(prompt.tokens, round(prompt.size.preamble * prompt.calibration.preamble_factor))

    def _too_small(self, prompt: Prompt) -> ConversationError:
        return ConversationError(
            f"A context of {self.cap:,} tokens can't hold one run: the system prompt and tools take about "
            f"{self._floor(prompt):,}. Raise context_tokens."
        )
