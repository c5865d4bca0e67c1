"""Delete the findings that do not count: the known, the recent, and the runs not yet stuck."""

from collections.abc import Collection
from typing import NamedTuple

from receivers.audit.engine import Engine
from receivers.audit.exports import ENDED_STATES, RUNS, TASKS, AuditError, Export, Loaded, labels
from receivers.audit.findings import STUCK
from receivers.audit.result import Audit
from receivers.audit.tables import require_column
from receivers.support.text import counted, quote


class Period(NamedTuple):
    """The times that count as recent, in Unix time. The fields are parameters of the SQL.

    A time slightly in the future comes from a clock that runs ahead, and counts as recent. A time
    far in the future, such as 9999-12-31, is wrong, and must not hide a finding for ever.
    """

    start: float
    stop: float
    is_zone_given: bool


# This is NULL if the answer depends on a time zone that we were not told.
ENDED_RECENTLY = f"""
    state IN {ENDED_STATES} IS true
    AND is_between(raw_ended_at, ended_at, $is_zone_given, $start, $stop)"""


def leave_out_known(audit: Audit, known: Collection[str]) -> None:
    """Each entry is a run's id, or `SOURCE: ID`."""
    if not known:
        return
    engine, sources = audit.engine, [source.label for source in audit.runs]
    is_finding = f"""(is_recent_task OR is_recent_run OR is_not_yet_stuck) IS NOT true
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
        labels=sources,
    )
    left = "SELECT id, min(source) FROM findings SEMI JOIN shared USING (id) GROUP BY 1 ORDER BY 1"
    for id, source in engine.all(f"{left} LIMIT 10"):
        audit.notes.append(
            f"Not counted as known: {quote(id)}, since several sources have a finding with that "
            f"id. Name the source too, as in {quote(f'{sources[source]}: {id}', 400)}."
        )


def leave_out_recent(audit: Audit, grace: float, recent: Period) -> None:
    """Leave out the tasks that ended, and the runs that were opened, in the recent period."""
    engine = audit.engine
    if grace:
        for source in audit.tasks:
            require_column(source, TASKS, "ended_at", "--grace")
        timed = "SELECT *, seconds(raw_ended_at) AS ended_at FROM tasks"
        audit.recent_tasks, is_any_unreadable = engine.one(
            f"""
            SELECT count(*) FILTER ({ENDED_RECENTLY}),
                bool_or(is_unreadable(raw_ended_at, ended_at))
            FROM ({timed})""",
            **recent._asdict(),
        )
        if is_any_unreadable:
            _refuse_unreadable(engine, timed, TASKS, audit.tasks, "--grace")
    else:
        count = "SELECT count(DISTINCT task_id) FROM findings WHERE is_recent_task"
        [audit.recent_tasks] = engine.one(count)
    engine.all("DELETE FROM findings WHERE is_recent_task")
    [audit.recent_runs] = engine.one(
        "SELECT count(DISTINCT (source, id)) FROM findings "
        "WHERE is_recent_run AND is_not_yet_stuck IS false"
    )
    engine.all("DELETE FROM findings WHERE is_recent_run")


def leave_out_not_yet_stuck(audit: Audit) -> None:
    """Of the open runs whose tasks have not ended, keep those that are older than --stuck-after."""
    engine, waiting = audit.engine, f"FROM findings WHERE finding = '{STUCK.name}'"
    _refuse_unreadable(engine, waiting, RUNS, audit.runs, "--stuck-after")
    # No zone puts a time a whole day into the future, so such a time says nothing of the age.
    [undated] = engine.one(f"DELETE {waiting} AND (age IS NULL OR age < -86400)")
    engine.all(f"DELETE {waiting} AND is_not_yet_stuck")
    if lacking := [source for source in audit.runs if "created_at" not in source.columns]:
        audit.not_checked[STUCK] = f"needs a column created_at in {labels(lacking)}"
    elif undated:
        audit.not_checked[STUCK] = f"needs a past created_at for {counted(undated, 'open run')}"


def require_zone(audit: Audit, grace: float) -> None:
    """Stop if a finding that is left would not count in some other time zone."""
    engine = audit.engine
    unsure = "FROM findings WHERE is_not_yet_stuck IS NULL"
    _refuse_unzoned(engine, unsure, RUNS, audit.runs, "--stuck-after")
    if grace:
        unsure = "SELECT task_source AS source, raw_ended_at FROM findings"
        _refuse_unzoned(
            engine, f"{unsure} WHERE is_recent_task IS NULL", TASKS, audit.tasks, "--grace"
        )
        # A run is nearly always older than its task's end, so that end settles the others.
        unsure = (
            f"FROM findings WHERE is_recent_run IS NULL AND state IN {ENDED_STATES} IS NOT true"
        )
        _refuse_unzoned(engine, unsure, RUNS, audit.runs, "--grace")


def _refuse_unreadable(
    engine: Engine, rows: str, export: Export, sources: list[Loaded], flag: str
) -> None:
    column = export.time_column
    for source, count, example in engine.all(
        f"SELECT source, count(*), min(raw_{column}) FROM ({rows}) "
        f"WHERE is_unreadable(raw_{column}, {column}) GROUP BY 1 ORDER BY 1"
    ):
        raise AuditError(
            f"{sources[source].label} has {counted(count, export.noun)} whose {column} "
            f"cannot be read, such as {quote(example)}, and {flag} needs it. Write times like "
            "2026-05-29T10:00:00Z."
        )


def _refuse_unzoned(
    engine: Engine, rows: str, export: Export, sources: list[Loaded], flag: str
) -> None:
    for source, example in engine.all(
        f"SELECT source, min(raw_{export.time_column}) FROM ({rows}) GROUP BY 1 ORDER BY 1"
    ):
        raise AuditError(
            f"{sources[source].label} has times with no offset in {export.time_column}, such as "
            f"{quote(example)}. For {flag}, their time zone decides a finding. Say which zone "
            "they are in, as in --timezone Asia/Shanghai or --timezone UTC."
        )
