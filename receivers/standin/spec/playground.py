"""Apply the real rules to a sequence of callbacks, on a run that is never stored."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from werkzeug import Response

from receivers.contract import samples
from receivers.contract.profile import Profile
from receivers.contract.request import CallbackRequest
from receivers.contract.rules import INITIAL_STATUS, MAX_BODY, Role, Status
from receivers.control.api import Event
from receivers.standin.records import Attempt, Decision, RunRecord, Target
from receivers.standin.service import reception
from receivers.standin.spec.exchange import Example, RequestAndReply
from receivers.support import tokens

MAX_STEPS = 12
RUN_ID, TASK_ID, JOB_ID = "gwr_1", "task_63e5", "job_7"
SERVICE_TOKEN = "<the service token>"


class Choice(NamedTuple):
    label: str
    role: Role
    breaks: str | None = None  # The red line or the rejection that this callback shows.
    changes: Mapping[str, Any] = {}
    token: str = tokens.HIDDEN
    url_of: Role | None = None  # Set if it is posted to another callback's URL.


_CANCELLED = {
    "state": "cancelled",
    "terminal_actor": "user",
    "terminal_event_type": "transition.cancel",
    "terminal_summary": "the user cancelled the task",
}
CHOICES = {
    "update": Choice("update", "update"),
    "result": Choice("result", "result"),
    "failed": Choice("failed", "failed"),
    "platform": Choice("platform_terminal", "notice"),
    "cancelled": Choice("platform_terminal, cancelled", "notice", None, _CANCELLED),
    "token": Choice("the service token", "notice", "token", token=SERVICE_TOKEN),
    "state": Choice("state “canceled”", "notice", "state", {"state": "canceled"}),
    "reason": Choice(
        "reason “agent_failed”", "notice", "reason-kind", {"terminal_reason_kind": "agent_failed"}
    ),
    "job": Choice("the job id", "notice", "task-id", {"task_id": JOB_ID}),
    "empty": Choice("an empty task id", "notice", "task-id", {"task_id": ""}),
    "misrouted": Choice("the result's URL", "notice", "notice_on_business_route", url_of="result"),
}


class Played(NamedTuple):
    status: Status
    steps: list[tuple[Event, RequestAndReply]]


@dataclass(frozen=True)
class Playground:
    profiles: Mapping[str, Profile]
    reason_kinds: Sequence[str]
    max_body: int
    answer: Callable[[Profile, Decision], Response]  # The server's own function for its replies.

    def play(self, profile: Profile, choices: Sequence[Choice]) -> Played:
        decoys = {"job_id": JOB_ID, "service_token": tokens.digest(SERVICE_TOKEN)}
        run = RunRecord(RUN_ID, profile.name, TASK_ID, tokens.digest(tokens.HIDDEN), decoys=decoys)
        steps = [self._send(profile, run, choice) for choice in choices]
        return Played(run.status, steps)

    def examples(self, profile: Profile) -> dict[str, list[Example]]:
        """The examples of each state rule, red line and rejection that has some, by its id."""
        # A tiny limit would turn every example into 413.
        with_default_limit = replace(self, max_body=MAX_BODY)
        examples: dict[str, list[Example]] = defaultdict(list)

        def add(id: str, setting: str, *choices: Choice) -> None:
            event, exchange = with_default_limit.play(profile, choices).steps[-1]
            if event.rule == id:  # A config file may make a mistake impossible, or another one.
                examples[id].append(Example(setting, [exchange]))

        name, result, notice = (
            profile.callback_for("result"),
            CHOICES["result"],
            CHOICES["platform"],
        )
        for rule in profile.rules:
            if INITIAL_STATUS in rule.sources:
                choice = Choice(rule.callback, profile.roles[rule.callback])
                add(rule.id, f"On a new run: {rule.callback}", choice)
            else:
                add(rule.id, f"After {name}: platform_terminal", result, notice)
                add(rule.id, f"After platform_terminal: {name}", notice, result)
        for choice in CHOICES.values():
            if choice.breaks:
                wrong = self._still_wrong(choice, profile)
                add(choice.breaks, f"On a new run: platform_terminal with {wrong.label}", wrong)
        return examples

    def is_wrong(self, choice: Choice) -> bool:
        """Does the callback break a rule of at least one receiver?"""
        profiles = self.profiles.values()
        return bool(choice.breaks) and not all(self._was_added(choice, each) for each in profiles)

    def _was_added(self, choice: Choice, profile: Profile) -> bool:
        """A flag or the config file can add the reason kind that `choice` expects to be refused."""
        kind = choice.changes.get("terminal_reason_kind")
        return kind in (*self.reason_kinds, *profile.reason_kinds)

    def _still_wrong(self, choice: Choice, profile: Profile) -> Choice:
        if not self._was_added(choice, profile):
            return choice
        changes = {"terminal_reason_kind": "not_in_the_closed_set"}
        return choice._replace(label="an unknown reason", changes=changes)

    def _send(
        self, profile: Profile, run: RunRecord, choice: Choice
    ) -> tuple[Event, RequestAndReply]:
        # A profile with no such callback gets another's, as from a sender that mixed them up.
        owner, callback = next(
            (each, name)
            for each in (profile, *self.profiles.values())
            if (name := each.callback_for(choice.role))
        )
        fields = samples.body(owner, callback, TASK_ID, RUN_ID) | dict(choice.changes)
        other = choice.url_of and profile.callback_for(choice.url_of)
        # If both have one URL, the body selects the callback, and nothing is wrong.
        if other and profile.path(other) != profile.path(callback):
            callback = other
        path = f"/{profile.name}/runs/{RUN_ID}/{callback}"
        if owner is profile:
            path = profile.path(callback, RUN_ID)
        body = json.dumps(fields).encode()
        headers = {
            "Authorization": f"Bearer {choice.token}",
            "Content-Type": "application/json",
            "User-Agent": "tobatsu",
        }
        request = CallbackRequest(headers, body, self.max_body)
        attempt = Attempt(Target(profile.name, callback, RUN_ID), request, request.parse())
        decision = reception.decide(profile, run, attempt, self.reason_kinds)
        assert decision.event
        reply = self.answer(profile, decision)
        return decision.event, RequestAndReply.of(profile, path, headers.items(), body, reply)
