"""The audit: load both exports, join them, and count what was and was not checked."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from receivers.audit import renames, tables
from receivers.audit.engine import Engine, started
from receivers.audit.exports import RUNS, TASKS, UNFINISHED_STATES, AuditError
from receivers.audit.findings import KINDS, NOTICE_FOR_DONE_TASK, Kind
from receivers.audit.renames import Names
from receivers.audit.result import Audit
from receivers.audit.standin import StandIn
from receivers.audit.tables import Loaded
from receivers.contract.profile import Profile
from receivers.support.text import counted, printable, quote

# An end slightly in the future comes from a clock that runs ahead, and counts as recent. An end far
# in the future, such as 9999-12-31, is a wrong time, and must not hide a finding for ever.
_IS_RECENT = f"coalesce(abs($now - ended_at) < $grace AND state NOT IN {UNFINISHED_STATES}, false)"


@contextmanager
def audited(
    tasks_file: Path,
    runs_from: Path | StandIn,
    *,
    maps: Sequence[str] = (),
    profiles: Mapping[str, Profile] = {},
    profile: str | None = None,
    grace: float = 0,
    progress: Callable[[str], None] = lambda _: None,
) -> Iterator[Audit]:
    """Compare the two sides, or raise AuditError. `grace` is in seconds."""
    now = time.time()
    given = renames.parse(maps)
    statuses = renames.status_names(profiles, profile) if isinstance(runs_from, Path) else {}
    with started() as engine:
        progress("Reading the tasks")
        tasks = tables.load(engine, tasks_file, printable(str(tasks_file)), Names.of(TASKS, given))
        recent = _count_recent(engine, tasks, now, grace) if grace else 0

        progress("Reading the runs")
        if isinstance(runs_from, StandIn):
            runs_from.export(file := engine.folder / "stand-in.csv", profile)
            runs = tables.load(engine, file, printable(runs_from.url), Names.of(RUNS))
        else:
            names = Names.of(RUNS, given, statuses)
            runs = tables.load(engine, runs_from, printable(str(runs_from)), names)
        renames.check_used(given, {TASKS: tasks.header, RUNS: runs.header})

        progress(f"Comparing {counted(tasks.rows, 'task')} with {counted(runs.rows, 'run')}")
        matched = _pair(engine, tasks, runs)
        kinds = [kind for kind in KINDS if kind != NOTICE_FOR_DONE_TASK]
        if isinstance(runs_from, StandIn):
            _read_journals(engine, runs_from, progress)
            kinds.append(NOTICE_FOR_DONE_TASK)
        counts = _find(engine, kinds, now, grace)
        [unreadable_times] = engine.one(
            "SELECT count(DISTINCT task_id) FROM findings "
            "WHERE is_unreadable(raw_ended_at, ended_at)"
        )
        yield Audit(engine, tasks, runs, counts, matched, recent, unreadable_times)


def _count_recent(engine: Engine, tasks: Loaded, now: float, grace: float) -> int:
    """Count the tasks in the grace period. Times decide the verdict, so each must be readable."""
    if "ended_at" not in tasks.columns:
        raise AuditError(
            f'--grace needs the column "ended_at", which {tasks.label} does not have. '
            f"If it has another name, add {renames.suggestion(TASKS, 'COLUMN', 'ended_at')}."
        )
    recent, unreadable, example = engine.one(
        f"""
        SELECT count_if({_IS_RECENT}), count(unreadable), min(unreadable) FROM (
            SELECT *,
                CASE WHEN is_unreadable(raw_ended_at, ended_at) THEN raw_ended_at END AS unreadable
            FROM (SELECT state, raw_ended_at, seconds(raw_ended_at) AS ended_at FROM tasks)
        )""",
        now=now,
        grace=grace,
    )
    if unreadable:
        raise AuditError(
            f"{tasks.label} has {counted(unreadable, 'task')} whose ended_at cannot be read, such "
            f"as {quote(example)}, and --grace needs it. Write times like 2026-05-29T10:00:00Z."
        )
    return int(recent)


def _pair(engine: Engine, tasks: Loaded, runs: Loaded) -> int:
    """Give each run its task, and count those that have one."""
    # Joining on text is the slow step, so it is done once and keeps only row numbers.
    engine.all(
        """
        CREATE TABLE pairs AS
        SELECT runs.rowid AS run_row, tasks.rowid AS task_row, state, status
        FROM runs LEFT JOIN tasks USING (task_id)"""
    )
    [matched] = engine.one("SELECT count(task_row) FROM pairs")
    if not matched:
        ours, theirs = engine.one("SELECT min(task_id), (SELECT min(task_id) FROM runs) FROM tasks")
        raise AuditError(
            f"No task id matches between {tasks.label} (such as {quote(ours)}) and {runs.label} "
            f"(such as {quote(theirs)}). Check that both come from the same environment and "
            "period, and that task_id is the same id in both, with the same letter case."
        )
    return int(matched)


def _read_journals(engine: Engine, stand_in: StandIn, progress: Callable[[str], None]) -> None:
    done = engine.all(
        "SELECT run_row, id FROM pairs JOIN runs ON runs.rowid = run_row WHERE state = 'done'"
    )
    noticed = []
    for number, (row, run_id) in enumerate(done, 1):
        progress(f"Reading journal {number:,} of {len(done):,}")
        if stand_in.has_notice(run_id):
            noticed.append(row)
    engine.all("CREATE TABLE noticed AS SELECT unnest($rows::BIGINT[])", rows=noticed)


def _find(engine: Engine, kinds: list[Kind], now: float, grace: float) -> dict[Kind, int]:
    """Create the table `findings`, and count its rows of each kind."""
    found = " UNION ALL ".join(
        f"SELECT '{kind.name}' AS finding, run_row, task_row FROM pairs WHERE {kind.condition}"
        for kind in kinds
    )
    engine.all(f"CREATE TABLE found AS {found}")
    engine.all(
        f"""
        CREATE TABLE findings AS
        SELECT *, $now - ended_at AS age FROM (
            SELECT finding, id, runs.task_id, state, status, summary,
                raw_ended_at, seconds(raw_ended_at) AS ended_at
            FROM found JOIN runs ON runs.rowid = run_row LEFT JOIN tasks ON tasks.rowid = task_row
        )
        WHERE NOT {_IS_RECENT}""",
        now=now,
        grace=grace,
    )
    counts = dict(engine.all("SELECT finding, count(*) FROM findings GROUP BY 1"))
    return {kind: counts.get(kind.name, 0) for kind in kinds}
