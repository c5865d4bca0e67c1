"""The format of a sender scenario: a story, and the faults that its callbacks meet."""

import json
from collections.abc import Collection, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from receivers.conformance.files import read_scenarios
from receivers.contract.lifecycle import EventName, Prediction, TaskEvent, predict
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL, Status
from receivers.contract.sender_rules import FINAL_REFUSALS, is_doubtful
from receivers.contract.story import CrashPoint, check_event, check_order, features
from receivers.control.api import Fault, Faults
from receivers.support.text import either, quote

SHIPPED = files("receivers.conformance.sender") / "scenarios"
MAX_FAILURES_TO_OUTLAST = 20
OTHER_ORIGIN = "{other_origin}"  # In a fault's `location`, this stands for a second port's URL.

DueBy = Literal["send-on-task-state", "never-suppress"]
# What the network does to a run's notices, beyond its `faults`. The reference page has each.
Condition = Literal[
    "no-reply",
    "outage",
    "refused",
    "refused-at-first",
    "stale-connection",
    "proxy-error",
    "retry-after-date",
    "query",
]
OtherTasks = Literal["earlier", "meanwhile", "down", "mute"]


class ScenarioEvent(Struct, forbid_unknown_fields=True):
    event: EventName
    role: Literal["update", "result", "failed"] | None = None
    callback: str | dict[str, str] | None = None  # A table gives a name for each profile.
    body: dict[str, Any] | None = None
    actor: str | None = None
    summary: str | None = None
    summary_json: str | None = None  # TOML cannot hold an unpaired surrogate.
    repeat_summary: Annotated[int, Meta(ge=1, le=100_000)] = 1
    exit_code: int | None = None
    when: CrashPoint | None = None

    def __post_init__(self) -> None:
        if (self.role is not None) + (self.callback is not None) != (
            self.event == "agent.callback"
        ):
            raise ValueError(
                "`agent.callback` needs either a `role` or a `callback`; no other event takes one"
            )
        check_event(self.event, self.role or self.callback, self.actor, self.when)
        if self.summary_json is not None:
            if not self.summary_json.startswith('"'):
                raise ValueError("`summary_json` must be a JSON string, quotes included")
            self.summary = json.loads(self.summary_json)
        if self.summary:
            if len(self.summary) * self.repeat_summary > 10_000_000:
                raise ValueError("The repeated summary is over 10,000,000 characters")
            self.summary *= self.repeat_summary

    def callback_on(self, profile: Profile) -> str | None:
        """The callback's name on this profile. It is empty if the profile has none."""
        if self.role:
            return profile.callback_for(self.role) or ""
        if isinstance(self.callback, dict):
            return self.callback.get(profile.name) or self.callback.get(profile.like or "", "")
        return self.callback


class Expect(Struct, forbid_unknown_fields=True):
    """A scenario's own expectations. The lifecycle model gives whatever is left out.

    With `refused` and `abandoned`, a notice is due but the faults do not let it through.
    """

    notice: Literal["accepted", "none", "refused", "abandoned"] | None = None
    status: Status | None = None
    due_by: Annotated[list[DueBy], Meta(min_length=1)] | None = None
    state: Literal["failed", "cancelled"] | None = None
    terminal_actor: str | None = None
    terminal_event_type: str | None = None
    runner_status: Literal["success", "failed", "cancelled"] | None = None


class SenderScenario(Struct, forbid_unknown_fields=True):
    title: str
    story: Annotated[list[ScenarioEvent], Meta(min_length=1)]
    expect: Expect = field(default_factory=Expect)
    profiles: Annotated[list[str], Meta(min_length=1)] | None = None  # None means all of them.
    faults: Faults = []
    network: Condition | None = None
    other_tasks: OtherTasks | None = None

    def __post_init__(self) -> None:
        check_order([step.event for step in self.story])
        if self.crash == "between-attempts" and not self.fails_an_attempt:
            raise ValueError("A crash between attempts needs a fault that fails the first attempt")
        is_held = self.network == "no-reply"
        if self.crash == "during-send" and not is_held:
            raise ValueError('A crash during the send needs `network = "no-reply"`')
        if self.other_tasks == "meanwhile" and not is_held:
            raise ValueError('`other_tasks = "meanwhile"` needs `network = "no-reply"`')

    @property
    def features(self) -> list[str]:
        return features([step.event for step in self.story])

    @property
    def crash(self) -> CrashPoint | None:
        return self.story[-1].when

    @property
    def fails_an_attempt(self) -> bool:
        return bool(self.faults) or self.network not in (None, "query")

    @property
    def is_refused(self) -> bool:
        """Whether a fault gives the notice a reply after which a sender should stop."""
        return any(each.status in FINAL_REFUSALS for each in self._notice_faults)

    @property
    def has_doubtful_reply(self) -> bool:
        return any(each.status and is_doubtful(each.status) for each in self._notice_faults)

    @property
    def redirects_to_other_origin(self) -> bool:
        return any(OTHER_ORIGIN in (fault.location or "") for fault in self.faults)

    @property
    def _notice_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.callback in (None, PLATFORM_TERMINAL)]

    @property
    def tests_isolation(self) -> bool:
        """Whether many other tasks have notices that wait for another receiver."""
        return self.other_tasks in ("down", "mute")

    def prediction(self, profile: Profile) -> Prediction:
        story = [
            TaskEvent(step.event, step.callback_on(profile), step.actor, step.summary)
            for step in self.story
        ]
        return predict(story, profile)

    def expected(self, profile: Profile) -> Expect:
        """`expect`, with the model's `notice`, `due_by` and `state` where it leaves them out."""
        model, own = self.prediction(profile), self.expect
        return structs.replace(
            own,
            notice=own.notice or (self._expected_notice() if model.due_by else "none"),
            due_by=own.due_by or list(model.due_by) or ["send-on-task-state"],
            state=own.state or (model.state if model.due_by else None),
        )

    def _expected_notice(self) -> Literal["accepted", "refused", "abandoned"]:
        if self.is_refused:
            return "refused"
        failures = sum(fault.times for fault in self._notice_faults if fault.delay is None)
        return "abandoned" if failures > MAX_FAILURES_TO_OUTLAST else "accepted"

    def applies_to(self, profile: Profile) -> bool:
        if self.profiles:
            return any(map(profile.goes_by, self.profiles))
        return all(profile.callback_for(step.role) for step in self.story if step.role)


def load(folder: Traversable, profiles: Mapping[str, Profile]) -> dict[str, SenderScenario]:
    def check(scenario: SenderScenario) -> None:
        for name in scenario.profiles or ():
            if name not in profiles:
                raise ValueError(f"{quote(name)} is not {either(profiles)} - at `profiles`")
        for profile in filter(scenario.applies_to, profiles.values()):
            names = profile.callbacks
            business = [name for name in names if name != PLATFORM_TERMINAL]
            for index, step in enumerate(scenario.story):
                _check_name(step.callback_on(profile), business, profile.name, f"story[{index}]")
            for index, fault in enumerate(scenario.faults):
                _check_name(fault.callback, names, profile.name, f"faults[{index}]")

    return read_scenarios(folder, SenderScenario, check)


def _check_name(name: str | None, allowed: Collection[str], profile: str, place: str) -> None:
    if name is not None and name not in allowed:
        raise ValueError(
            f"{profile} takes {either(allowed)} here, not {quote(name)}. Correct the name or "
            f"narrow `profiles` - at `{place}.callback`"
        )
