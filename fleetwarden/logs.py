import logging
import time

from fleet.text.redaction import redact


class RedactingFormatter(logging.Formatter):
    """Works on the finished text, because tracebacks hold secrets too."""

    converter = staticmethod(time.gmtime)

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))
