"""The reference sender's adapter. It acts out a story, and leaves every decision to the library.

It is started once for each case of a check, so it imports aiohttp and SQLAlchemy only on need.
"""

from collections.abc import Callable, Mapping
from functools import partial

import msgspec

from receivers.contract import jsontext
from receivers.contract.lifecycle import RUNNER_STATUSES, TaskState
from receivers.contract.notice import Ending
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.contract.story import Caller, Script
from receivers.sender.notifier import is_due, notice
from receivers.sender.retries import Policy, Undelivered
from receivers.support.text import printable, quote

# The rules are those of production. The waits are short, because someone awaits the verdict.
POLICY = Policy(timeout=3, first_wait=0.1, longest_wait=1, retry_for=120, poll=2)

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

Log = Callable[[str], None]


class BadScript(Exception):
    pass


class UnknownStory(Exception):
    """The story comes from a newer check, and the adapter must skip it."""


def read(data: bytes) -> Script:
    try:
        script = msgspec.convert(jsontext.parse(data), Script)
    except jsontext.MalformedJson as error:
        raise BadScript(f"Standard input holds no story. It {error}.") from None
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = printable(str(error))
        if cause.startswith("Invalid enum value"):
            raise UnknownStory(f"This adapter does not know the story: {cause}") from None
        raise BadScript(f"Standard input holds no story: {cause}") from None
    posted = [step.callback for step in script.story if step.callback is not None]
    for name in (PLATFORM_TERMINAL, *posted):
        if name not in script.caller.callbacks:
            raise BadScript(f"caller.callbacks has no URL for {quote(name)}.")
    return script


def play(script: Script, finish: Callable[[Script, Log], None], log: Log) -> None:
    """Post the agent's callbacks, then end the task with one of the three functions below."""
    for step in script.story:
        if step.callback is not None:
            _post(script.caller, step.callback, step.body or {}, log)
    finish(script, log)


def through_outbox(script: Script, log: Log) -> None:
    endings = [(ending(script), script.caller), *_siblings(script)]
    if any(is_due(task_end.state) for task_end, _ in endings):  # Otherwise nothing is sent.
        from receivers.sender import scratch_host

        scratch_host.end_tasks(endings, POLICY, script.story[-1].when, log)


def directly(script: Script, log: Log) -> None:
    """Send the same requests with no database, for the examples in the spec."""
    task_end, caller = ending(script), script.caller
    if is_due(task_end.state):
        _post(caller, PLATFORM_TERMINAL, notice(task_end, caller.caller_run_id, caller.token), log)


def as_legacy(script: Script, log: Log) -> None:
    from receivers.sender import legacy

    if script.story[-1].when != "before-send":  # Its notice lives only in memory.
        _try(partial(legacy.notify, ending(script), script.caller), log)


def ending(script: Script) -> Ending:
    """A retried job and a failed sub-task do not end the task, so they play no part here."""
    first = next(step for step in script.story if step.event in _TASK_STATES)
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


def _post(caller: Caller, callback: str, body: Mapping[str, object], log: Log) -> None:
    from receivers.sender.delivery import deliver

    url, seconds = caller.callbacks[callback], POLICY.retry_for
    _try(partial(deliver, url, caller.token, body, seconds=seconds, policy=POLICY), log)


def _try(send: Callable[[], object], log: Log) -> None:
    try:
        send()
    except Undelivered as failure:
        log(f"Not delivered: {failure}")
