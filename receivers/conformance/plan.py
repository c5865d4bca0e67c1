"""What a check gives to the suite: its cases, its rules, and a way to play them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from receivers.conformance.results import CaseVerdict, NotChecked, Result
from receivers.contract.rules import Clause

DEFAULT_SEED = 1


class StopEarly(Exception):
    """The subject fails, and playing more cases would show nothing new. The message says why.

    A case or a plan's `schedule` may raise it. The check then exits 1.
    """


class Case(NamedTuple):
    """One scenario on one profile. A case about the whole run has "" as its profile."""

    profile: str
    scenario: str
    title: str
    play: Callable[[], Result]
    # Set when the case needs a flag that was not given. It is then reported as not checked.
    left_out: NotChecked | None = None
    # Set for a generated case, and returns it as the text of a scenario file. The report shows
    # only the first generated case that breaks each rule, so list the shortest ones first.
    as_file: Callable[[], str] | None = None
    # Whether --seed draws it. The command that plays it again then names the seed.
    is_seeded: bool = False
    # Whether it plays every chosen profile at once. That command must then choose the same ones.
    mixes_profiles: bool = False
    # Whether it restarts the service. That may empty its log, so --log searches before it too.
    restarts: bool = False

    @property
    def id(self) -> str:
        return f"{self.profile}/{self.scenario}" if self.profile else self.scenario

    def matches(self, pattern: str) -> bool:
        return fnmatchcase(self.scenario, pattern) or fnmatchcase(self.id, pattern)


class Played(NamedTuple):
    case: Case
    result: Result
    verdict: CaseVerdict
    seconds: float
    rerun: str


class Secrecy(NamedTuple):
    """What --log searches for."""

    rule: Clause  # The rule that a token in a log breaks.
    # Called after the last case. It maps each token to words such as "the token of run gwr_1".
    tokens: Callable[[], Mapping[str, str]]


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    # The id of every rule that a finding can name, in the order of the summary.
    rules: Collection[str]
    # Calls the function on each case, as `map` does. It may play several cases at once.
    schedule: Callable[[Callable[[Case], Played], Sequence[Case]], Iterable[Played]] = map
    # Those of `rules` that belong only to profiles that were not chosen. The summary omits them.
    idle_rules: Collection[str] = ()
    # A sentence for the end of a run that skipped cases: how to have them played or left out.
    skip_advice: str = ""
    secrecy: Secrecy | None = None
