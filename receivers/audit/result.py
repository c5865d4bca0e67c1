"""What an audit found, and what it left out."""

from collections.abc import Iterator
from dataclasses import dataclass

from receivers.audit.engine import Engine
from receivers.audit.findings import UNKNOWN_TASK, Kind, Mismatch
from receivers.audit.tables import Loaded
from receivers.support import tokens


@dataclass
class Audit:
    """The findings stay in the database, since there may be millions."""

    engine: Engine
    tasks: Loaded
    runs: Loaded
    counts: dict[Kind, int]  # a kind that was not checked is absent
    matched_runs: int
    recent_tasks: int
    unreadable_times: int

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def closed_runs_without_task(self) -> int:
        return self.runs.rows - self.matched_runs - self.counts[UNKNOWN_TASK]

    def findings(self, kind: Kind, limit: int | None = None) -> Iterator[Mismatch]:
        """The findings of one kind, oldest first."""
        rows = self.engine.stream(
            """
            SELECT id, task_id, state, status,
                strftime(to_timestamp(floor(ended_at)), '%Y-%m-%dT%H:%M:%SZ'), age::BIGINT, summary
            FROM findings WHERE finding = $kind ORDER BY ended_at, id LIMIT $limit""",
            kind=kind.name,
            limit=limit,
        )
        for *fields, summary in rows:
            # A summary is often a stack trace, which may quote a request and its token.
            yield Mismatch._make([kind.name, *fields, summary and tokens.redact(summary)])
