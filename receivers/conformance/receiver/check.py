"""Play a scenario against any receiver, asking only what is agreed: status codes and outcomes."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from importlib.resources.abc import Traversable
from typing import Annotated, Any, Literal
from urllib.parse import urljoin

import urllib3
from msgspec import Meta, Struct

from receivers.client import Client, ClientError, run_path
from receivers.conformance.files import read_scenarios
from receivers.conformance.results import Finding, Result
from receivers.protocol import jsontext, samples
from receivers.protocol.contract import Clause
from receivers.protocol.profile import Profile
from receivers.support import tokens, transport
from receivers.support.text import either, printable, quote

_ANSWER_200 = Clause("accepted-200", "assumed", "An accepted callback gets 200, not another 2xx.")
_CLOSED_TOO = Clause("closed-runs-too", "assumed", "A closed run refuses what an open one would.")
_TOKENS = {
    "none": "no token",
    "service": "a service token",
    "other-run": "another run's token",
}
_TASK_IDS = {
    "parent": "a parent task's id",
    "job": "a job id",
    "other-case": "the task id in another letter case",
}


class CallbackStep(Struct, forbid_unknown_fields=True):
    """One callback, correct but for what it says, and what must follow from it."""

    callback: str
    rule: str
    http_status: int
    run: Literal["open", "done", "failed"]
    token: Literal["own", "none", "service", "other-run"] = "own"
    task_id: Literal["own", "parent", "job", "other-case"] = "own"
    body: dict[str, Any] = {}
    omit: list[str] = []

    def __str__(self) -> str:
        changes = [_TOKENS.get(self.token), _TASK_IDS.get(self.task_id)]
        changes += [f"{name} {quote(value)}" for name, value in self.body.items()]
        changes += [f"no {printable(name)}" for name in self.omit]
        told = " and ".join(filter(None, changes))
        return f"{self.callback} with {told}" if told else self.callback


class ReceiverScenario(Struct, forbid_unknown_fields=True):
    title: str
    steps: Annotated[list[CallbackStep], Meta(min_length=1)]


class _OpenedRun(Struct):
    """All that a foreign receiver must say when it creates a run."""

    id: str | int
    token: str
    callbacks: dict[str, str]
    task_id: str | None = None


class _RunStatus(Struct):
    status: str


def load(
    folder: Traversable, callbacks: Collection[str], clauses: Collection[str]
) -> dict[str, ReceiverScenario]:
    def check(scenario: ReceiverScenario) -> None:
        for index, step in enumerate(scenario.steps):
            for name, allowed in ("callback", callbacks), ("rule", clauses):
                if (value := getattr(step, name)) not in allowed:
                    place = f"`steps[{index}].{name}`"
                    raise ValueError(f"{quote(value)} is not {either(allowed)} - at {place}")

    return read_scenarios(folder, ReceiverScenario, check)


def play(
    client: Client,
    timeout: float,
    clauses: Mapping[str, Clause],
    scenario: ReceiverScenario,
    profile: Profile,
) -> Result:
    run, result = _open_run(client, profile), Result()
    if (status := _outcome(client, run, profile)) != "open":
        raise ClientError(f"A new run is already {status}.")
    for number, step in enumerate(scenario.steps, 1):
        http_status, said = _post(client, timeout, run, step, profile)
        outcome = _outcome(client, run, profile)
        line = f"#{number} {step}: {http_status}, and the run is {outcome}. {said}"
        result.timeline.append(tokens.redact(line, run.token).strip())
        findings = list(_judge(step, clauses[step.rule], http_status, outcome, profile))
        result.findings += findings
        if any(finding.clause is not _ANSWER_200 for finding in findings):
            break  # the later steps would start from the wrong status
    return result


def _judge(
    step: CallbackStep, clause: Clause, http_status: int, outcome: str, profile: Profile
) -> Iterator[Finding]:
    expected = profile.accepted_status if step.http_status == 200 else step.http_status
    if http_status != expected:
        broken = clause
        if step.http_status == 200 and 200 <= http_status < 300:
            broken = _ANSWER_200
        elif step.http_status >= 400 and step.run != "open":
            broken = _CLOSED_TOO
        happened = f"{step} got {http_status}; it should get {expected}."
        yield Finding("status-code", broken, happened)
    if outcome != step.run:
        happened = f"After {step} the run is {outcome}; it should be {step.run}."
        yield Finding("run-status", clause, happened)


def _open_run(client: Client, profile: Profile) -> _OpenedRun:
    task_id = f"task_Ab{secrets.token_hex(6)}"
    run = client.call("POST", "/runs", _OpenedRun, {"profile": profile.name, "task_id": task_id})
    run.task_id = run.task_id or task_id  # a receiver may insist on its own
    return run


def _outcome(client: Client, run: _OpenedRun, profile: Profile) -> str:
    status = client.call("GET", run_path(str(run.id)), _RunStatus).status
    if status not in profile.status_names:
        allowed = either(profile.status_names)
        raise ClientError(f"The run's status reads {quote(status)}. Report it as {allowed}.")
    return profile.status_names[status]


def _post(
    client: Client, timeout: float, run: _OpenedRun, step: CallbackStep, profile: Profile
) -> tuple[int, str]:
    """The reply's status, and what a refusal said."""
    if step.callback not in run.callbacks:
        raise ClientError(f"The created run has no URL for {printable(step.callback)}.")
    token = {"own": run.token, "service": f"svc_{secrets.token_hex(16)}"}.get(step.token)
    if step.token == "other-run":
        token = _open_run(client, profile).token
    own_id = run.task_id or ""
    task_id = {
        "own": own_id,
        "parent": f"task_{secrets.token_hex(7)}",
        "job": f"job_{secrets.token_hex(7)}",
        "other-case": own_id.swapcase() if own_id.swapcase() != own_id else f"{own_id}a",
    }[step.task_id]

    body = samples.body(profile, step.callback, task_id, str(run.id))
    if step.task_id != "own":
        body["task_id"] = task_id
    body = {name: value for name, value in (body | step.body).items() if name not in step.omit}
    try:
        reply = transport.request(
            urllib3.PoolManager(),
            "POST",
            urljoin(f"{client.url}/", run.callbacks[step.callback]),
            transport.headers(token),
            jsontext.dumps(body).encode(),
            timeout=timeout,
        )
    except (transport.NoReply, ValueError) as error:
        # Not a breach: under an assumed rule, an unreachable receiver would pass with a warning.
        raise ClientError(f"{step} got no reply: {error}") from None
    said = transport.refusal(reply)[1] if reply.status >= 300 else ""
    return reply.status, tokens.redact(said, token)
