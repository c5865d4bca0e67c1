"""Choose a plan's cases, play them, and decide the exit code."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from receivers.client import ClientError
from receivers.conformance import known_failing, service_log
from receivers.conformance.plan import Case, Plan, Played, StopEarly
from receivers.conformance.results import (
    CaseVerdict,
    Finding,
    HarnessError,
    NotChecked,
    Result,
    hide_passwords,
)
from receivers.support.text import counted, either, quote

PASSED, FAILED, HARNESS_ERROR = 0, 1, 2
MAX_ERRORS_IN_A_ROW = 3  # An adapter that always hangs should not cost a timeout for every case.


@dataclass(frozen=True)
class Choices:
    """Which cases the user wants, and what counts as a failure."""

    profile: Sequence[str] = ()  # Every profile, if it is empty.
    only: Sequence[str] = ()
    known_failing: Path | None = None
    allow: Sequence[str] = ()
    strict: bool = False
    fail_on_skip: bool = True
    logs: Sequence[Path] = ()


class RuleCount(NamedTuple):
    """In how many cases a rule was checked, and what came of each breach."""

    checked: int
    failed: int
    excused: int
    warned: int


@dataclass
class Suite:
    """One run of a check. It exists before its plan does, so that it can report any error."""

    name: str
    choices: Choices = field(default_factory=Choices)
    plan: Plan = field(default_factory=lambda: Plan([], []))
    played: list[Played] = field(default_factory=list)
    seconds: float = 0
    stopped_by: str | None = "The check did not finish."
    gave_up: str | None = None  # Why the plan failed its subject without playing every case.
    _known: Sequence[known_failing.KnownFailure] = ()
    _search: service_log.Search | None = None
    _errors_in_a_row: int = 0
    # Every case that has ended, even if its turn to be reported has not come or it does not apply.
    ended: list[Played] = field(default_factory=list)

    def adopt(self, plan: Plan) -> None:
        """Take the plan, and refuse choices that do not fit it."""
        if plan.secrecy:
            self._search = service_log.Search(self.choices.logs, plan.secrecy)
            plan = replace(plan, cases=[*plan.cases, self._search.as_case()])
        self.plan = plan
        for pattern in self.choices.only if self.chosen() else ():  # Otherwise, see error().
            if not any(case.matches(pattern) for case in plan.cases):
                raise HarnessError(f"--only {quote(pattern)} matches no scenario.")
        for rule in self.choices.allow:
            if rule not in plan.rules:
                raise HarnessError(
                    f"--allow {quote(rule)} is not a rule. Use {either(plan.rules)}."
                )
        if self.choices.known_failing:
            self._known = known_failing.read(self.choices.known_failing, plan)

    def chosen(self) -> list[Case]:
        """The cases that --profile and --only select, including those that are left out."""
        profiles, patterns = self.choices.profile, self.choices.only or ["*"]
        cases = [
            case
            for case in self.plan.cases
            if case.profile
            and (not profiles or case.profile in profiles)
            and any(map(case.matches, patterns))
        ]
        if any(not case.left_out for case in cases):
            cases += [case for case in self.plan.cases if not case.profile]
        return cases

    def due(self) -> list[Case]:
        return [case for case in self.chosen() if not case.left_out]

    def run(self, rerun: Callable[[Case], str]) -> Iterator[Played]:
        """`rerun` gives the command that plays one case again."""
        started = time.monotonic()
        for played in self._play_all(lambda case: self._play(case, rerun(case))):
            self.seconds = time.monotonic() - started
            if played.result.applies:
                self.played.append(played)
                yield played
        self.seconds, self.stopped_by = time.monotonic() - started, None

    def _play_all(self, play: Callable[[Case], Played]) -> Iterator[Played]:
        try:
            yield from self.plan.schedule(play, [case for case in self.due() if case.profile])
        except StopEarly as reason:
            self.gave_up = str(reason)
            return
        if any(each.verdict not in ("skipped", "error") for each in self.played):
            yield from (play(case) for case in self.due() if not case.profile)

    def _play(self, case: Case, rerun: str) -> Played:
        if case.restarts and self._search:
            self._search.look_now()
        started = time.monotonic()
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            result = Result(skipped=f"not run, after {MAX_ERRORS_IN_A_ROW} errors in a row")
        else:
            try:
                result = case.play().without_passwords()
            except ClientError as error:
                result = Result(error=hide_passwords(str(error)))
            self._errors_in_a_row = self._errors_in_a_row + 1 if result.error else 0
        verdict, seconds = self._verdict(case, result), time.monotonic() - started
        played = Played(case, result, verdict, seconds, hide_passwords(rerun))
        self.ended.append(played)
        return played

    def _verdict(self, case: Case, result: Result) -> CaseVerdict:
        verdict = result.verdict(self.choices.strict)
        if verdict != "failed":
            return verdict
        failing = self.failing_rules(result)
        if any(not self._is_known(case, rule) for rule in failing):
            return "failed"
        if result.skipped:
            return "skipped"
        return "known-failing" if failing else "warned"

    def fails(self, finding: Finding) -> bool:
        return finding.fails(self.choices.strict) and finding.clause.id not in self.choices.allow

    def failing_rules(self, result: Result) -> list[str]:
        return list(dict.fromkeys(each.clause.id for each in result.findings if self.fails(each)))

    def _is_known(self, case: Case, rule: str) -> bool:
        return any(entry.excuses(case, rule) for entry in self._known)

    def by_rule(self) -> dict[str, RuleCount]:
        judged = [each for each in self.played if each.verdict not in ("skipped", "error")]
        counts = {}
        for rule in (each for each in self.plan.rules if each not in self.plan.idle_rules):
            broken = [each for each in judged if rule in each.result.broken()]
            failing = [each for each in broken if rule in self.failing_rules(each.result)]
            excused = sum(self._is_known(each.case, rule) for each in failing)
            checked = sum(rule in {*each.result.checked, *each.result.broken()} for each in judged)
            counts[rule] = RuleCount(
                checked, len(failing) - excused, excused, len(broken) - len(failing)
            )
        return counts

    def not_checked(self) -> dict[NotChecked, list[str]]:
        """What the verdict does not cover, with the ids of the cases that this touches."""
        gaps = [(case.left_out, case) for case in self.chosen() if case.left_out]
        ended = [*self.played, *(each for each in self.ended if not each.result.applies)]
        gaps += [(gap, each.case) for each in ended for gap in each.result.not_checked]
        cases: dict[NotChecked, list[str]] = {}
        for gap, case_id in dict.fromkeys((gap, case.id) for gap, case in gaps):
            cases.setdefault(gap, []).append(case_id)
        return cases

    def stale_entries(self) -> list[str]:
        """What is out of date in the known-failing file."""
        cases = self.plan.cases
        return [line for entry in self._known for line in entry.complaints(cases, self.played)]

    def refused_skips(self) -> str | None:
        verdicts = [each.verdict for each in self.played]
        skips = verdicts.count("skipped")
        # Without a verdict, the cause of that is the thing to mend.
        if not (skips and self.choices.fail_on_skip) or "error" in verdicts or self.error():
            return None
        sentences = [
            f"Skipped {counted(skips, 'case')}, and what was not checked cannot pass.",
            self.plan.skip_advice,
            "To accept skipped cases, pass --no-fail-on-skip.",
        ]
        return " ".join(filter(None, sentences))

    def error(self) -> str | None:
        """Why the run as a whole has no verdict."""
        if (
            self.stopped_by
            or self.gave_up
            or any(each.verdict != "skipped" for each in self.played)
        ):
            return self.stopped_by
        if self.played:
            why = "No scenario was executed: all were skipped, and a skip is never a pass."
            return f"{why} {self.plan.skip_advice}".strip()
        # Every plan has generated cases, so they are the cause only if --only asked for them.
        is_asked_for = self.choices.only or any(not case.as_file for case in self.chosen())
        if is_asked_for and (gaps := self.not_checked()):
            return " ".join(["No scenario was executed.", *(gap.how for gap in gaps)])
        written = dict.fromkeys(
            case.scenario for case in self.plan.cases if case.profile and not case.as_file
        )
        names = ", ".join(written)
        return f"No scenario was executed: none matches --profile and --only. There are: {names}."

    def outcome(self) -> tuple[int, str]:
        """The exit code, and the words for it."""
        verdicts = {each.verdict for each in self.played}
        if "error" in verdicts or self.error():
            return HARNESS_ERROR, "Harness error"
        if "failed" in verdicts or self.gave_up:
            return FAILED, "Broken contract"
        if self.stale_entries():
            return FAILED, "The known-failing file is out of date"
        if self.refused_skips():
            return FAILED, "Some cases were skipped"
        return PASSED, "Passed"
