"""Choose cases, run them, and decide the exit code."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from receivers.client import ClientError
from receivers.conformance.files import KnownFailure
from receivers.conformance.results import CaseVerdict, HarnessError, Result
from receivers.support.text import printable, quote

PASSED, BROKEN_CONTRACT, HARNESS_ERROR = 0, 1, 2
MAX_ERRORS_IN_A_ROW = 3  # an adapter that always hangs should not cost a timeout for every case


class Case(NamedTuple):
    profile: str
    scenario: str
    title: str
    play: Callable[[], Result]

    @property
    def id(self) -> str:
        return f"{self.profile}/{self.scenario}"

    def matches(self, pattern: str) -> bool:
        return fnmatchcase(self.scenario, pattern) or fnmatchcase(self.id, pattern)


class Played(NamedTuple):
    case: Case
    result: Result
    verdict: CaseVerdict
    seconds: float
    rerun: str


@dataclass
class Suite:
    name: str
    cases: Sequence[Case]
    profiles: Sequence[str]
    only: Sequence[str]
    known_failing: Sequence[KnownFailure]
    strict: bool
    rerun: Callable[[Case], str]
    played: list[Played] = field(default_factory=list)
    seconds: float = 0
    _errors_in_a_row: int = 0

    def __post_init__(self) -> None:
        for pattern in self.only if self.chosen() else ():  # or nothing_executed() says so
            if not any(case.matches(pattern) for case in self.cases):
                raise HarnessError(f"--only {quote(pattern)} matches no scenario.")

    def chosen(self) -> list[Case]:
        return [
            case
            for case in self.cases
            if case.profile in self.profiles and any(map(case.matches, self.only or ["*"]))
        ]

    def run(self, pool: Executor | None = None) -> Iterator[Played]:
        """In the cases' order, even if a pool plays several at once."""
        started = time.monotonic()
        for played in (pool.map if pool else map)(self._play, self.chosen()):
            self.played.append(played)
            self.seconds = time.monotonic() - started
            yield played

    def _play(self, case: Case) -> Played:
        started = time.monotonic()
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            result = Result(skipped=f"not run, after {MAX_ERRORS_IN_A_ROW} errors in a row")
        else:
            try:
                result = case.play()
            except ClientError as error:
                result = Result(error=str(error))
            self._errors_in_a_row = self._errors_in_a_row + 1 if result.error else 0
        verdict = result.verdict(self.strict)
        if verdict == "failed" and any(case.matches(k.pattern) for k in self.known_failing):
            verdict = "known-failing"
        return Played(case, result, verdict, time.monotonic() - started, self.rerun(case))

    def stale_entries(self) -> list[str]:
        """Known failures that no longer say anything true."""
        stale = []
        for pattern, place in self.known_failing:
            entry = f"{printable(place)}: {quote(pattern)}"
            passing = [
                each.case.id
                for each in self.played
                if each.verdict in ("passed", "warned") and each.case.matches(pattern)
            ]
            if passing:
                stale.append(f"{entry} now passes on {', '.join(passing)}. Remove or narrow it.")
            elif not any(case.matches(pattern) for case in self.cases):
                stale.append(f"{entry} matches no scenario. Write NAME or PROFILE/NAME.")
        return stale

    def nothing_executed(self) -> str | None:
        if any(each.verdict != "skipped" for each in self.played):
            return None
        if self.played:
            return "No scenario was executed: all were skipped, and a skip is never a pass."
        names = ", ".join(dict.fromkeys(case.scenario for case in self.cases))
        return f"No scenario was executed: none matches --profile and --only. There are: {names}."

    def exit_code(self) -> int:
        verdicts = {each.verdict for each in self.played}
        if "error" in verdicts or self.nothing_executed():
            return HARNESS_ERROR
        return BROKEN_CONTRACT if "failed" in verdicts or self.stale_entries() else PASSED
