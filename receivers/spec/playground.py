"""Put a sequence of callbacks to the real rules, on a run that is never stored."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from receivers.core import reception, validators
from receivers.core.records import Attempt, RunRecord
from receivers.protocol import samples
from receivers.protocol.api import Event
from receivers.protocol.contract import MAX_BODY, REASON_KIND, Role
from receivers.protocol.profile import Profile
from receivers.support import tokens

MAX_STEPS = 12

_TOKEN, _SERVICE_TOKEN = "the-run's-token", "the-service-token"


class Choice(NamedTuple):
    label: str
    role: Role
    wrong: bool = False
    changes: dict[str, Any] | None = None
    token: str = _TOKEN


CHOICES = {
    "update": Choice("update", "update"),
    "result": Choice("result", "result"),
    "failed": Choice("failed", "failed"),
    "platform": Choice("platform_terminal", "notice"),
    "cancelled": Choice("platform_terminal, cancelled", "notice", False, {"state": "cancelled"}),
    "token": Choice("the service token", "notice", True, token=_SERVICE_TOKEN),
    "state": Choice("state “canceled”", "notice", True, {"state": "canceled"}),
    "reason": Choice(
        "reason “agent_failed”", "notice", True, {"terminal_reason_kind": "agent_failed"}
    ),
    "job": Choice("the job id", "notice", True, {"task_id": "job_7"}),
}


def play(profile: Profile, choices: Sequence[Choice]) -> tuple[RunRecord, list[Event]]:
    decoys = {"job_id": "job_7", "service_token": tokens.digest(_SERVICE_TOKEN)}
    run = RunRecord("gwr_1", profile.name, "task_63e5", tokens.digest(_TOKEN), decoys=decoys)
    events = []
    for choice in choices:
        known = profile.callback_for(choice.role)
        callback = known or choice.role
        fields = samples.body(profile, known, run.task_id, run.id) if known else {}
        requires = profile.callbacks[known].requires if known else ()
        body = json.dumps(fields | (choice.changes or {})).encode()
        attempt = Attempt(
            profile=profile.name,
            run_id=run.id,
            callback=callback,
            token=choice.token,
            body=body,
            payload=validators.read_payload(body, None, MAX_BODY, choice.token, requires),
            user_agent="playground",
            content_type="application/json",
        )
        if event := reception.decide(profile, run, attempt, [REASON_KIND]).event:
            events.append(event)
    return run, events
