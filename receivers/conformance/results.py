"""What a check finds in one case."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from receivers.contract.rules import Clause

CaseVerdict = Literal["passed", "warned", "failed", "known-failing", "skipped", "error"]

Harm = Literal["lost", "wrong", "stranger", "leak"]
HARMS: dict[Harm, str] = {
    "lost": "A notice or a callback is lost",
    "wrong": "A run ends up wrong",
    "stranger": "A stranger can change a run",
    "leak": "A token leaks",
}


_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+@")


def hide_passwords(text: str) -> str:
    """`text` without the password of any URL in it."""
    return _PASSWORD.sub(r"\1***@", text)


class HarnessError(Exception):
    """The check could not be made, so it says nothing about the contract."""


class Finding(NamedTuple):
    """A breach of `clause`. `check` is a short name for the comparison that found it.

    `harm` is what the case saw the breach do. It never follows from the rule's id alone.
    """

    check: str
    clause: Clause
    happened: str
    harm: Harm | None = None

    def fails(self, strict: bool) -> bool:
        return strict or self.harm is not None or self.clause.mark == "agreed"


class NotChecked(NamedTuple):
    """Something that the verdict does not cover, and a sentence that says how to check it."""

    what: str
    how: str


@dataclass
class Result:
    """What one scenario showed on one profile."""

    findings: list[Finding] = field(default_factory=list)
    # The ids of the rules that this case put to the test, whether they were kept or broken.
    checked: set[str] = field(default_factory=set)
    not_checked: list[NotChecked] = field(default_factory=list)
    timeline: list[str] = field(default_factory=list)
    output: str = ""
    error: str | None = None
    # Why the case could not be played, and how to mend that. A skip fails the run by default.
    skipped: str | None = None
    # False if the subject rightly lacks what the case needs. `not_checked` then says what that is.
    applies: bool = True

    def broken(self) -> list[str]:
        """The ids of the broken rules, in the order in which they were found."""
        return list(dict.fromkeys(finding.clause.id for finding in self.findings))

    def without_passwords(self) -> "Result":
        return replace(
            self,
            findings=[
                each._replace(happened=hide_passwords(each.happened)) for each in self.findings
            ],
            timeline=[hide_passwords(line) for line in self.timeline],
            output=hide_passwords(self.output),
            error=self.error and hide_passwords(self.error),
        )

    def verdict(self, strict: bool) -> CaseVerdict:
        if self.error:
            return "error"
        if any(finding.fails(strict) for finding in self.findings):
            return "failed"
        if self.skipped:
            return "skipped"
        return "warned" if self.findings else "passed"
