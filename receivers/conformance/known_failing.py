"""The known-failing file: failures that a team accepts until it has fixed them.

Each line is `NAME` or `PROFILE/NAME`, which may be a glob. After a colon come the rules that the
line excuses, as in `mb/63e5: diagnostics, payload`. A line with no rules excuses every rule.
"""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from receivers.conformance.plan import Case, Plan, Played
from receivers.support.files import FileMistake, read_text
from receivers.support.text import either, printable, quote, split_names

_HEADER = (
    "# Each line names a case and the rules that it may break. Remove a rule once it is kept.\n"
)


class KnownFailure(NamedTuple):
    pattern: str
    rules: Sequence[str]
    place: str

    def excuses(self, case: Case, rule: str) -> bool:
        return case.matches(self.pattern) and (not self.rules or rule in self.rules)

    def complaints(self, cases: Sequence[Case], played: Sequence[Played]) -> Iterator[str]:
        """Why this line is out of date, if it is."""
        entry = f"{printable(self.place)}: {quote(self.pattern)}"
        if not any(case.matches(self.pattern) for case in cases):
            yield f"{entry} matches no scenario. Write NAME, PROFILE/NAME or PROFILE/NAME: RULE."
        matching = [each for each in played if each.case.matches(self.pattern)]
        passing = [each for each in matching if each.verdict in ("passed", "warned")]
        if passing and not self.rules:
            yield f"{entry} now passes on {_ids(passing)}. Remove or narrow it."
        # A case that fails for another reason may not have got as far as the excused rule.
        judged = passing + [each for each in matching if each.verdict == "known-failing"]
        for rule in self.rules:
            if keeping := [each for each in judged if rule not in each.result.broken()]:
                yield f"{entry} now passes {rule} on {_ids(keeping)}. Remove or narrow it."


def read(path: Path, plan: Plan) -> list[KnownFailure]:
    entries = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        entry = line.partition("#")[0].strip()
        pattern, colon, rules = entry.rpartition(":")
        # A scenario's own name may hold a colon.
        if not colon or any(case.matches(entry) for case in plan.cases):
            pattern, rules = entry, ""
        for rule in split_names(rules):
            if rule not in plan.rules:
                cause = f"line {number}: {quote(rule)} is not a rule"
                raise FileMistake(path, cause, f" Use {either(plan.rules)}.")
        if entry:
            place = f"{path}, line {number}"
            entries.append(KnownFailure(pattern.strip(), split_names(rules), place))
    return entries


def text_of(failures: Sequence[tuple[Case, Sequence[str]]]) -> str:
    """A file that excuses exactly these rules on these cases."""
    lines = [f"{_pattern_for(case)}: {', '.join(rules)}\n" for case, rules in failures]
    return _HEADER + "".join(lines)


def _pattern_for(case: Case) -> str:
    # A `#` would start a comment, and a space at the end would be dropped.
    return re.sub(r"#|\s$", "?", glob.escape(case.id))


def _ids(played: Sequence[Played]) -> str:
    more = f" and {len(played) - 5} more" if len(played) > 5 else ""
    return ", ".join(each.case.id for each in played[:5]) + more
