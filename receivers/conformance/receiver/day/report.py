"""Tell a busy day's breaches: each cause once, with the timeline of one run that shows it."""

from collections import Counter
from collections.abc import Iterator

from receivers.conformance.receiver import report
from receivers.conformance.receiver.control import Secrets
from receivers.conformance.receiver.day.history import Day, DayRun
from receivers.conformance.receiver.day.judging import Breach, judge
from receivers.conformance.receiver.judging import status_words
from receivers.conformance.results import Result
from receivers.support.text import counted, quote

MAX_TIMELINES = 2


def result_of(day: Day, secrets: Secrets) -> Result:
    result = Result(checked={"other-runs"})
    for entry in (each for run in day.runs for each in run.entries):
        if entry.exchange:
            result.checked |= report.put_to_the_test(day.profile, entry.exchange)
        if entry.restart:
            result.checked.add("kept-after-crash")
        elif entry.exchange:
            result.not_checked += report.unseen(day.profile, entry.exchange)

    causes: dict[object, list[Breach]] = {}
    for breach in sorted(judge(day, list(secrets.tokens)), key=_seriousness):
        finding = breach.finding
        causes.setdefault((finding.harm, finding.clause, finding.check), []).append(breach)
    for first, *others in causes.values():
        happened = f"Run {first.run.number}: {secrets.masked(first.finding.happened)}"
        if more := {each.run for each in others} - {first.run}:
            happened += f" The same happened to {counted(len(more), 'more run')}."
        result.findings.append(first.finding._replace(happened=happened))

    # Only the most serious causes get a timeline, and no run is told twice.
    firsts = [breaches[0] for breaches in causes.values()]
    told = {
        each.run: each for each in reversed(firsts) if _seriousness(each) == _seriousness(firsts[0])
    }
    for breach in sorted(told.values(), key=firsts.index)[:MAX_TIMELINES]:
        result.timeline += map(secrets.masked, _timeline(breach.run, breach))
        if other := breach.confused_with:
            result.timeline += map(secrets.masked, _timeline(other, breach))
    return result


def _seriousness(breach: Breach) -> tuple[bool, bool]:
    return not breach.finding.harm, not breach.finding.fails(strict=False)


def _timeline(run: DayRun, breach: Breach) -> Iterator[str]:
    """What happened to the run, up to the round of the breach."""
    ids = f"(id {run.opened.id}, task {run.opened.task_id})"
    if run is breach.run:
        yield f"Run {run.number} {ids}:"
    else:
        yield f"The other run is {run} {ids}:"
    for entry in run.entries:
        if entry.round > breach.entry.round:
            break
        start = f"  Round {entry.round}"
        if entry.restart:
            start += f", {'during' if entry.exchange else 'after'} {quote(entry.restart, 40)}"
        if entry.exchange:
            whose = f" The other run is {entry.lender}." if entry.lender else ""
            yield f"{start}: {report.line(entry.exchange)}{whose}"
        elif entry.round == breach.entry.round:
            yield f"{start}: no callback, and the run is {status_words(entry.now)}."
        for delivery in entry.deliveries if entry.round == breach.entry.round else ():
            if delivery.earlier:
                attempts = Counter(delivery.earlier).items()
                got = (f"{reply} ({counted(times, 'time')})" for reply, times in attempts)
                yield f"    Its earlier attempts got {', '.join(got)}."
            if run is breach.run or entry.lender is breach.run:
                yield from report.in_full(delivery)
