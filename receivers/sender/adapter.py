"""Play a story as Tobatsu would live it, and hand its ending to a notifier."""

from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from receivers.protocol import jsontext
from receivers.protocol.contract import PLATFORM_TERMINAL, Rejection
from receivers.protocol.story import RUNNER_STATUSES, Script
from receivers.sender import legacy, notifier
from receivers.sender.delivery import Undelivered, deliver
from receivers.sender.notifier import Ending, TaskState
from receivers.support.text import printable

# The receivers of a check are next door, and someone is waiting for the verdict.
BACKOFF_SECONDS = 0.04

_TASK_STATES: dict[str, TaskState] = {
    "transition.complete": "done",
    "transition.fail": "failed",
    "transition.cancel": "cancelled",
    # With no transition, the job's end decides (assumed). Exit 0 alone is not success.
    "job.succeeded": "failed",
    "job.failed": "failed",
    "job.cancelled": "cancelled",
}


class BadScript(Exception):
    pass


def read(data: bytes) -> Script:
    try:
        script = msgspec.convert(jsontext.parse(data), Script)
    except Rejection as error:
        raise BadScript(f"Standard input holds no story. {error.detail}") from None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadScript(f"Standard input holds no story: {printable(str(error))}") from None
    posted = [event.callback for event in script.story if event.event == "agent.callback"]
    for name in (PLATFORM_TERMINAL, *posted):
        if name not in script.caller.callbacks:
            raise BadScript(f"caller.callbacks has no URL for {printable(str(name))}.")
    if not script.story or script.story[-1].event not in RUNNER_STATUSES:
        raise BadScript(f"The story must end with one of {', '.join(RUNNER_STATUSES)}.")
    return script


def ending(script: Script) -> Ending:
    decisive = next(event for event in script.story if event.event in _TASK_STATES)  # first stands
    return Ending(
        task_id=script.task.task_id,
        run_id=script.task.run_id,
        state=_TASK_STATES[decisive.event],
        actor=decisive.actor or "platform",
        event_type=decisive.event,
        summary=decisive.summary,
        runner_status=RUNNER_STATUSES[script.story[-1].event],
    )


def play(script: Script, *, as_legacy: bool = False) -> list[str]:
    """Send what the story calls for, and return why anything was not delivered."""
    failures = []
    for send in _sends(script, as_legacy):
        try:
            send()
        except Undelivered as error:
            failures.append(str(error))
    return failures


def _sends(script: Script, as_legacy: bool) -> Iterator[Callable[[], object]]:
    caller = script.caller
    for event in script.story:
        if event.event == "agent.callback" and event.callback:
            url = caller.callbacks[event.callback]
            yield partial(deliver, url, caller.token, event.body or {}, BACKOFF_SECONDS)
    if as_legacy:
        yield partial(legacy.notify, ending(script), caller)
    else:
        yield partial(notifier.notify, ending(script), caller, BACKOFF_SECONDS)
