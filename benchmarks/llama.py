"""Real token counts, from a llama.cpp server's own chat template and vocabulary."""

import json
from functools import lru_cache

import requests

FILLER = {"role": "user", "content": "x"}


class Tokenizer:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._part = lru_cache(maxsize=4096)(lambda body: self.request(json.loads(body)))

    def text(self, text: str) -> int:
        return len(self._post("tokenize", {"content": text})["tokens"])

    def request(self, body: dict) -> int:
        shown = {name: body[name] for name in ("messages", "tools") if name in body}
        return self.text(self._post("apply-template", shown)["prompt"])

    def request_by_parts(self, body: dict) -> int:
        """The same count, adding up messages so that each is tokenized only once."""
        system, *messages = body["messages"]
        tools = {"tools": body["tools"]} if "tools" in body else {}
        one, two = self._count([FILLER]), self._count([FILLER, FILLER])
        preamble = self._count([system, FILLER], **tools) - (two - one)
        return preamble + sum(self._count([FILLER, message, FILLER]) - two for message in messages)

    def _count(self, messages: list[dict], **tools: list[dict]) -> int:
        return self._part(json.dumps({"messages": messages, **tools}))

    def _post(self, path: str, body: dict) -> dict:
        response = requests.post(f"{self.url}/{path}", json=body, timeout=120)
        response.raise_for_status()
        return response.json()
