"""Judge each task of a busy day by the ordinary rules, and report the one that fared worst."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from receivers.conformance.results import Finding, Result
from receivers.conformance.sender import rules
from receivers.conformance.sender.busy_day.drawing import DayTask
from receivers.conformance.sender.deadlines import Timing, awaits_notice
from receivers.conformance.sender.trace import Trace
from receivers.support.text import counted

Traces = Mapping[DayTask, Trace]


def judge(traces: Traces, timing: Timing, began: float) -> tuple[DayTask | None, Result]:
    """The task whose timeline is shown, and the result. Each kind of finding is told once."""
    result = Result()
    by_kind: dict[Hashable, dict[DayTask, Finding]] = defaultdict(dict)
    for task, trace in traces.items():
        result.checked |= rules.checked(trace)
        for finding in [*rules.judge(trace, timing), *_others_summaries(task, traces)]:
            kind = finding.clause.id, finding.clause.mark, finding.check, finding.harm
            by_kind[kind].setdefault(task, finding)
    firsts = []
    for findings in by_kind.values():
        (task, finding), *others = findings.items()
        more = f" (and {counted(len(others), 'more task')})" if others else ""
        happened = f"Task {task.number}{more}: {finding.happened}"
        result.findings.append(finding._replace(happened=happened))
        firsts.append((task, finding))
    if not firsts:
        return None, result

    # Among equals, the earliest task is shown, because it may have held up the later ones.
    worst, finding = min(
        firsts, key=lambda each: (not each[1].harm, not each[1].fails(strict=False))
    )
    result.timeline = timeline(worst, traces[worst], began)
    if finding.fails(strict=False) and (confusion := next(_confusions(worst, traces), None)):
        other, how = confusion
        result.timeline += [how, *timeline(other, traces[other], began)]
    return worst, result


def timeline(task: DayTask, trace: Trace, began: float) -> list[str]:
    facts = [
        (task.summary, f"Its summary has {task.summary and task.summary.about}."),
        (task.token_length, f"Its token has {len(trace.caller.token):,} characters."),
        (task.has_query, "Its URLs have a long query."),
        (task.shares_run_id_with, "It comes from a second caller."),
    ]
    heading = f"Task {task.number} ({task.profile.name}, {trace.task.task_id}): "
    heading += " ".join([f"{task.scenario.title}.", *(words for holds, words in facts if holds)])
    return [heading, *(f"  {line}" for line in trace.timeline(began))]


def _others_summaries(task: DayTask, traces: Traces) -> Iterator[Finding]:
    """A platform's own words are right in a summary, but those of another task are not."""
    for request in traces[task].notices:
        summary = str(request.payload.get("terminal_summary")) if request.applied else ""
        for other in traces:
            if other is not task and other.mark in summary:
                happened = f"terminal_summary is that of task {other.number}."
                yield Finding("own-summary", rules.RULES["diagnostics"], happened, "wrong")


def _confusions(task: DayTask, traces: Traces) -> Iterator[tuple[DayTask, str]]:
    """The tasks that this one may have been confused with, each with the evidence."""
    others = [other for other in traces if other is not task]
    for other in others:
        for receiver, owner in ((task, other), (other, task)):
            if what := _what_arrived(traces[receiver], owner, traces[owner]):
                yield (
                    other,
                    f"A request for task {receiver.number} had task {owner.number}'s {what}.",
                )
    # A shared run id can explain a notice that is missing, but not one that was refused.
    for other in others if awaits_notice(traces[task]) else ():
        if traces[other].caller.caller_run_id == traces[task].caller.caller_run_id:
            yield other, f"Another caller gave task {other.number} the same caller_run_id."


def _what_arrived(trace: Trace, owner: DayTask, owners_trace: Trace) -> str | None:
    """Which value of `owner` is in a request of `trace`."""
    ids, caller = owners_trace.task, owners_trace.caller
    values = {"token": caller.token, "task id": ids.task_id, "run_id": ids.run_id}
    values |= {"summary": owner.mark}
    if caller.caller_run_id != trace.caller.caller_run_id:
        values["caller_run_id"] = caller.caller_run_id
    for request in trace.requests:
        for what, value in values.items():
            if value and (value in request.head or value.encode() in request.body):
                return what
    return None
