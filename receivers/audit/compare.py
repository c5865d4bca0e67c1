"""The audit: load both sides, join them, and count what was and was not checked."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from receivers.audit import exclusions, renames, second_look, tables
from receivers.audit.engine import Engine, started
from receivers.audit.exclusions import ENDED_RECENTLY, Period
from receivers.audit.exports import ENDED_STATES, NOT_DUE_STATES, RUNS, TASKS, AuditError, labels
from receivers.audit.findings import (
    IS_TIMED_BY_RUN,
    KINDS,
    NOTICE_FOR_DONE_TASK,
    STUCK,
    UNKNOWN_TASK,
)
from receivers.audit.renames import Names
from receivers.audit.result import Audit
from receivers.audit.standin import StandIn
from receivers.audit.tables import Source
from receivers.contract.profile import Profile
from receivers.support.text import counted, quote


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
    given = renames.parse(maps)
    stand_in = runs_from[0] if isinstance(runs_from[0], StandIn) else None
    if stand_in:
        run_names = Names.of(RUNS)
    else:
        run_names = Names.of(RUNS, given, renames.status_names(profiles, profile))

    def look(engine: Engine) -> Audit:
        now = time.time()
        # A task exists before its run has its id. So in this order, no run lacks its task.
        runs = tables.load(engine, runs_from, run_names)
        tasks = tables.load(engine, tasks_from, Names.of(TASKS, given))
        renames.check_used(given, {TASKS: tasks, RUNS: runs})
        # Even with no grace, a task that ended after we read its run is too recent to judge.
        recent = Period(start=now - grace, stop=time.time() + grace, is_zone_given=bool(timezone))

        progress("Comparing the tasks with the runs")
        audit = Audit(engine, tasks, runs)
        _pair(audit, stand_in)
        _read_journals(audit, stand_in)
        _find(audit, now, stuck_after, recent)
        exclusions.leave_out_known(audit, known)
        exclusions.leave_out_recent(audit, grace, recent)
        exclusions.leave_out_not_yet_stuck(audit)
        return audit

    with started(timezone, progress) as engine:
        audit = look(engine)
        is_live = any(source.is_live for source in (*tasks_from, *runs_from))
        if is_live and second_look.is_needed(audit):
            waited = second_look.prepare(audit)
            audit = look(engine)
            second_look.keep_lasting(audit, waited)
        exclusions.require_zone(audit, grace)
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
                f"No task id matches between {labels(audit.tasks)} (such as {quote(ours)}) and "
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


def _find(audit: Audit, now: float, stuck_after: float, recent: Period) -> None:
    """Create the table `findings`. The steps after this one delete the rows that do not count."""

    def is_old(column: str) -> str:
        bounds = "'-inf'::DOUBLE, $old_before"
        return f"(is_between(raw_{column}, {column}, $is_zone_given, {bounds}) IS true)"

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
                raw_ended_at, raw_created_at,
                -- This macro takes long to plan, so it is written only once.
                [seconds(raw) FOR raw IN [raw_ended_at, raw_created_at]] AS times
            FROM found JOIN runs ON runs.rowid = run_row LEFT JOIN tasks ON tasks.rowid = task_row
        )
        SELECT *, times[1] AS ended_at, times[2] AS created_at,
            if({IS_TIMED_BY_RUN}, raw_created_at, raw_ended_at) AS raw_time,
            if({IS_TIMED_BY_RUN}, created_at, ended_at) AS time,
            $now - time AS age,
            {ENDED_RECENTLY} AS is_recent_task,
            is_between(raw_created_at, created_at, $is_zone_given, $start, $stop) AS is_recent_run,
            finding = '{STUCK.name}' AND is_between(
                raw_created_at, created_at, $is_zone_given, $stuck_before, 'inf'::DOUBLE
            ) AS is_not_yet_stuck,
            -- No row says when a run was closed, so closed_early is never known to be old.
            CASE
                WHEN {IS_TIMED_BY_RUN} THEN {is_old("created_at")}
                WHEN state IN {ENDED_STATES}
                    THEN {is_old("ended_at")} AND (created_at IS NULL OR {is_old("created_at")})
                ELSE false
            END AS is_old
        FROM joined""",
        now=now,
        stuck_before=now - stuck_after,
        old_before=now - audit.lag - second_look.OLD,
        **recent._asdict(),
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
            f"Read {counted(unzoned, 'time')} with no offset as UTC, so the ages may be wrong. "
            "--timezone sets the zone."
        )
