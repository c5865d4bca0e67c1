"""What an audit found and left out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from receivers.audit.engine import Engine
from receivers.audit.exports import Loaded
from receivers.audit.findings import IS_TIMED_BY_RUN, LEFT_OPEN, Kind, Mismatch
from receivers.support import tokens


@dataclass
class Audit:
    """The findings stay in DuckDB, as there may be millions."""

    engine: Engine
    tasks: list[Loaded]
    runs: list[Loaded]
    counts: dict[Kind, int] = field(default_factory=dict)
    not_checked: dict[Kind, str] = field(default_factory=dict)  # for some or all runs, and why
    matched_runs: int = 0
    closed_runs_without_task: int = 0
    recent_tasks: int = 0
    recent_runs: int = 0
    transient: int = 0  # findings that only one of two readings had
    known: int = 0
    notes: list[str] = field(default_factory=list)
    repairs: dict[str, str] | None = None  # what --enqueue did for each task

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def lag(self) -> float:
        """How many seconds the slowest standby among the sources was behind its primary."""
        return max(source.standby_lag or 0 for source in (*self.tasks, *self.runs))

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
                CASE WHEN NOT {IS_TIMED_BY_RUN}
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
