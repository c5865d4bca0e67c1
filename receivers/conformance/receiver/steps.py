"""Load scenarios, and work out what each step expects on one profile."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from receivers.conformance.files import read_scenarios
from receivers.conformance.receiver import rules
from receivers.conformance.receiver.scenario import CallbackStep, ExpectedStatus, ReceiverScenario
from receivers.contract.profile import OUR_STATUS_NAMES, Profile, Standing
from receivers.contract.rules import INITIAL_STATUS, Clause, Role, Status
from receivers.support.text import either, quote

SHIPPED = files("receivers.conformance.receiver") / "scenarios"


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

    @property
    def closes(self) -> bool:
        return self.moves_run and self.after != "open"

    @property
    def closing_clause(self) -> Clause:
        """What an incomplete or double closing breaks."""
        # If the step sends what we only assume to be valid, such as a NUL, that may be the cause.
        return self.clause if self.clause.mark == "assumed" else self.state_clause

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
        """The steps that cannot be left out, because the course would then test something else."""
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
            status = _status_after(step, profile, status)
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


def _status_after(step: Step, profile: Profile, status: Status) -> Status:
    """The table's status, unless the step's own `run` says otherwise."""
    if step.after != "open":
        return step.after
    moved = profile.moves[status, step.callback].status
    return moved if step.moves_run and OUR_STATUS_NAMES[moved] == "open" else status


def _rule_of(written: CallbackStep, role: Role) -> str | None:
    """The rule that a step tests. Some wrong tokens and task ids break only an assumed rule."""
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
