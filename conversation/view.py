"""Which of a thread's messages one request shows, and at what length. Messages never change, so nor does a view."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from conversation.models import Kind, Message, Thread

# More than any window holds. It bounds the work after months in which no model was set and nothing was compacted.
MAX_MESSAGES = 1500
RESULT_TOKENS = 3000
SHORT_TOKENS = 120
SUMMARY_TOKENS = 1500

# Some providers refuse reasoning that is sent back, and some refuse a reply that comes back without any.
ReasoningMode = Literal["own", "never", "always"]


@dataclass(frozen=True)
class View:
    model: str
    allowance: int  # the cap, or less in an emergency; no one message may take more than a share of it
    through: int  # the thread's newest message
    cut: int = 0  # the summary stands in for messages up to this one
    summary: int | None = None
    observation: int = 0  # the start of the current run, shown even when it lies behind the cut
    shortened_through: int = 0
    unread: tuple[int, ...] = ()
    reasoning: ReasoningMode = "own"
    again: tuple[int, ...] = ()  # feedback that an earlier run read and didn't answer; it follows the observation
    bare_calls: bool = False  # some providers refuse a message that has both text and a call

    @property
    def summary_tokens(self) -> int:
        return min(SUMMARY_TOKENS, self.allowance // 12)

    def text_tokens(self, message: Message) -> int:
        if message.kind == Kind.SUMMARY:
            return self.summary_tokens
        if message.kind == Kind.TOOL_RESULT:
            return self._unless_shortened(message, min(RESULT_TOKENS, self.allowance // 7))
        return self.allowance // (10 if message.kind in (Kind.REPLY, Kind.TOOL_CALL) else 4)

    def reasoning_tokens(self, message: Message) -> int:
        return self._unless_shortened(message, self.allowance // 10)

    def place(self, message: Message) -> int:
        """Feedback stands where the model first read it, so unread feedback is last and no cut can reach it."""
        if message.kind != Kind.FEEDBACK:
            return message.pk
        if message.pk in self.again:
            return self.observation
        if message.pk in self.unread:
            return self.through + 1
        return message.read_after or message.pk

    def select(self, messages: Iterable[Message]) -> list[Message]:
        """The summary, then the other messages of this view in the order in which the model meets them."""
        return sorted(
            filter(self._shows, messages),
            key=lambda each: (each.kind != Kind.SUMMARY, self.place(each), each.kind == Kind.FEEDBACK, each.pk),
        )

    def load(self, thread: Thread) -> list[Message]:
        messages = Message.objects.filter(thread=thread)
        recent = messages.filter(pk__gt=self.cut, pk__lte=self.through).order_by("-id")[:MAX_MESSAGES]
        read = messages.filter(kind=Kind.FEEDBACK, read_after__gt=self.cut, read_after__lt=self.through)
        named = Message.objects.filter(pk__in=(self.summary or 0, self.observation, *self.unread, *self.again))
        return self.select({*recent, *read.order_by("-read_after", "-id")[:MAX_MESSAGES], *named})

    def _shows(self, message: Message) -> bool:
        if message.pk in (self.summary, self.observation, *self.unread, *self.again):
            return True
        if message.kind == Kind.FEEDBACK:
            # Whatever was read at `through` or since was still unread when this view was taken.
            return self.cut < (message.read_after or 0) < self.through
        return message.kind != Kind.SUMMARY and self.cut < message.pk <= self.through

    def _unless_shortened(self, message: Message, limit: int) -> int:
        if message.pk <= self.shortened_through:
            return min(limit, SHORT_TOKENS)
        return limit
