"""The format of a receiver scenario file, and the scenarios that are generated."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from receivers.contract.description import CommonStatus
from receivers.contract.profile import Profile
from receivers.contract.rules import Role
from receivers.support.text import printable, quote

MAX_SEQUENCE = 3

_SENT = {
    "chunked": "a chunked body",
    "split": "a body in two writes",
    "hang-up": "a first attempt that hung up",
}
_NEAR_MISSES = {
    "prefix": "a prefix of the {}",
    "suffix": "a suffix of the {}",
    "longer": "the {} and more characters",
    "other-start": "a {} that differs at its start",
    "other-end": "a {} that differs at its end",
    "other-case": "the {} in another letter case",
    "other-run": "another run's {}",
    "wildcard": "% as the {}",
    "undefined": "the word undefined as the {}",
}
_TOKENS = {"none": "no token", "empty": "an empty token", "service": "a service token"}
_TOKENS |= {name: words.format("token") for name, words in _NEAR_MISSES.items()}
_TASK_IDS = {"parent": "a parent task's id", "job": "a job id", "caller-run": "the run's own id"}
_TASK_IDS |= {name: words.format("task id") for name, words in _NEAR_MISSES.items()}
_RUN_IDS = {
    "other-run": "another run's id as run_id",
    "retried": "a new run_id",
    "shared": "a run_id that other tasks have too",
}

# fmt: off
TokenChoice = Literal[
    "own", "none", "empty", "service", "wildcard", "undefined",
    "other-run", "prefix", "suffix", "longer", "other-start", "other-end", "other-case",
]
TaskIdChoice = Literal[
    "own", "parent", "job", "caller-run", "wildcard", "undefined",
    "other-run", "prefix", "suffix", "longer", "other-start", "other-end", "other-case",
]
# fmt: on
ExpectedStatus = Annotated[int, Meta(ge=200, le=599)] | Literal["4xx"]


class WrittenCallback(Struct, forbid_unknown_fields=True):
    """A correct callback, except for the fields that it sets."""

    role: Role | None = None
    callback: str | None = None
    body: dict[str, Any] = {}
    omit: list[str] = []
    null: list[str] = []
    pad: dict[str, Annotated[int, Meta(ge=1, le=1_000_000)]] = {}
    repeat: bool = False

    def __post_init__(self) -> None:
        if (self.role is None) == (self.callback is None):
            raise ValueError("Give exactly one of `role` and `callback`")


class CallbackStep(WrittenCallback, forbid_unknown_fields=True):
    """One callback, and what must follow from it. The profile's table gives the defaults."""

    token: TokenChoice = "own"
    task_id: TaskIdChoice = "own"
    run_id: Literal["tobatsu", "retried", "shared", "other-run"] = "tobatsu"
    caller_run_id: Literal["own", "other-run"] = "own"
    as_notice: bool = False
    escaped: bool = False
    raw: str | None = None
    text: str = ""
    send: Literal["whole", "chunked", "split", "hang-up"] = "whole"
    content_type: Annotated[str, Meta(pattern=r"\A[ -~]*\Z")] | None = None
    restart: bool = False
    times: Annotated[int, Meta(ge=1, le=1000)] = 1
    new_run: bool = False
    same_task: bool = False
    watch_others: bool = False
    rule: str | None = None
    http_status: ExpectedStatus | None = None
    run: CommonStatus | None = None

    @property
    def names_other_run(self) -> bool:
        return "other-run" in (self.token, self.task_id, self.run_id, self.caller_run_id)

    @property
    def needs_other_runs(self) -> bool:
        return self.watch_others or self.names_other_run

    def changes(self) -> list[str]:
        """How this callback differs from a plain one, in words."""
        words = [_TOKENS.get(self.token), _TASK_IDS.get(self.task_id)]
        words += [_RUN_IDS.get(self.run_id)]
        words += ["another run's caller_run_id"] if self.caller_run_id != "own" else []
        words += ["a notice's body"] if self.as_notice else []
        words += ["the task of an earlier run"] if self.same_task else []
        words += [f"{name} {quote(value, 60)}" for name, value in self.body.items()]
        words += [f"no {name}" for name in self.omit]
        words += [f"a null {name}" for name in self.null]
        words += [f"a {name} of {length:,} characters" for name, length in self.pad.items()]
        words += [] if self.raw is None else [f"the body {quote(self.raw)}"]
        words += [f"the text {quote(self.text, 40)}"] if self.text else []
        words += ["\\u escapes"] if self.escaped else []
        words += [_SENT.get(self.send)]
        words += [] if self.content_type is None else [f"Content-Type {quote(self.content_type)}"]
        return [printable(each) for each in words if each]


class ReceiverScenario(Struct, forbid_unknown_fields=True):
    title: str
    profiles: list[str] = []
    steps: list[CallbackStep] = []
    at_once: Annotated[list[WrittenCallback], Meta(max_length=16)] = []
    rounds: Annotated[int, Meta(ge=1, le=1000)] = 6
    separate_runs: bool = False

    def __post_init__(self) -> None:
        if not self.steps and not self.at_once:
            raise ValueError("A scenario needs at least one entry in `steps` or `at_once`")
        if len(self.at_once) == 1:
            raise ValueError("`at_once` needs at least two callbacks")
        if self.separate_runs and (self.steps or not self.at_once):
            raise ValueError("`separate_runs` goes with `at_once`, and with no `steps`")

    def is_for(self, profile: Profile) -> bool:
        return not self.profiles or any(map(profile.goes_by, self.profiles))


def from_config(profile: Profile) -> dict[str, ReceiverScenario]:
    """The scenario that sends each reason kind from --config, if that names any."""
    steps = [
        CallbackStep(
            role="notice",
            body={"terminal_reason_kind": kind},
            rule="configured-kinds",
            new_run=True,
        )
        for kind in profile.reason_kinds
    ]
    title = "A notice closes the run with each reason kind from --config"
    return {"configured-reason-kinds": ReceiverScenario(title, [], steps)} if steps else {}


def sequences(profile: Profile) -> Iterator[tuple[str, ReceiverScenario]]:
    """Every short sequence, the shortest first. A cancelled task's notice counts separately."""
    choices = {str(role): CallbackStep(role=role) for role in profile.roles.values()}
    choices["cancelled"] = CallbackStep(role="notice", body={"state": "cancelled"})
    for length in range(1, MAX_SEQUENCE + 1):
        for names in product(choices, repeat=length):
            title = f"The sequence {', '.join(names)}"
            steps = [choices[name] for name in names]
            yield f"sequence-{'-'.join(names)}", ReceiverScenario(title, [profile.name], steps)


def as_file(sequence: ReceiverScenario) -> str:
    lines = [f'title = "{sequence.title}"', "steps = ["]
    for step in sequence.steps:
        body = f', body = {{ state = "{step.body["state"]}" }}' if step.body else ""
        lines.append(f'    {{ role = "{step.role}"{body} }},')
    return "\n".join([*lines, "]", ""])
