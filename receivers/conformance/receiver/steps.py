"""Load scenarios, and work out what each step expects on one profile."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal, NamedTuple

from msgspec import structs

from receivers.conformance.files import read_scenarios
from receivers.conformance.receiver.scenario import CallbackStep, ExpectedStatus, ReceiverScenario
from receivers.contract import receiver_rules
from receivers.contract.description import OUR_STATUS_NAMES, CommonStatus
from receivers.contract.profile import Profile
from receivers.contract.rules import DIAGNOSTIC_FIELDS, INITIAL_STATUS, Clause, Role, Status
from receivers.support.text import either, quote

SHIPPED = files("receivers.conformance.receiver") / "scenarios"


class ResolvedStep(NamedTuple):
    """A written step, with everything that it expects on one profile."""

    written: CallbackStep
    callback: str
    role: Role
    clause: Clause  # What a wrong answer breaks.
    state_clause: Clause  # The state rule that applies if the callback is accepted.
    http_status: ExpectedStatus | Literal["2xx"]
    before: CommonStatus
    after: CommonStatus

    @property
    def is_refusal(self) -> bool:
        """True if the receiver must refuse this callback."""
        status = self.http_status
        return status == "4xx" if isinstance(status, str) else status >= 300

    def expects(self, status: int | None) -> bool:
        return status is not None and self.http_status in (status, f"{status // 100}xx")

    @property
    def moves_run(self) -> bool:
        """True for an update or a closing callback. The steps after it depend on it."""
        return self.before == "open" and not self.is_refusal

    @property
    def closes(self) -> bool:
        return self.moves_run and self.after != "open"

    def __str__(self) -> str:
        words = self.callback
        if self.written.repeat:
            words = f"a repeat of {words}"
        elif self.before != "open":
            words = f"a late {words}"
        if changes := self.written.changes():
            words += f" with {', '.join(changes)}"
        words += f", sent {self.written.times} times," if self.written.times > 1 else ""
        return words + (" and then a restart" if self.written.restart else "")


class RunScript(NamedTuple):
    """What happens to one run: `steps` in order, and then `racers` at once, for some rounds."""

    steps: list[ResolvedStep]
    racers: Sequence[ResolvedStep] = ()
    rounds: int = 1
    separate_runs: bool = False  # Each of the racers goes to a new run of its own.

    @property
    def restarts(self) -> bool:
        return any(step.written.restart for step in self.steps)

    @property
    def reuses_task(self) -> bool:
        return bool(self.steps) and self.steps[0].written.same_task

    def essential_steps(self) -> list[ResolvedStep]:
        """The steps that cannot be left out, because the script would then test something else."""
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
            scripts(scenario, profiles[name])

    return read_scenarios(folder, ReceiverScenario, check)


def scripts(scenario: ReceiverScenario, profile: Profile) -> list[RunScript]:
    """Empty if nothing applies to the profile. A name that it lacks raises ValueError."""
    if not scenario.is_for(profile):
        return []
    runs: list[list[ResolvedStep]] = [[]]
    status, clauses = INITIAL_STATUS, receiver_rules.clauses(profile)
    for index, written in enumerate(scenario.steps):
        if written.new_run or written.same_task:
            runs.append([])
            status = INITIAL_STATUS
        if step := _resolve(written, profile, clauses, status, f"steps[{index}]"):
            runs[-1].append(step)
            status = _status_after(step, profile, status)
    racers = []
    for index, racer in enumerate(scenario.at_once):
        written = CallbackStep(**{name: getattr(racer, name) for name in racer.__struct_fields__})
        if step := _resolve(written, profile, clauses, status, f"at_once[{index}]"):
            racers.append(step)
    found = [RunScript(steps) for steps in runs]
    if len(racers) > 1:
        found[-1] = RunScript(runs[-1], racers, scenario.rounds, scenario.separate_runs)
    return [script for script in found if script.steps or script.racers]


def plain(profile: Profile, callback: str) -> ResolvedStep:
    """A correct callback to a new run."""
    step = resolve(CallbackStep(callback=callback), profile, INITIAL_STATUS)
    assert step
    return step


def resolve(written: CallbackStep, profile: Profile, status: Status) -> ResolvedStep | None:
    """None for a step that does not apply, such as an update on MB."""
    return _resolve(written, profile, receiver_rules.clauses(profile), status, "")


def _resolve(
    written: CallbackStep,
    profile: Profile,
    clauses: Mapping[str, Clause],
    status: Status,
    place: str,
) -> ResolvedStep | None:
    callback = profile.callback_for(written.role) if written.role else written.callback
    if callback is None:
        return None
    _must_be_among(profile.callbacks, callback, f"{place}.callback")
    if written.rule is not None:
        _must_be_among(clauses, written.rule, f"{place}.rule")
    if not (fitted := _fitted_to_config(written, profile, callback)):
        return None
    written = fitted

    role, move = profile.roles[callback], profile.moves[status, callback]
    rule = _rule_of(written, role) or move.rule.id
    if written.restart and rule == move.rule.id and OUR_STATUS_NAMES[status] == "open":
        rule = "kept-after-crash"
    http_status = written.http_status or receiver_rules.REFUSAL_STATUS.get(rule, 200)
    accepted: int | Literal["2xx"] = profile.accepted_status
    if accepted == 200:  # The teams agreed on no exact code, and --config names none.
        accepted = "2xx"
    before = OUR_STATUS_NAMES[status]
    step = ResolvedStep(
        written,
        callback,
        role,
        clauses[rule],
        clauses[move.rule.id],
        accepted if http_status == 200 else http_status,
        before,
        after=before,
    )
    after = before if step.is_refusal else OUR_STATUS_NAMES[move.status]
    return step._replace(after=written.run or after)


def _fitted_to_config(
    written: CallbackStep, profile: Profile, callback: str
) -> CallbackStep | None:
    """The step with every field that selects its callback, or None if it cannot have them."""
    declared, is_refusal = (
        profile.callbacks[callback],
        written.rule in receiver_rules.REFUSAL_STATUS,
    )
    kind = written.body.get("terminal_reason_kind")
    if written.rule in ("reason-kind", "invented-kinds") and kind in list(profile.reason_kinds):
        return None
    if written.as_notice and declared.match:
        return None
    removed = {*written.omit, *written.null}
    if any(
        written.body.get(name, value) != value or (is_refusal and name in removed)
        for name, value in declared.match.items()
    ):
        return None
    # Today's Tobatsu sends no diagnostics, whatever the config requires.
    required = set() if is_refusal else {*declared.requires} - {*DIAGNOSTIC_FIELDS}
    kept = {*declared.match, *required}
    return structs.replace(
        written,
        omit=[name for name in written.omit if name not in kept],
        null=[name for name in written.null if name not in kept],
    )


def _status_after(step: ResolvedStep, profile: Profile, status: Status) -> Status:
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
    if rule is None and written.as_notice:
        rule = "notice_on_business_route"
    if rule == "token" and role != "notice":
        return "business-token"
    if rule == "task-id" and written.task_id == "other-case":
        return "letter-case"
    return rule


def _must_be_among(allowed: Mapping[str, object], name: str, place: str) -> None:
    if name not in allowed:
        raise ValueError(f"{quote(name)} is not {either(allowed)} - at `{place}`")
