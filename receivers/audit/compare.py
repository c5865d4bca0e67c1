"""The audit: load both sides, join them, and count what was and was not checked."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from receivers.audit import renames, tables
from receivers.audit.engine import Engine, started
from receivers.audit.exports import (
    ENDED_STATES,
    NOT_DUE_STATES,
    RUNS,
    TASKS,
    AuditError,
    Export,
    Loaded,
)
from receivers.audit.findings import (
    KINDS,
    LEFT_OPEN,
    NOTICE_FOR_DONE_TASK,
    STUCK,
    UNKNOWN_TASK,
    Kind,
    Mismatch,
)
from receivers.audit.renames import Names
from receivers.audit.standin import StandIn
from receivers.audit.tables import Source
from receivers.contract.profile import Profile
from receivers.support import tokens
from receivers.support.text import counted, quote

# With no task's end to count from, the age of these findings is the run's own.
_IS_TIMED_BY_RUN = f"finding IN {(STUCK.name, UNKNOWN_TASK.name)}"

# An end slightly in the future comes from a clock that runs ahead, and counts as recent. An end far
# in the future, such as 9999-12-31, is a wrong time, and must not hide a finding for ever.
# This is NULL if the answer depends on a time zone that we were not told.
_ENDED_RECENTLY = f"""
    if(state IN {ENDED_STATES}, is_between(raw_time, time, $is_zone_given, $start, $stop), false)"""


@dataclass
class Audit:
    """What an audit found and left out. The findings stay in DuckDB, as there may be millions."""

    engine: Engine
    tasks: list[Loaded]
    runs: list[Loaded]
    counts: dict[Kind, int] = field(default_factory=dict)
    not_checked: dict[Kind, str] = field(default_factory=dict)  # for some or all runs, and why
    matched_runs: int = 0
    closed_runs_without_task: int = 0
    recent_tasks: int = 0
    known: int = 0
    notes: list[str] = field(default_factory=list)
    repairs: dict[str, str] | None = None  # what --enqueue did for each task

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def oldest_age(self) -> float:
        return float(self.engine.one("SELECT greatest(max(age), 0) FROM findings")[0])

    def findings(self, kind: Kind, limit: int | None = None) -> Iterator[Mismatch]:
        """The findings of one kind, oldest first."""
        if not self.counts.get(kind):
            return
        rows = self.engine.stream(
            f"""
            SELECT id, task_id, state, status,
                CASE WHEN NOT {_IS_TIMED_BY_RUN}
                    THEN strftime(epoch_ms(floor(time)::BIGINT * 1000), '%Y-%m-%dT%H:%M:%SZ') END,
                age::BIGINT, summary, source, callback_url, callback_token
            FROM findings WHERE finding = $kind ORDER BY time, id, source LIMIT $limit""",
            kind=kind.name,
            limit=limit,
        )
        repairs = self.repairs if self.repairs and kind == LEFT_OPEN else {}
        for id, task_id, *fields, summary, source, url, token in rows:
            # A summary is often a stack trace, which may quote a request and its token.
            summary = summary and without_secrets(summary, url, token)
            fields += [summary, self.runs[source].label, repairs.get(task_id)]
            yield Mismatch._make([kind.name, id, task_id, *fields])


def without_secrets(summary: str, url: str | None, token: str | None) -> str:
    return tokens.redact(summary.replace(url, "<callback URL>") if url else summary, token)


@contextmanager
def audited(
    tasks_from: Sequence[Source],
    runs_from: Sequence[Source],
    *,
    maps: Sequence[str] = (),
    profiles: Mapping[str, Profile] = {},
    profile: str | None = None,
    grace: float = 0,
    stuck_after: float = 86_400,
    timezone: str | None = None,
    known: Collection[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Iterator[Audit]:
    """Compare the two sides, or raise AuditError. `grace` and `stuck_after` are in seconds."""
    now = time.time()
    given = renames.parse(maps)
    stand_in = runs_from[0] if isinstance(runs_from[0], StandIn) else None
    if stand_in:
        run_names = Names.of(RUNS)
    else:
        run_names = Names.of(RUNS, given, renames.status_names(profiles, profile))
    with started(timezone, progress) as engine:
        # A task exists before its run has its id. So in this order, no run lacks its task.
        runs = tables.load(engine, runs_from, run_names)
        tasks = tables.load(engine, tasks_from, Names.of(TASKS, given))
        renames.check_used(given, {TASKS: tasks, RUNS: runs})
        # Even with no grace, a task that ended after we read its run is too recent to judge.
        period = {
            "start": now - grace,
            "stop": time.time() + grace,
            "is_zone_given": bool(timezone),
        }

        progress("Comparing the tasks with the runs")
        audit = Audit(engine, tasks, runs)
        _pair(audit, stand_in)
        _read_journals(audit, stand_in)
        _find(audit, now, stuck_after, period)
        _leave_out_known(audit, known)
        _leave_out_recent(audit, grace, period)
        _leave_out_young(audit)
        _count(audit, timezone)
        yield audit


def _pair(audit: Audit, stand_in: StandIn | None) -> None:
    """Give each run its task, and keep the pairs that need a closer look."""
    kept = ["state IS NULL", *(kind.condition for kind in KINDS if kind != NOTICE_FOR_DONE_TASK)]
    # Joining on text is the slow step, so it is done once and keeps only row numbers.
    audit.engine.all(
        f"""
        CREATE TABLE pairs AS
        SELECT runs.rowid AS run_row, tasks.rowid AS task_row, runs.source, state, status
        FROM runs LEFT JOIN tasks USING (task_id)
        WHERE {"true" if stand_in else " OR ".join(kept)}"""
    )
    audit.matched_runs = sum(source.rows for source in audit.runs)
    without_task = f"""
        SELECT source, count(*), count_if(NOT ({UNKNOWN_TASK.condition}))
        FROM pairs WHERE state IS NULL GROUP BY 1 ORDER BY 1"""
    for source, unmatched, closed in audit.engine.all(without_task):
        if unmatched == audit.runs[source].rows:
            ours, theirs = audit.engine.one(
                "SELECT (SELECT min(task_id) FROM tasks), min(task_id) FROM runs WHERE source = $n",
                n=source,
            )
            raise AuditError(
                f"No task id matches between {_labels(audit.tasks)} (such as {quote(ours)}) and "
                f"{audit.runs[source].label} (such as {quote(theirs)}). Check that both come from "
                "the same environment and period, and that task_id is the same id in both, with "
                "the same letter case."
            )
        audit.matched_runs -= unmatched
        audit.closed_runs_without_task += int(closed)


def _read_journals(audit: Audit, stand_in: StandIn | None) -> None:
    noticed = []
    if stand_in:
        done = audit.engine.all(
            "SELECT run_row, id FROM pairs JOIN runs ON runs.rowid = run_row "
            f"WHERE state IN {NOT_DUE_STATES}"
        )
        for number, (row, run_id) in enumerate(done, 1):
            audit.engine.progress(f"Reading journal {number:,} of {len(done):,}")
            if stand_in.has_notice(run_id):
                noticed.append(row)
    else:
        why = "needs the runs' journals, which only --url can read"
        audit.not_checked[NOTICE_FOR_DONE_TASK] = why
    audit.engine.all("CREATE TABLE noticed AS SELECT unnest($rows::BIGINT[])", rows=noticed)


def _find(audit: Audit, now: float, stuck_after: float, period: dict[str, Any]) -> None:
    """Create the table `findings`. The steps after this one delete the rows that are excused."""
    found = " UNION ALL ".join(
        f"SELECT '{kind.name}' AS finding, run_row, task_row FROM pairs WHERE {kind.condition}"
        for kind in KINDS
    )
    audit.engine.all(f"CREATE TABLE found AS {found}")
    audit.engine.all(
        f"""
        CREATE TABLE findings AS
        -- Without these two filters, DuckDB sometimes builds a hash table of all tasks or runs.
        WITH runs AS (SELECT rowid, * FROM runs WHERE rowid IN (SELECT run_row FROM found)),
        tasks AS (SELECT rowid, * FROM tasks WHERE rowid IN (SELECT task_row FROM found)),
        joined AS (
            SELECT finding, runs.source, tasks.source AS task_source, id, runs.task_id,
                state, status, summary, callback_url, callback_token,
                if({_IS_TIMED_BY_RUN}, raw_created_at, raw_ended_at) AS raw_time
            FROM found JOIN runs ON runs.rowid = run_row LEFT JOIN tasks ON tasks.rowid = task_row
        )
        SELECT *, $now - time AS age, {_ENDED_RECENTLY} AS is_recent,
            finding = '{STUCK.name}'
                AND is_between(raw_time, time, $is_zone_given, $young, 'inf'::DOUBLE) AS is_young
        FROM (SELECT *, seconds(raw_time) AS time FROM joined)""",
        now=now,
        young=now - stuck_after,
        **period,
    )


def _leave_out_known(audit: Audit, known: Collection[str]) -> None:
    """Each entry is a run's id, or `SOURCE: ID`."""
    if not known:
        return
    engine, labels = audit.engine, [source.label for source in audit.runs]
    is_finding = f"""is_recent IS NOT true AND is_young IS NOT true
        AND NOT (finding = '{STUCK.name}' AND raw_time IS NULL)"""
    engine.all("CREATE TABLE known AS SELECT unnest($entries::TEXT[])", entries=list(known))
    # Someone who dealt with one service's run must not silence another service's with it.
    engine.all(
        f"""
        CREATE TABLE shared AS SELECT id FROM findings WHERE {is_finding} AND id IN (FROM known)
        GROUP BY id HAVING count(DISTINCT coalesce(task_id, source::TEXT)) > 1"""
    )
    [audit.known] = engine.one(
        f"""
        DELETE FROM findings WHERE {is_finding} AND (
            id IN (FROM known EXCEPT FROM shared)
            OR $labels[source + 1] || ': ' || id IN (FROM known)
        )""",
        labels=labels,
    )
    left = "SELECT id, min(source) FROM findings SEMI JOIN shared USING (id) GROUP BY 1 ORDER BY 1"
    for id, source in engine.all(f"{left} LIMIT 10"):
        audit.notes.append(
            f"Not counted as known: {quote(id)}, since several sources have a finding with that "
            f"id. Name the source too, as in {quote(f'{labels[source]}: {id}', 400)}."
        )


def _leave_out_recent(audit: Audit, grace: float, period: dict[str, Any]) -> None:
    engine = audit.engine
    if grace:
        for source in audit.tasks:
            require_column(source, TASKS, "ended_at", "--grace")
        timed = "SELECT *, raw_ended_at AS raw_time, seconds(raw_ended_at) AS time FROM tasks"
        audit.recent_tasks, is_any_unreadable = engine.one(
            f"SELECT count(*) FILTER ({_ENDED_RECENTLY}), bool_or(is_unreadable(raw_time, time)) "
            f"FROM ({timed})",
            **period,
        )
        if is_any_unreadable:
            _refuse_unreadable(engine, timed, TASKS, audit.tasks, "--grace")
        unsure = "SELECT task_source AS source, raw_time FROM findings WHERE is_recent IS NULL"
        _refuse_unzoned(engine, unsure, TASKS, audit.tasks, "--grace")
    else:
        recent = "SELECT count(DISTINCT task_id) FROM findings WHERE is_recent"
        [audit.recent_tasks] = engine.one(recent)
    engine.all("DELETE FROM findings WHERE is_recent")


def _leave_out_young(audit: Audit) -> None:
    """Of the open runs whose tasks have not ended, keep those that are surely old."""
    engine, waiting = audit.engine, f"FROM findings WHERE finding = '{STUCK.name}'"
    _refuse_unreadable(engine, waiting, RUNS, audit.runs, "--stuck-after")
    _refuse_unzoned(engine, f"{waiting} AND is_young IS NULL", RUNS, audit.runs, "--stuck-after")
    # No zone puts a time a whole day into the future, so such a time says nothing of the age.
    [undated] = engine.one(f"DELETE {waiting} AND (age IS NULL OR age < -86400)")
    engine.all(f"DELETE {waiting} AND is_young")
    if lacking := [source for source in audit.runs if "created_at" not in source.columns]:
        audit.not_checked[STUCK] = f"needs a column created_at in {_labels(lacking)}"
    elif undated:
        audit.not_checked[STUCK] = f"needs a past created_at for {counted(undated, 'open run')}"


def _refuse_unreadable(
    engine: Engine, rows: str, export: Export, sources: list[Loaded], flag: str
) -> None:
    for source, count, example in engine.all(
        f"SELECT source, count(*), min(raw_time) FROM ({rows}) "
        "WHERE is_unreadable(raw_time, time) GROUP BY 1 ORDER BY 1"
    ):
        raise AuditError(
            f"{sources[source].label} has {counted(count, export.noun)} whose {export.time_column} "
            f"cannot be read, such as {quote(example)}, and {flag} needs it. Write times like "
            "2026-05-29T10:00:00Z."
        )


def _refuse_unzoned(
    engine: Engine, rows: str, export: Export, sources: list[Loaded], flag: str
) -> None:
    for source, example in engine.all(
        f"SELECT source, min(raw_time) FROM ({rows}) GROUP BY 1 ORDER BY 1"
    ):
        raise AuditError(
            f"{sources[source].label} has times with no offset in {export.time_column}, such as "
            f"{quote(example)}. For {flag}, their time zone decides a finding. Say which zone "
            "they are in, as in --timezone Asia/Shanghai or --timezone UTC."
        )


def _count(audit: Audit, timezone: str | None) -> None:
    counts = dict(audit.engine.all("SELECT finding, count(*) FROM findings GROUP BY 1"))
    # A count of 0 would say that every run was checked.
    audit.counts = {
        kind: counts.get(kind.name, 0)
        for kind in KINDS
        if kind.name in counts or kind not in audit.not_checked
    }
    unreadable, unzoned = audit.engine.one(
        """
        SELECT count_if(is_unreadable(raw_time, time)),
            count_if(time IS NOT NULL AND NOT has_offset(raw_time))
        FROM findings"""
    )
    if unreadable:
        audit.notes.append(f"No age for {counted(unreadable, 'run')} whose time cannot be read.")
    if unzoned and not timezone:
        audit.notes.append(
            f"Read {counted(unzoned, 'time')} with no offset as UTC, which affects only the ages. "
            "--timezone sets the zone."
        )


def require_column(source: Loaded, export: Export, column: str, flag: str) -> None:
    if column not in source.columns:
        raise AuditError(
            f'{flag} needs the column "{column}", which {source.label} does not have. '
            f"If it has another name, add {renames.suggestion(export, 'COLUMN', column)}."
        )


def _labels(sources: list[Loaded]) -> str:
    return ", ".join(source.label for source in sources)
