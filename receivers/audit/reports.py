"""An audit's result as text, JSON, JUnit XML, metrics and notices. Every id is untrusted input."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from receivers.audit.exports import DUE_STATES, AuditError, Loaded, labels
from receivers.audit.findings import KINDS, LEFT_OPEN, Kind, Mismatch
from receivers.audit.repair import OUTCOMES
from receivers.audit.result import Audit
from receivers.contract import notice
from receivers.support import junit, metrics
from receivers.support.metrics import Gauge
from receivers.support.text import counted, cut, printable, quote

_ROWS_IN_TEXT = 5
_ROWS_IN_JUNIT = 100


def as_text(audit: Audit) -> str:
    tasks, runs = _sizes(audit)
    lines = [
        f"Compared {counted(tasks, 'task')} with {counted(runs, 'run')}, "
        f"of which {audit.matched_runs:,} matched a task.",
        "",
    ]
    width = max(len(kind.name) for kind in KINDS)
    for kind in KINDS:
        shown = [f"{audit.counts[kind]:,}"] if kind in audit.counts else []
        shown += ["not checked"] if kind in audit.not_checked else []
        lines.append(f"  {kind.name:<{width}}  {', and some runs '.join(shown)}")
    for kind, count in audit.counts.items():
        if count:
            lines += ["", f"{kind.name}: {kind.meaning}"]
            lines += [f"  {line}" for line in _details(audit, kind, _ROWS_IN_TEXT)]
    verdict = f"{counted(audit.total, 'finding')}." if audit.total else "No findings."
    return "\n".join([*lines, "", *_notes(audit), verdict, ""])


def as_json(audit: Audit) -> Iterator[str]:
    """One document in pieces, with a line for each finding, so that any number of them fits."""
    tasks, runs = _sizes(audit)
    summary = {
        "version": 1,
        "tasks": tasks,
        "runs": runs,
        "matched_runs": audit.matched_runs,
        "closed_runs_without_task": audit.closed_runs_without_task,
        "tasks_in_grace": audit.recent_tasks,
        "runs_in_grace": audit.recent_runs,
        "transient": audit.transient,
        "standbys": [
            {"source": source.label, "lag_seconds": source.standby_lag}
            for source in _standbys(audit)
        ],
        "known": audit.known,
        "counts": {kind.name: count for kind, count in audit.counts.items()},
        "not_checked": [kind.name for kind in KINDS if kind in audit.not_checked],
        "rules": {kind.name: kind.rule._asdict() for kind in KINDS if audit.counts.get(kind)},
        "repairs": None if audit.repairs is None else _repair_counts(audit),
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


def as_junit(audit: Audit) -> Iterator[bytes]:
    """One test case for each kind of finding, so that a job's history has the same names."""
    cases = []
    for kind in KINDS:
        details = list(_notes(audit)) if kind == KINDS[0] else []
        case = junit.TestCase(kind.name)
        if count := audit.counts.get(kind):
            details = [*_details(audit, kind, _ROWS_IN_JUNIT), *details]
            case = junit.TestCase(kind.name, "failure", f"{counted(count, 'run')}: {kind.meaning}")
        elif why := audit.not_checked.get(kind):
            case = junit.TestCase(kind.name, "skipped", f"This check {why}.")
        cases.append(case._replace(details="\n".join(details)))
    yield junit.report("audit", cases)


def as_notices(audit: Audit) -> Iterator[bytes]:
    """A platform_terminal body on each line. What the tasks do not say is left null."""
    for each in audit.findings(LEFT_OPEN):
        assert each.task_id and each.task_state in DUE_STATES
        ending = notice.Ending(task_id=each.task_id, state=each.task_state, summary=each.summary)
        yield json.dumps(notice.body(ending, each.run_id)).encode() + b"\n"


@contextmanager
def cleared(junit_file: Path | None, notices_file: Path | None) -> Iterator[None]:
    """Empty the files first, so that an earlier result cannot pass for this audit's."""
    for path in filter(None, (junit_file, notices_file)):
        write(path, [])
    try:
        yield
    except AuditError as error:
        if junit_file:
            message, _, details = str(error).partition("\n")
            case = junit.TestCase("exports", "error", message, details)
            write(junit_file, [junit.report("audit", [case])])
        raise


def write(path: Path, pieces: Iterable[bytes]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(pieces)
    except OSError as error:
        raise AuditError(f"{printable(str(path))} cannot be written: {error.strerror}.") from None


def write_metrics(path: Path, audit: Audit) -> None:
    # Two audits may read one database with different queries, but they never share a file.
    file = {"file": printable(str(path.absolute()))}
    gauges = [
        Gauge(
            "findings", "Runs that disagree with their tasks.", count, file | {"finding": kind.name}
        )
        for kind, count in audit.counts.items()
    ]
    gauges += [
        Gauge("known_findings", "Findings that --known lists.", audit.known, file),
        Gauge(
            "oldest_finding_age_seconds", "The age of the oldest finding.", audit.oldest_age, file
        ),
        Gauge("last_success_timestamp_seconds", "The last complete audit.", time.time(), file),
    ]
    metrics.write(path, "receivers_audit", labels(audit.runs), gauges)


def _sizes(audit: Audit) -> tuple[int, int]:
    return sum(source.rows for source in audit.tasks), sum(source.rows for source in audit.runs)


def _standbys(audit: Audit) -> list[Loaded]:
    """Each standby once, even if both sides were read from it."""
    sources = (*audit.tasks, *audit.runs)
    return list({each.label: each for each in sources if each.standby_lag is not None}.values())


def _repair_counts(audit: Audit) -> dict[str, int]:
    counts = Counter((audit.repairs or {}).values())
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def _details(audit: Audit, kind: Kind, limit: int) -> Iterator[str]:
    yield f"Rule {kind.rule.id} ({kind.rule.mark}): {kind.rule.sentence}"
    repair = "Repair" if audit.repairs and kind == LEFT_OPEN else ""
    rows = [["Run", "Status", "Task", "State", "Age", "Source", repair]]
    rows += map(_cells, audit.findings(kind, limit))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    if (more := audit.counts[kind] - limit) > 0:
        yield f"... and {more:,} more. --json lists them all."


def _cells(mismatch: Mismatch) -> list[str]:
    cells = (mismatch.run_id, mismatch.run_status, mismatch.task_id, mismatch.task_state)
    shown = [printable(cut(cell or "-", 128)) for cell in cells]
    return [*shown, _age(mismatch.age_seconds), mismatch.source, mismatch.repair or ""]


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
    """Everything that was left out, could not be checked, or was repaired."""
    for source in (*audit.tasks, *audit.runs):
        if count := source.title_rows:
            yield f"Skipped {counted(count, 'row')} above the header of {source.label}."
        if source.repeats:
            yield f"Merged {counted(source.repeats, 'repeated row')} of {source.label}."
    for source in _standbys(audit):
        yield f"Read a standby, about {source.standby_lag:.0f} s behind: {source.label}."
    yield from audit.notes
    if audit.recent_tasks:
        yield f"Left out {counted(audit.recent_tasks, 'task')} that ended within the grace period."
    if audit.recent_runs:
        yield f"Left out {counted(audit.recent_runs, 'run')} opened within the grace period."
    if audit.known:
        yield f"Left out {counted(audit.known, 'known finding')}."
    if count := audit.closed_runs_without_task:
        yield f"Not checked: {counted(count, 'closed run')} whose task is not in the export."
    for kind in KINDS:
        if kind in audit.not_checked:
            yield f"Not checked: {kind.name} {audit.not_checked[kind]}."
    for outcome, count in _repair_counts(audit).items():
        if count:
            ids = (quote(id) for id, its in (audit.repairs or {}).items() if its == outcome)
            shown = ", ".join(islice(ids, _ROWS_IN_TEXT)) + (
                ", ..." if count > _ROWS_IN_TEXT else ""
            )
            yield f"{counted(count, 'notice')} (task {shown}): {OUTCOMES[outcome]}."
