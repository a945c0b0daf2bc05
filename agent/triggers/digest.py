"""What a wake-up's message says without a model."""

from collections.abc import Iterator
from datetime import timedelta

from fleet import clock
from fleet.core.values.words import dollars, plural
from fleet.reports import status_text
from fleet.reports.figures import Day, Figures
from fleet.reports.status import status
from fleet.reports.status_text import figure


def yesterday() -> str:
    day = clock.now().date() - timedelta(days=1)
    figures = Figures(day - timedelta(days=1), day)
    if day not in [each.day for each in figures.days]:
        return f"Nothing is recorded for yesterday ({day:%a %d %b}, UTC)."
    last, *earlier = reversed(figures.days)
    cost = f"Yesterday ({day:%a %d %b}, UTC) cost {dollars(last.usd)}"
    if earlier:
        cost += f" (the day before: {dollars(earlier[0].usd)})"
    done = f"Jobs done: {figure(last.jobs, '{:,.0f}')}"
    if last.usd_per_job is not None:
        done += f" at {dollars(last.usd_per_job, 4)} each"
    sentences = [f"{cost}.", f"{done}.", f"In the whole queue: {status_text.outcome_counts(last.outcomes)}."]
    if last.on_time_share is not None:
        sentences.append(f"Jobs on time: {last.on_time_share:.1%} ({last.jobs_late:,} late).")
    sentences.append(_untimed(last))
    if last.unread_minutes:
        sentences.append(f"The queue wasn't read for {plural(last.unread_minutes, 'minute')} of that day.")
    sentences.append(str(Figures(day, day).earned))
    return " ".join(filter(None, sentences))


def _untimed(day: Day) -> str:
    if not day.jobs_untimed:
        return ""
    return f"Waits: {day.jobs_on_time:,} on time, {day.jobs_late:,} late, {day.jobs_untimed:,} unknown."


def present(*, leaving_out: tuple[str, ...] = ()) -> Iterator[str]:
    """What needs a person comes first, as a channel may cut the message short."""
    current = status()
    if current.stale:
        yield "The watch isn't running, so these figures are old."
    kinds = [alert.kind.replace("_", " ") for alert in current.alerts if alert.kind not in leaving_out]
    if kinds:
        yield f"Open alerts: {', '.join(dict.fromkeys(kinds))}."
    clicks = current.approvals_waiting
    if clicks:
        yield f"Waiting for a click: {clicks}."
    yield from status_text.lines(current)
