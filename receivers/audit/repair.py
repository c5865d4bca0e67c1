"""Have an outbox send the notice of each run that was left open, whatever it has tried before."""

from typing import TYPE_CHECKING

from receivers.audit.exports import SECRET_COLUMNS, TASKS
from receivers.audit.findings import LEFT_OPEN
from receivers.audit.result import Audit, without_secrets
from receivers.audit.tables import require_column
from receivers.contract.notice import Ending

if TYPE_CHECKING:
    from receivers.sender.store import OutboxStore

# What became of a run's notice, by the word that `--json` prints.
OUTCOMES = {
    "queued": "queued now. `receivers outbox work` delivers it",
    "dead": "cannot be sent with that URL and token. `receivers outbox list` says why",
    "no_url": "not queued, because the task has no callback_url",
    "no_token": "not queued, because the task has no callback_token",
}


def enqueue(audit: Audit, outbox: "OutboxStore") -> None:
    """Each notice has a transaction of its own, so an audit that stops can simply be run again."""
    for column in SECRET_COLUMNS:
        if not any(column in source.columns for source in audit.tasks):
            require_column(audit.tasks[0], TASKS, column, "--enqueue")
    # A task has one URL. If it has several runs, we cannot tell which of them the URL names.
    rows = audit.engine.stream(
        """
        SELECT task_id, state, summary, callback_url, callback_token,
            if(min(runs.id) = max(runs.id), min(runs.id), NULL)
        FROM findings JOIN runs USING (task_id) WHERE finding = $kind
        GROUP BY task_id, state, summary, callback_url, callback_token, time ORDER BY time, task_id
        """,
        kind=LEFT_OPEN.name,
    )
    repairs: dict[str, str] = {}
    for task_id, state, summary, url, token, run_id in rows:
        audit.engine.progress(f"Queueing notice {len(repairs) + 1:,}")
        if url and token:
            summary = summary and without_secrets(summary, url, token)
            ending = Ending(task_id=task_id, state=state, summary=summary)
            repairs[task_id] = outbox.repair(ending, url=url, token=token, caller_run_id=run_id)
        else:
            repairs[task_id] = "no_token" if url else "no_url"
    audit.repairs = repairs
