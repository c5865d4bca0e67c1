"""The format of a sender scenario: a story, the receiver's faults, and what is expected."""

import json
from collections.abc import Collection, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from receivers.conformance.files import read_scenarios
from receivers.contract.lifecycle import EventName, ends_task
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL, Status
from receivers.contract.story import CrashPoint, check_event, check_order, features
from receivers.control.api import Fault, Faults
from receivers.support.text import either, quote

SHIPPED = files("receivers.conformance.sender") / "scenarios"

DueBy = Literal["send-on-task-state", "never-suppress"]
Network = Literal["no-reply", "refused", "proxy-error", "retry-after-date"]

# Each kind of network trouble starts as one of the receiver's faults. The gateway does the rest.
NETWORK_FAULTS: dict[Network, Fault] = {
    "no-reply": Fault(PLATFORM_TERMINAL, drop="before"),
    "refused": Fault(PLATFORM_TERMINAL, status=503),
    "proxy-error": Fault(PLATFORM_TERMINAL, status=502),
    "retry-after-date": Fault(PLATFORM_TERMINAL, status=429, retry_after=2),
}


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
    """With `refused` and `abandoned`, a notice is due but the faults never let it through."""

    notice: Literal["accepted", "none", "refused", "abandoned"]
    status: Status
    due_by: Annotated[list[DueBy], Meta(min_length=1)] | None = None
    state: Literal["failed", "cancelled"] | None = None
    # A diagnostic that is left out may be any text that is not empty.
    terminal_actor: str | None = None
    terminal_event_type: str | None = None
    runner_status: Literal["success", "failed", "cancelled"] | None = None


class SenderScenario(Struct, forbid_unknown_fields=True):
    title: str
    story: Annotated[list[ScenarioEvent], Meta(min_length=1)]
    expect: Expect
    profiles: Annotated[list[str], Meta(min_length=1)] | None = None  # None means all of them.
    faults: Faults = []
    network: Network | None = None

    def __post_init__(self) -> None:
        check_order([step.event for step in self.story])
        fields = ["state", "terminal_actor"]
        if "worker-lost" not in self.features:
            fields += ["terminal_event_type"] + ["runner_status"] * ("queued" not in self.features)
        missing = [name for name in fields if getattr(self.expect, name) is None]
        if self.expect.notice == "accepted" and missing:
            raise ValueError(f"An accepted notice also needs {', '.join(missing)} - at `expect`")
        if self.network and (self.faults or self.expect.notice != "accepted"):
            raise ValueError('`network` needs `expect.notice = "accepted"` and no `faults`')
        if self.crash == "between-attempts" and not self.all_faults:
            raise ValueError("A crash between attempts needs a fault that fails the first attempt")

    @property
    def features(self) -> list[str]:
        return features([step.event for step in self.story])

    @property
    def crash(self) -> CrashPoint | None:
        return self.story[-1].when

    @property
    def has_a_success(self) -> bool:
        """Whether some task of the story is done, so that its run must get no notice."""
        return self.expect.notice == "none" or "sibling" in self.features

    @property
    def all_faults(self) -> list[Fault]:
        return [NETWORK_FAULTS[self.network]] if self.network else self.faults

    @property
    def summary(self) -> str | None:
        """The summary of the event that ends the task."""
        return next(step.summary for step in self.story if ends_task(step.event))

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
