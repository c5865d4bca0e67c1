"""An audit's result as text, JSON, JUnit XML and notices. Every id is untrusted input."""

import json
from collections.abc import Iterator
from itertools import islice

import junitparser

from receivers.audit.findings import KINDS, LEFT_OPEN, Kind, Mismatch
from receivers.audit.result import Audit
from receivers.contract.rules import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE, REASON_KIND
from receivers.support.text import counted, cut, printable, printable_lines

_ROWS_IN_TEXT = 5
_ROWS_IN_JUNIT = 100
_NEEDS_JOURNAL = "needs the runs' journals, which only --url can read"


def as_text(audit: Audit) -> str:
    lines = [
        f"Compared {counted(audit.tasks.rows, 'task')} with {counted(audit.runs.rows, 'run')}, "
        f"of which {audit.matched_runs:,} matched a task.",
        "",
    ]
    width = max(len(kind.name) for kind in KINDS)
    for kind in KINDS:
        shown = f"{audit.counts[kind]:,}" if kind in audit.counts else "not checked"
        lines.append(f"  {kind.name:<{width}}  {shown}")
    for kind, count in audit.counts.items():
        if count:
            lines += ["", f"{kind.name}: {kind.meaning}"]
            lines += [f"  {line}" for line in _details(audit, kind, _ROWS_IN_TEXT)]
    verdict = f"{counted(audit.total, 'finding')}." if audit.total else "No findings."
    return "\n".join([*lines, "", *_notes(audit), verdict, ""])


def as_json(audit: Audit) -> Iterator[str]:
    """One document in pieces, with a line for each finding, so that any number of them fits."""
    summary = {
        "version": 1,
        "tasks": audit.tasks.rows,
        "runs": audit.runs.rows,
        "matched_runs": audit.matched_runs,
        "closed_runs_without_task": audit.closed_runs_without_task,
        "tasks_in_grace": audit.recent_tasks,
        "counts": {kind.name: count for kind, count in audit.counts.items()},
        "not_checked": [kind.name for kind in KINDS if kind not in audit.counts],
        "rules": {kind.name: kind.rule._asdict() for kind in KINDS if audit.counts.get(kind)},
        "notes": list(_notes(audit)),
    }
    yield json.dumps(summary, indent=2).removesuffix("\n}") + ',\n  "findings": ['
    separator = ""
    for kind in audit.counts:
        lines = (f"\n    {json.dumps(each._asdict())}" for each in audit.findings(kind))
        while piece := ",".join(islice(lines, 1000)):
            yield separator + piece
            separator = ","
    yield "\n  ]\n}\n"


def as_junit(audit: Audit) -> str:
    """One test case for each kind of finding, so that a job's history has the same names."""
    cases = []
    for kind in KINDS:
        cases.append(case := junitparser.TestCase(kind.name, "audit"))
        if kind not in audit.counts:
            case.result = [junitparser.Skipped(f"This check {_NEEDS_JOURNAL}.")]
        elif count := audit.counts[kind]:
            failure = junitparser.Failure(f"{counted(count, 'run')}: {kind.meaning}")
            failure.text = "\n".join(_details(audit, kind, _ROWS_IN_JUNIT))
            case.result = [failure]
    cases[0].system_out = "\n".join(_notes(audit))
    return _junit(cases)


def error_as_junit(message: str) -> str:
    case = junitparser.TestCase("exports", "audit")
    case.result = [junitparser.Error(printable_lines(message))]
    return _junit([case])


def as_notices(audit: Audit) -> Iterator[str]:
    """A platform_terminal body on each line. What the export does not say is left null."""
    for mismatch in audit.findings(LEFT_OPEN):
        body = {
            "type": PLATFORM_TERMINAL_TYPE,
            "callback_kind": PLATFORM_TERMINAL,
            "task_id": mismatch.task_id,
            "caller_run_id": mismatch.run_id,
            "state": mismatch.task_state,
            "terminal_reason_kind": REASON_KIND,
            "terminal_actor": None,
            "terminal_event_type": None,
            "terminal_summary": mismatch.summary,
            "runner_status": None,
        }
        yield json.dumps(body) + "\n"


def _junit(cases: list[junitparser.TestCase]) -> str:
    suite = junitparser.TestSuite("audit")
    suite.add_testcases(cases)
    report = junitparser.JUnitXml()
    report.add_testsuite(suite)
    report.update_statistics()
    xml: bytes = report.tostring()
    return xml.decode()


def _details(audit: Audit, kind: Kind, limit: int) -> Iterator[str]:
    yield f"Rule {kind.rule.id} ({kind.rule.mark}): {kind.rule.sentence}"
    rows = [["Run", "Status", "Task", "State", "Age"], *map(_cells, audit.findings(kind, limit))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    if (more := audit.counts[kind] - limit) > 0:
        yield f"... and {more:,} more. --json lists them all."


def _cells(mismatch: Mismatch) -> list[str]:
    cells = (mismatch.run_id, mismatch.run_status, mismatch.task_id, mismatch.task_state)
    return [*(printable(cut(cell or "-", 128)) for cell in cells), _age(mismatch.age_seconds)]


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 0:
        return "ends in the future"
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= size:
            return counted(seconds // size, unit)
    return counted(seconds, "second")


def _notes(audit: Audit) -> Iterator[str]:
    """Everything that was left out or could not be checked."""
    for loaded in (audit.tasks, audit.runs):
        if count := loaded.title_rows:
            yield f"Skipped {counted(count, 'row')} above the header of {loaded.label}."
        if loaded.repeats:
            yield f"Merged {counted(loaded.repeats, 'repeated row')} of {loaded.label}."
    if audit.unreadable_times:
        yield f"No age for {counted(audit.unreadable_times, 'task')} whose ended_at cannot be read."
    if audit.recent_tasks:
        yield f"Left out {counted(audit.recent_tasks, 'task')} that ended within the grace period."
    if count := audit.closed_runs_without_task:
        yield f"Not checked: {counted(count, 'closed run')} whose task is not in the export."
    for kind in KINDS:
        if kind not in audit.counts:
            yield f"Not checked: {kind.name} {_NEEDS_JOURNAL}."
