"""Receiver scenarios: the format of the files, and the steps that they mean for one profile."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from receivers.conformance.files import read_scenarios
from receivers.conformance.receiver import rules
from receivers.protocol.contract import INITIAL_STATUS, Clause, Role, Status
from receivers.protocol.profile import OUR_STATUS_NAMES, Profile, Standing
from receivers.support.text import either, printable, quote

SHIPPED = files("receivers.conformance.receiver") / "scenarios"

_NEAR_MISSES = {
    "prefix": "a prefix of the {}",
    "suffix": "a suffix of the {}",
    "longer": "the {} and more characters",
    "other-start": "a {} that differs at its start",
    "other-end": "a {} that differs at its end",
    "other-case": "the {} in another letter case",
    "other-run": "another run's {}",
}
_TOKENS = {"none": "no token", "empty": "an empty token", "service": "a service token"}
_TOKENS |= {name: words.format("token") for name, words in _NEAR_MISSES.items()}
_TASK_IDS = {"parent": "a parent task's id", "job": "a job id", "caller-run": "the run's own id"}
_TASK_IDS |= {name: words.format("task id") for name, words in _NEAR_MISSES.items()}

# fmt: off
TokenChoice = Literal[
    "own", "none", "empty", "service",
    "other-run", "prefix", "suffix", "longer", "other-start", "other-end", "other-case",
]
TaskIdChoice = Literal[
    "own", "parent", "job", "caller-run",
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
    run_id: Literal["tobatsu", "other-run"] = "tobatsu"
    raw: str | None = None
    times: Annotated[int, Meta(ge=1, le=1000)] = 1
    new_run: bool = False
    watch_others: bool = False
    rule: str | None = None
    http_status: ExpectedStatus | None = None
    run: Standing | None = None

    @property
    def names_other_run(self) -> bool:
        return "other-run" in (self.token, self.task_id, self.run_id)

    @property
    def needs_other_runs(self) -> bool:
        return self.watch_others or self.names_other_run

    def changes(self) -> list[str]:
        """How this callback differs from a plain one, in words."""
        words = [_TOKENS.get(self.token), _TASK_IDS.get(self.task_id)]
        words += ["another run's id as run_id"] if self.run_id == "other-run" else []
        words += [f"{name} {quote(value)}" for name, value in self.body.items()]
        words += [f"no {name}" for name in self.omit]
        words += [f"a null {name}" for name in self.null]
        words += [f"a {name} of {length:,} characters" for name, length in self.pad.items()]
        words += [] if self.raw is None else [f"the body {quote(self.raw)}"]
        return [printable(each) for each in words if each]


class ReceiverScenario(Struct, forbid_unknown_fields=True):
    title: str
    profiles: list[str] = []
    steps: list[CallbackStep] = []
    at_once: Annotated[list[WrittenCallback], Meta(max_length=16)] = []
    rounds: Annotated[int, Meta(ge=1, le=1000)] = 6

    def __post_init__(self) -> None:
        if not self.steps and not self.at_once:
            raise ValueError("A scenario needs at least one entry in `steps` or `at_once`")
        if len(self.at_once) == 1:
            raise ValueError("`at_once` needs at least two callbacks")

    def is_for(self, profile: Profile) -> bool:
        return not self.profiles or any(map(profile.goes_by, self.profiles))


class Step(NamedTuple):
    """A written step, with everything that it expects on one profile."""

    written: CallbackStep
    callback: str
    role: Role
    clause: Clause  # What a wrong answer breaks.
    state_clause: Clause  # The state rule that applies if the callback is accepted.
    http_status: ExpectedStatus
    before: Standing
    after: Standing

    @property
    def is_refusal(self) -> bool:
        return self.http_status == "4xx" or self.http_status >= 300

    @property
    def moves_run(self) -> bool:
        """True for an update or a closing callback. The steps after it depend on it."""
        return self.before == "open" and not self.is_refusal

    def __str__(self) -> str:
        words = self.callback
        if self.written.repeat:
            words = f"a repeat of {words}"
        elif self.before != "open":
            words = f"a late {words}"
        if changes := self.written.changes():
            words += f" with {', '.join(changes)}"
        return words + (f", sent {self.written.times} times," if self.written.times > 1 else "")


class Course(NamedTuple):
    """What happens to one run: `steps` in order, and then `racers` at once, for some rounds."""

    steps: list[Step]
    racers: Sequence[Step] = ()
    rounds: int = 1

    def essential_steps(self) -> list[Step]:
        """Those without which the course would test nothing, or something else."""
        essential = [step for step in self.steps if step.moves_run]
        if len({step.callback for step in self.steps}) == 1:
            essential += self.steps
        if len({step.callback for step in self.racers}) <= 2:
            essential += self.racers
        return essential


def load(
    folder: Traversable, profiles: Mapping[str, Profile], chosen: Sequence[str]
) -> dict[str, ReceiverScenario]:
    """Read a folder. Each file must make sense for those of the chosen profiles that it is for."""

    def check(scenario: ReceiverScenario) -> None:
        for index, name in enumerate(scenario.profiles):
            _must_be_among(profiles, name, f"profiles[{index}]")
        for name in chosen:
            courses(scenario, profiles[name])

    return read_scenarios(folder, ReceiverScenario, check)


def courses(scenario: ReceiverScenario, profile: Profile) -> list[Course]:
    """Empty if nothing applies to the profile. A name that it lacks raises ValueError."""
    if not scenario.is_for(profile):
        return []
    runs: list[list[Step]] = [[]]
    status = INITIAL_STATUS
    for index, written in enumerate(scenario.steps):
        if written.new_run:
            runs.append([])
            status = INITIAL_STATUS
        if step := _resolve(written, profile, status, f"steps[{index}]"):
            runs[-1].append(step)
            if not step.is_refusal:
                status = profile.moves[status, step.callback].status
    racers = []
    for index, racer in enumerate(scenario.at_once):
        written = CallbackStep(**{name: getattr(racer, name) for name in racer.__struct_fields__})
        if step := _resolve(written, profile, status, f"at_once[{index}]"):
            racers.append(step)
    found = [Course(steps) for steps in runs]
    if len(racers) > 1:
        found[-1] = Course(runs[-1], racers, scenario.rounds)
    return [course for course in found if course.steps or course.racers]


def _resolve(written: CallbackStep, profile: Profile, status: Status, place: str) -> Step | None:
    """None for a step that does not apply, such as an update on MB."""
    callback = profile.callback_for(written.role) if written.role else written.callback
    if callback is None:
        return None
    clauses = rules.clauses(profile)
    _must_be_among(profile.callbacks, callback, f"{place}.callback")
    if written.rule is not None:
        _must_be_among(clauses, written.rule, f"{place}.rule")
    kind = written.body.get("terminal_reason_kind")
    if written.rule == "reason-kind" and kind in list(profile.reason_kinds):
        return None  # --config says that this receiver accepts it.

    role, move = profile.roles[callback], profile.moves[status, callback]
    rule = _rule_of(written, role) or move.rule.id
    http_status = written.http_status or rules.REFUSAL_STATUS.get(rule, 200)
    before = OUR_STATUS_NAMES[status]
    step = Step(
        written,
        callback,
        role,
        clauses[rule],
        clauses[move.rule.id],
        profile.accepted_status if http_status == 200 else http_status,
        before,
        after=before,
    )
    after = before if step.is_refusal else OUR_STATUS_NAMES[move.status]
    return step._replace(after=written.run or after)


def _rule_of(written: CallbackStep, role: Role) -> str | None:
    """Only a part of each red line is agreed, so the rest is judged under an assumed rule."""
    rule = written.rule
    if rule is None and written.token != "own":
        rule = "token"
    if rule is None and written.task_id != "own":
        rule = "task-id"
    if rule == "token" and role != "notice":
        return "business-token"
    if rule == "task-id" and written.task_id == "other-case":
        return "letter-case"
    return rule


def _must_be_among(allowed: Mapping[str, object], name: str, place: str) -> None:
    if name not in allowed:
        raise ValueError(f"{quote(name)} is not {either(allowed)} - at `{place}`")
