"""What a check finds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from receivers.protocol.contract import Clause

CaseVerdict = Literal["passed", "warned", "failed", "known-failing", "skipped", "error"]


class HarnessError(Exception):
    """The check could not be made, so it says nothing of the contract."""


class Finding(NamedTuple):
    """A breach of `clause`. `check` names the question that was asked of the journal."""

    check: str
    clause: Clause
    happened: str
    always_fails: bool = False

    def fails(self, strict: bool) -> bool:
        return strict or self.always_fails or self.clause.mark == "agreed"


@dataclass
class Result:
    """What one scenario showed on one profile."""

    findings: list[Finding] = field(default_factory=list)
    timeline: list[str] = field(default_factory=list)
    output: str = ""
    error: str | None = None
    skipped: str | None = None

    def verdict(self, strict: bool) -> CaseVerdict:
        if self.error:
            return "error"
        if self.skipped:
            return "skipped"
        if any(finding.fails(strict) for finding in self.findings):
            return "failed"
        return "warned" if self.findings else "passed"
