"""What the intake's rows mean: which callbacks are due, and which rows are the same run's."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, cast

from receivers.contract.lifecycle import TaskState
from receivers.contract.notice import Ending
from receivers.contract.rules import DIAGNOSTIC_FIELDS, STATES
from receivers.contract.sender_rules import is_doubtful
from receivers.sender import notifier, urls
from receivers.sender.callback import Kind, StoredCallback, address

# When an agent ends its task, the job is still running, so nobody knows `runner_status` yet.
RUNNER_STATUS_SECONDS = 5
_NEXT_BATCH_SECONDS = 0.5  # After a pause, the row with `runner_status` may be in the next batch.


class Row(NamedTuple):
    """What a host inserted. A NULL reads as empty text, except in `body`."""

    id: int
    created_at: float
    task_id: str
    state: str
    url: str
    token: str
    caller_run_id: str = ""
    run_id: str = ""
    actor: str = ""
    event_type: str = ""
    summary: str = ""
    runner_status: str = ""
    body: str | None = None


class IntakePlan:
    """The changes that some rows make to the callbacks that their tasks have already.

    `known` must have the delivered callbacks first, and the oldest first.
    """

    def __init__(self, known: Iterable[StoredCallback], now: float) -> None:
        self.added: list[StoredCallback] = []
        self.replaced: set[int] = set()  # Rows of the queue. One that changed is in `added` again.
        self._now = now
        self._by_task: dict[str, list[StoredCallback]] = defaultdict(list)
        for callback in known:
            self._by_task[callback.task_id].append(callback)

    def take(self, row: Row, locked: Collection[int | None] = ()) -> bool:
        """Apply one row. False if it must wait, because its run's callback is `locked`."""
        earlier = self._earlier(row)
        if earlier and earlier.id in locked:
            return False
        if earlier is None:
            self._add(row)
        elif earlier.kind == "business":
            self._readdress(earlier, row)
        elif earlier.kind == "notice":
            self._follow(earlier, row)
        return True  # After `done`, nothing follows: the first ending stands.

    def repair(self, row: Row) -> StoredCallback:
        """Make the run's notice due now at this row's address, whatever became of it before.

        The row has a `caller_run_id` only if that is its task's one run, so a notice that names
        no run belongs to it. So does one with its URL, as the audit may know a run by another id.
        """
        url = urls.shown(row.url, row.token)  # This is all that the history has.
        likely = [
            each
            for each in self._by_task[row.task_id]
            if each.kind == "notice"
            and ((row.caller_run_id and not each.caller_run_id) or each.url in (row.url, url))
        ]
        earlier = self._earlier(row) or next(reversed(likely), None)
        if earlier and earlier.kind == "notice" and (fields := earlier.fields):
            notice = self._readdress(earlier, row)
            notice.body = notifier.encode((notice.fields or fields) | {"state": row.state})
        else:
            if earlier:
                self._remove(earlier)
            notice = self._add(row)
        self._schedule(notice)
        return notice

    def _earlier(self, row: Row) -> StoredCallback | None:
        """The callback that this row repeats or corrects."""
        for callback in reversed(self._by_task[row.task_id]):
            if row.body is None:
                if callback.kind != "business" and _is_same_run(callback, row):
                    return callback
            elif callback.kind == "business" and _corrects(row, callback):
                return callback
        return None

    def _add(self, row: Row) -> StoredCallback:
        kind: Kind
        if row.body is not None:
            kind, body = "business", row.body
        elif row.state == "done":
            kind, body = "done", ""
        else:
            kind, body = "notice", _notice(row)
        created_at, destination = min(row.created_at, self._now), urls.destination(row.url)
        run = row.caller_run_id or None
        callback = StoredCallback(
            row.task_id, run, kind, destination, row.url, row.token, body, created_at
        )
        if kind == "done":
            callback.ended_at = self._now
        else:
            self._schedule(callback, hold=kind == "notice" and not row.runner_status.strip())
        self._keep(callback)
        return callback

    def _follow(self, notice: StoredCallback, row: Row) -> None:
        """The first ending stands. A later row can only complete it, or correct its address."""
        fields = notice.fields or {}
        if fields.get("state") not in STATES:  # That was no ending, so this row may be the first.
            if row.state in notifier.TASK_STATES:
                self._remove(notice)
                self._add(row)
            return
        # retry-manners: once a body has been tried, it stays as it is.
        is_incomplete = not notice.attempts and fields.get("runner_status") == notifier.UNKNOWN
        if is_incomplete and row.runner_status.strip():
            status = notifier.diagnostic("runner_status", row.runner_status, notice.token)
            notice.body, is_incomplete = notifier.encode(fields | {"runner_status": status}), False
            self._remove(notice)
            self._keep(notice)
            self._schedule(notice)
        is_new_address = row.state != "done" and notice.address != address(row.url, row.token)
        if is_new_address and not urls.why_unsendable(row.url, row.token):
            self._readdress(notice, row, hold=is_incomplete)

    def _readdress(
        self, earlier: StoredCallback, row: Row, *, hold: bool = False
    ) -> StoredCallback:
        body, is_delivered = earlier.body, earlier.state == "delivered"
        if earlier.kind == "notice" and (fields := earlier.fields):
            for name in DIAGNOSTIC_FIELDS:  # no-secrets: a summary may quote the corrected token.
                fields[name] = notifier.diagnostic(name, str(fields.get(name) or ""), row.token)
            body = notifier.encode(fields)
        callback = StoredCallback(
            earlier.task_id,
            earlier.caller_run_id or row.caller_run_id or None,
            earlier.kind,
            urls.destination(row.url),
            row.url,
            row.token,
            body,
            created_at=self._now if is_delivered else earlier.created_at,
            attempts=0 if is_delivered else earlier.attempts,
        )
        self._remove(earlier)
        self._keep(callback)
        self._schedule(callback, hold=hold)
        return callback

    def _schedule(self, callback: StoredCallback, *, hold: bool = False) -> None:
        callback.due_at, callback.last_outcome = self._now, None
        if why := callback.what_is_wrong() or urls.why_unsendable(callback.url, callback.token):
            callback.due_at, callback.last_outcome = None, f"not sent: {why}"
        elif hold:
            held_until = callback.created_at + RUNNER_STATUS_SECONDS
            callback.due_at = max(held_until, self._now + _NEXT_BATCH_SECONDS)

    def _keep(self, callback: StoredCallback) -> None:
        self.added.append(callback)
        self._by_task[callback.task_id].append(callback)

    def _remove(self, callback: StoredCallback) -> None:
        self._by_task[callback.task_id].remove(callback)
        if callback.id is not None:  # It is in the queue.
            self.replaced.add(callback.id)
            callback.id = None
        elif callback in self.added:  # Otherwise it is in the history, which never changes.
            self.added.remove(callback)


def _is_same_run(callback: StoredCallback, row: Row) -> bool:
    """Without the caller's id, another URL or token may be another run's, which must be told."""
    if callback.caller_run_id and row.caller_run_id:
        return callback.caller_run_id == row.caller_run_id
    return callback.address == address(row.url, row.token)


def _corrects(row: Row, callback: StoredCallback) -> bool:
    """Whether the row is this business callback again, with a better URL or token.

    An update and a result may have equal bodies. So another path on the same host replaces a
    callback only if that is dead, or was refused with a reply such as 404.
    """
    is_misdirected = (
        callback.destination != urls.destination(row.url)
        or callback.state == "dead"
        or is_doubtful(callback.last_status or 0)
    )
    return (
        callback.body == row.body
        and callback.caller_run_id == row.caller_run_id
        and (callback.url, callback.token) != (row.url, row.token)
        and (callback.url == row.url or is_misdirected)
        and not urls.why_unsendable(row.url, row.token)
    )


def _notice(row: Row) -> str:
    ending = Ending(
        task_id=row.task_id,
        state=cast(TaskState, row.state or None),  # An unknown state makes the notice dead.
        run_id=row.run_id or None,
        actor=row.actor,
        event_type=row.event_type,
        summary=row.summary,
        runner_status=row.runner_status,
    )
    return notifier.encode(notifier.notice(ending, row.caller_run_id or None, row.token))
