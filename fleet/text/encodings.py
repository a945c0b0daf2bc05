from collections.abc import Sequence

import charset_normalizer

UNICODE = ("utf_8", "utf_16", "utf_32")


def decoded(data: bytes, encodings: Sequence[str] = UNICODE) -> str | None:
    """In the first of the encodings that fits. Keys and tables look like noise, so no text is too messy to pass."""
    fits = charset_normalizer.from_bytes(data, cp_isolation=list(encodings), threshold=100, enable_fallback=False)
    return next((str(fit) for name in encodings for fit in fits if name in fit.could_be_from_charset), None)
