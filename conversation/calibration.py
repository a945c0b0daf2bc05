"""Corrects the estimate of a request's size with what the provider counted before."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from conversation import tokens
from conversation.models import Request, Thread
from conversation.wire import ChatMessage

REMEMBERED_REQUESTS = 50
HEADROOM = 1.05
# A count outside these multiples of the estimate isn't of our prompt: the server cut it, or left out cached tokens.
LEAST_RATIO = 0.3
MOST_RATIO = 3.0
LEAST_ADDED_TOKENS = 200  # below this, a ratio says more about the chat template than about the text


class Anchor(TypedDict, total=False):
    model: str
    tokens: int
    parts: list[int]


@dataclass(frozen=True)
class Size:
    """A request's uncorrected estimate."""

    preamble: int
    history: int
    added: int  # of both, the parts that the anchor lacks
    dropped: bool  # the anchor has parts that this request lacks
    parts: list[int]

    @property
    def total(self) -> int:
        return self.preamble + self.history

    def is_plausible(self, prompt_tokens: int) -> bool:
        return LEAST_RATIO <= prompt_tokens / self.total <= MOST_RATIO


@dataclass(frozen=True)
class Calibration:
    model: str
    anchor: Anchor
    preamble_factor: float
    history_factor: float

    @classmethod
    def load(cls, thread: Thread, model: str) -> Self:
        anchor = Thread.objects.values_list("anchor", flat=True).get(pk=thread.pk)
        recent = Request.objects.filter(model=model).order_by("-id")[:REMEMBERED_REQUESTS]
        ratios = list(recent.values_list("overall_ratio", "added_ratio"))
        # Never below 1: a ratio learned on prose would undercount the next table of numbers.
        overall = max([1, *(ratio * HEADROOM for ratio, _ in ratios)])
        added = max([overall, *(ratio * HEADROOM for _, ratio in ratios)])
        if anchor.get("model") != model:
            anchor = {}
        return cls(model, anchor, overall, added)

    def measure(self, chat: Sequence[ChatMessage], tools: Sequence[dict[str, Any]]) -> Size:
        costs = [tokens.of_tools(tools), *map(tokens.of_message, chat)]
        parts = [zlib.crc32(json.dumps(part).encode()) for part in (tools, *chat)]
        counted = Counter(self.anchor.get("parts", ()))
        added = 0
        for part, cost in zip(parts, costs, strict=True):
            counted[part] -= 1
            if counted[part] < 0:
                added += cost
        return Size(sum(costs[:2]), sum(costs[2:]), added, any(left > 0 for left in counted.values()), parts)

    def tokens(self, size: Size) -> int:
        """The lower of two upper bounds: the whole estimate, and the last real count plus what is new since."""
        whole = size.preamble * self.preamble_factor + size.history * self.history_factor
        anchored = self.anchor.get("tokens", math.inf) + size.added * self.history_factor
        return math.ceil(min(whole, anchored))

    def learn(self, request: Request, size: Size, prompt_tokens: int) -> None:
        """Sets the request's ratios, for the caller to save, and makes it the thread's anchor."""
        if not size.is_plausible(prompt_tokens):
            return
        request.overall_ratio = prompt_tokens / size.total
        if self.anchor and not size.dropped and size.added >= LEAST_ADDED_TOKENS:
            request.added_ratio = min(MOST_RATIO, (prompt_tokens - self.anchor["tokens"]) / size.added)
        anchor = Anchor(model=self.model, tokens=prompt_tokens, parts=size.parts)
        Thread.objects.filter(pk=request.thread_id).update(anchor=anchor)
