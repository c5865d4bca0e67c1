"""The reference sender's adapter. It acts out a story, and leaves every decision to the sender."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from receivers.contract import jsontext
from receivers.contract.lifecycle import RUNNER_STATUSES, TaskState, ends_task
from receivers.contract.notice import Ending
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.contract.story import Caller, CrashPoint, Script
from receivers.sender import courier, legacy
from receivers.sender.delivery import Policy, Undelivered, deliver
from receivers.sender.notifier import is_due, notice
from receivers.sender.outbox import Outbox, Pending
from receivers.support.text import printable, quote

# These waits are short because someone is waiting for the verdict. In production, wait for
# seconds at first and keep trying for hours.
POLICY = Policy(attempts=6, backoff=0.04, timeout=2)

_TASK_STATES: dict[str, TaskState] = {
    "transition.complete": "done",
    "transition.fail": "failed",
    "transition.cancel": "cancelled",
    # With no transition, the job's end decides (assumed). Exit 0 alone is not success.
    "job.succeeded": "failed",
    "job.failed": "failed",
    "job.cancelled": "cancelled",
    "job.lost": "failed",
}
_ATTEMPTS_BEFORE = {"before-send": 0, "between-attempts": 1}

Log = Callable[[str], None]


class BadScript(Exception):
    pass


def read(data: bytes) -> Script:
    try:
        script = msgspec.convert(jsontext.parse(data), Script)
    except jsontext.MalformedJson as error:
        raise BadScript(f"Standard input holds no story. It {error}.") from None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadScript(f"Standard input holds no story: {printable(str(error))}") from None
    posted = [step.callback for step in script.story if step.callback is not None]
    for name in (PLATFORM_TERMINAL, *posted):
        if name not in script.caller.callbacks:
            raise BadScript(f"caller.callbacks has no URL for {quote(name)}.")
    return script


def play(script: Script, finish: Callable[[Script, Log], None], log: Log) -> None:
    """Post the agent's callbacks, then end the task with one of the three functions below."""
    caller = script.caller
    for step in script.story:
        if step.callback is not None:
            url = caller.callbacks[step.callback]
            _try(partial(deliver, url, caller.token, step.body or {}, POLICY), log)
    finish(script, log)


def through_outbox(script: Script, log: Log) -> None:
    with TemporaryDirectory(prefix="reference-sender-") as folder:
        outbox = Outbox(Path(folder, "outbox.db"))
        for task_end, caller in [(ending(script), script.caller), *_siblings(script)]:
            outbox.end_task(task_end, caller)
        if crash := script.story[-1].when:
            _run_courier(outbox, log, crash)
        if outbox.earliest():
            _run_courier(outbox, log)


def directly(script: Script, log: Log) -> None:
    """Send the same requests with no child process, since a threaded server must not fork."""
    task_end, caller = ending(script), script.caller
    if is_due(task_end):
        url = caller.callbacks[PLATFORM_TERMINAL]
        _try(partial(deliver, url, caller.token, notice(task_end, caller), POLICY), log)


def as_legacy(script: Script, log: Log) -> None:
    if script.story[-1].when != "before-send":  # Its notice lives only in memory.
        _try(partial(legacy.notify, ending(script), script.caller), log)


def ending(script: Script) -> Ending:
    """A retried job and a failed sub-task do not end the task, so they play no part here."""
    first = next(step for step in script.story if ends_task(step.event))
    runner_statuses = RUNNER_STATUSES | {"job.lost": "lost"}
    said = (runner_statuses[step.event] for step in script.story if step.event in runner_statuses)
    return Ending(
        task_id=script.task.task_id,
        run_id=script.task.run_id,
        state=_TASK_STATES[first.event],
        actor=first.actor or "platform",
        event_type=first.event,
        summary=first.summary,
        runner_status=next(said, "not_started"),
    )


def _siblings(script: Script) -> list[tuple[Ending, Caller]]:
    """Each sibling succeeds after the story's own task has ended."""
    done = partial(Ending, state="done", actor="agent", event_type="transition.complete")
    return [
        (done(task_id=task.task_id, run_id=task.run_id, runner_status="success"), step.caller)
        for step in script.story
        if (task := step.task) and step.caller
    ]


def _run_courier(outbox: Outbox, log: Log, crash: CrashPoint | None = None) -> None:
    """Deliver in a child process, which is killed without warning at the point `crash`."""

    def die_on_cue(pending: Pending) -> None:
        if crash and pending.attempts == _ATTEMPTS_BEFORE[crash]:
            os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(
        target=courier.drain, args=(outbox, POLICY, log, die_on_cue), daemon=True
    )
    child.start()
    child.join()
    if crash and child.exitcode == -signal.SIGKILL:
        log(f"The courier was killed ({crash}).")
    elif child.exitcode:
        raise ChildProcessError(f"The courier ended with code {child.exitcode}.")


def _try(send: Callable[[], object], log: Log) -> None:
    try:
        send()
    except Undelivered as failure:
        log(f"Not delivered: {failure}")
