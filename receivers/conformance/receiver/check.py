"""Play one case: each of its runs, from the first step to the last."""

from collections.abc import Sequence

from receivers.conformance.receiver.control import CaseError
from receivers.conformance.receiver.notes import Notes
from receivers.conformance.receiver.racing import Race
from receivers.conformance.receiver.steps import Course, Step
from receivers.conformance.receiver.target import Target
from receivers.conformance.receiver.trial import Trial
from receivers.conformance.results import Result
from receivers.contract.profile import Profile


def play(target: Target, profile: Profile, courses: Sequence[Course]) -> Result:
    notes = Notes(target.control.tokens)
    result = notes.result
    try:
        played = [_play_course(target, profile, course, notes) for course in courses]
    except CaseError as error:
        result.error, result.output = target.control.tokens.masked(str(error)), error.output
    else:
        if not any(played) and not result.findings:
            gap = result.not_checked[0]
            result.skipped = f"{gap.what} is needed. {gap.how}"
    return result


def _play_course(target: Target, profile: Profile, course: Course, notes: Notes) -> bool:
    """False if the receiver has no URL for a callback that the course cannot do without."""
    trial = Trial(target, profile, notes, course)
    if gaps := list(filter(None, map(trial.lacks_url, course.essential_steps()))):
        notes.result.not_checked += gaps
        return False

    race = Race(course.racers)
    for number in range(course.rounds):
        ready = _take_steps(trial.anew() if number else trial, course.steps)
        if not ready or not race.play_round(ready, number):
            break
    return True


def _take_steps(trial: Trial, steps: Sequence[Step]) -> Trial | None:
    """The run after its last step, or None if no run can be brought that far."""
    if trial.now.standing is None:
        return None
    taken: list[Step] = []
    for step in steps:
        if step.moves_run:
            if not (trial.can_send(step) and trial.take(step)):
                return None
            taken.append(step)
        elif trial.can_send(step) and not trial.take(step):
            # One mistake must not hide the next, so bring a new run to the same point.
            trial = trial.anew()
            if not all(map(trial.take, taken)):
                return None
    return trial
