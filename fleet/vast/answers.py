"""What a reply from vast.ai means. Any key of an error's body may be missing, and the body may not be JSON."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from fleet import clock
from fleet.fetch import Reply
from fleet.text import untrusted
from fleet.text.redaction import MASK
from fleet.vast import errors, rows

DAY_SECONDS = 86_400
RATE_LIMIT_SECONDS = 5  # when a 429 names no wait
BAD_KEY = ("auth_error", "invalid user key", "session expired", "two factor authentication")
NO_CREDIT = ("insufficient_credit", "lacks credit", "missing_billing")
NO_INSTANCE = ("no_such_instance", "not_found")


class Answer:
    def __init__(self, reply: Reply, secrets: Iterable[str]) -> None:
        self._reply = reply
        self._secrets = secrets
        self._parsed = reply.json_object()
        self.status = reply.status
        self.body: rows.Row = self._parsed or {}

    @property
    def ok(self) -> bool:
        refused = self.body.get("success") is False or self.body.get("error")
        return self._reply.ok and self._parsed is not None and not refused

    @property
    def bare_list(self) -> list[rows.Row] | None:
        """The rows of a successful answer that has no object around them."""
        listed = self._reply.json() if self._reply.ok else None
        if isinstance(listed, list):
            return [rows.as_row(row) for row in listed]
        return None

    @property
    def is_rate_limit(self) -> bool:
        limited = self.status == 429 or self._says("rate_limit_exceeded", "httptoomanyrequests")
        return limited and not self._says("search_quota_exceeded", "spend_rate_limit")

    @property
    def may_pass(self) -> bool:
        """Whether the same request might succeed in a moment."""
        return self.is_rate_limit or self.status == 408 or self.status >= 500

    @property
    def proves_nothing_rented(self) -> bool:
        if self.body.get("new_contract"):
            return False
        if self._reply.ok:
            return self._says("no_such_ask", "gpu conflict", *NO_CREDIT)
        # 408 and 499 come from a proxy that gave up waiting.
        return self.status in (301, 307, 308) or (400 <= self.status < 499 and self.status != 408)

    @property
    def retry_after(self) -> float | None:
        header = self._reply.headers.get("Retry-After", "")
        waits = (rows.number(self.body.get("retry_after")), rows.number(header), _seconds_until(header))
        return max((wait for wait in waits if wait), default=None)

    @property
    def rate_limit_wait(self) -> float:
        return self.retry_after or RATE_LIMIT_SECONDS

    def error(self, doing: str) -> errors.VastError:
        text = f"Couldn't {doing}: {self}."
        if self._says("search_quota_exceeded"):
            return errors.SearchQuotaSpent(self._quota_reset())
        if self.is_rate_limit:
            wait = timedelta(seconds=self.rate_limit_wait)
            return errors.RateLimited(f"{text} That is its rate limit; try again shortly.", wait)
        if self.status >= 500:
            return errors.VastError(text)
        if self.status == 401 or self._says(*BAD_KEY):
            return errors.KeyRefused(f"{text} It refuses the key: check VAST_API_KEY and its permissions.")
        if self._says(*NO_CREDIT):
            return errors.NoCredit(f"{text} Add credit to the account.")
        if self._says("no_such_ask"):
            return errors.OfferGone(f"{text} The offer is gone.")
        if self._says("resources_unavailable", "state change queued"):
            return errors.StartQueued(f"{text} The instance will start, and bill, when its GPU is free.")
        if self.status in (200, 404) and self.body.get("error") in NO_INSTANCE:
            return errors.NoSuchInstance(text)
        return errors.VastError(text)

    def __str__(self) -> str:
        if self._reply.is_redirect:
            return f"vast.ai answered {self.status}, a redirect (check VAST_URL)"
        if self._reply.is_page:
            return f"vast.ai answered {self.status} with a web page"
        if self._parsed is None and self._reply.ok:
            return f"vast.ai answered {self.status} without a JSON object"
        said = self._words()
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            said = said.replace(secret, MASK)
        said = untrusted.line(said, 300)
        return f"vast.ai answered {self.status}" + (f" ({said})" if said else " and gave no reason")

    def _words(self) -> str:
        """Only the fields that explain: the rest of a body may hold keys."""
        if self._parsed is None:
            if self._reply.is_page or self._reply.text.lstrip().startswith(("{", "[")):
                return ""
            return self._reply.text
        fields = (self.body.get(name) for name in ("error", "msg", "message", "detail"))
        return ": ".join(field for field in fields if field and isinstance(field, str))

    def _says(self, *phrases: str) -> bool:
        words = self._words().lower()
        return any(phrase in words for phrase in phrases)

    def _quota_reset(self) -> datetime:
        now = clock.now()
        stamped = rows.moment(self._reply.headers.get("X-RateLimit-Reset"))
        for seconds in ((stamped - now).total_seconds() if stamped else None, self.retry_after):
            if seconds and 0 < seconds <= DAY_SECONDS:
                return now + timedelta(seconds=seconds)
        return now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def _seconds_until(http_date: str) -> float | None:
    try:
        return max((parsedate_to_datetime(http_date) - clock.now()).total_seconds(), 0)
    except (ValueError, TypeError, OverflowError):
        return None
