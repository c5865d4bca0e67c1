"""Which rules a step has put to the test, and which the read call does not let us check."""

from collections.abc import Iterator

from receivers.conformance.receiver.control import FIELDS, Snapshot
from receivers.conformance.receiver.steps import Step
from receivers.conformance.results import NotChecked
from receivers.contract.profile import Profile
from receivers.contract.rules import Role

# What we cannot check if the read call does not return a field.
_WITHOUT = {
    "turn": "Whether the turn closes, and stays closed",
    "closed_by": "Whether a late callback changes which callback closed the run",
    "result": "Whether a late callback overwrites the result",
    "diagnostics": "Whether the diagnostics are kept, and never overwritten",
    "closings": "Whether the closing work is done only once, above all in a race",
    "events": "Whether a late callback is recorded",
}


def unseen(profile: Profile, closer: Role | None, now: Snapshot) -> Iterator[NotChecked]:
    """The checks that we cannot make, judged by a run that `closer` has just closed."""
    # A receiver may leave out a field that is null, so ask only for those that have a value here.
    expected = {
        "turn": profile.has_turn,
        "result": closer == "result",
        "diagnostics": closer == "notice",
    }
    for name, what in _WITHOUT.items():
        if expected.get(name, True) and now.fields.get(name) is None:
            how = f"Have the read call return `{name}`, as {FIELDS[name].shape}."
            if name == "result" and name in now.fields:
                how = "`result` reads null. In --config, give a body that the receiver stores."
            yield NotChecked(what, how)


def put_to_the_test(step: Step, profile: Profile, now: Snapshot) -> set[str]:
    """The ids of the rules that this step could have shown to be broken."""
    seen = {name for name, value in now.fields.items() if value is not None}
    conditions = {
        "closed-runs-too": step.is_refusal and step.before != "open",
        "refusal-changes-nothing": step.is_refusal and now.fields.keys() - {"events"},
        "diagnostics-kept": step.closes and step.role == "notice" and "diagnostics" in seen,
        "closing-record": step.closes and seen & {"closed_by", "closings"},
        "business-turn": step.closes
        and step.role != "notice"
        and profile.has_turn
        and "turn" in seen,
        "accepted-200": not step.is_refusal,
        "read-after-reply": step.closes,
        "first-attempt": True,
    }
    tested = {rule for rule, holds in conditions.items() if holds}
    # A closed run's refusal is judged under closed-runs-too, and not under the step's own rule.
    return tested if "closed-runs-too" in tested else tested | {step.clause.id}
