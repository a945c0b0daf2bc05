import logging
from collections.abc import Callable
from pathlib import Path

from agent.llm.errors import ModelError
from agent.llm.replies import Reply
from conversation.wire import ChatMessage
from fleet.text.redaction import redact

PROMPT = Path(__file__).parent.parent / "prompts" / "summary.md"
TOKENS_PER_WORD = 3  # as the window estimates them, for text full of ids and dates

logger = logging.getLogger(__name__)


def summarise(ask: Callable[[list[ChatMessage]], Reply], transcript: str, tokens: int) -> str:
    """Returns "" unless the model wrote a whole summary; a digest then serves."""
    system = PROMPT.read_text(encoding="utf-8").format(words=tokens // TOKENS_PER_WORD)
    request = f"{transcript}\n\nThe transcript ends here. Write the summary."
    try:
        reply = ask([{"role": "system", "content": system}, {"role": "user", "content": request}])
    except ModelError as error:
        logger.warning("The conversation couldn't be summarised. %s", error)
        return ""
    if reply.is_answer and not (reply.calls or reply.copied_headings):
        return redact(reply.text)
    return ""
