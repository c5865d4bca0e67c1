"""A suite's results as text for a person."""

from collections import Counter
from collections.abc import Iterator
from textwrap import indent

from receivers.conformance.plan import Played
from receivers.conformance.suite import RuleCount, Suite
from receivers.contract.rules import Clause
from receivers.support.text import counted, printable, printable_lines


def headline(played: Played) -> str:
    result = played.result
    return printable(result.error or result.skipped or ", ".join(result.broken()))


def explanation(suite: Suite, played: Played) -> str:
    """Why a case did not simply pass, with everything that is needed to fix it."""
    result = played.result
    parts = [f"Harness error: {result.error}"] if result.error else []
    for clause in dict.fromkeys(finding.clause for finding in result.findings):
        findings = Counter(finding for finding in result.findings if finding.clause == clause)
        level = "Allowed" if clause.id in suite.choices.allow else "Warning"
        level = "Broken" if any(map(suite.fails, findings)) else level
        parts.append(f"{level}: {clause.id} ({clause.mark}). {clause.sentence}")
        for finding, times in findings.items():
            repeats = f" ({times} times)" if times > 1 else ""
            parts.append(f"  [{finding.check}] {finding.happened}{repeats}")
    if result.timeline:
        parts += ["Timeline:", *(indent(line, "  ") for line in result.timeline)]
    if result.output:
        parts += ["The command's last output:", indent(result.output, "  | ")]
    parts.append(f"Rerun: {played.rerun}")
    return printable_lines("\n".join(parts))


class Details:
    """The text under each case's line. A warning is explained once, however many cases give it."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._told: dict[Clause, set[str]] = {}

    def of(self, played: Played) -> str:
        if played.verdict in ("failed", "error"):
            return explanation(self._suite, played)
        if played.verdict != "warned":
            return ""
        findings = played.result.findings
        is_new = any(finding.clause not in self._told for finding in findings)
        lines = []
        for finding in findings:
            told = self._told.setdefault(finding.clause, set())
            if finding.happened not in told:
                told.add(finding.happened)
                lines.append(f"[{finding.check}] {finding.happened}")
        return explanation(self._suite, played) if is_new else printable_lines("\n".join(lines))


def generated_breaches(suite: Suite) -> Iterator[str]:
    """For each rule that generated cases broke, the shortest of them as a scenario file."""
    for rule in suite.plan.rules:
        breaking = [
            (each, each.case.as_file)
            for each in suite.played
            if each.case.as_file
            and each.verdict in ("failed", "warned")
            and rule in each.result.broken()
        ]
        if breaking:
            shortest, as_file = min(breaking, key=lambda pair: pair[0].verdict != "failed")
            yield (
                f"{rule} was broken in {counted(len(breaking), 'generated case')}. "
                f"The shortest is {shortest.case.id}.\n"
                f"{indent(explanation(suite, shortest), '      ')}\n"
                "      To keep it, save these lines as a .toml file in a --scenarios folder:\n\n"
                f"{printable_lines(as_file().rstrip())}\n"
            )


def by_rule(suite: Suite) -> str:
    counts = suite.by_rule()
    width = max(map(len, counts), default=0)
    lines = [f"  {rule:<{width}}  {_fate(count)}" for rule, count in counts.items()]
    return "\n".join(["By rule:", *lines])


def _fate(count: RuleCount) -> str:
    if not count.checked:
        return "not checked"
    breaches = {"failed": count.failed, "known to fail": count.excused, "warned": count.warned}
    told = ", ".join(f"{words} in {number}" for words, number in breaches.items() if number)
    cases = counted(count.checked, "case")
    return f"{told} of {cases}" if told else f"kept in {cases}"


def not_checked(suite: Suite) -> str:
    lines = [
        printable(f"  {gap.what} ({counted(len(cases), 'case')}). {gap.how}")
        for gap, cases in suite.not_checked().items()
    ]
    return "\n".join(["Not checked:", *lines]) if lines else ""


def tally(suite: Suite) -> str:
    counts = Counter(each.verdict for each in suite.played)
    words = {"warned": "passed with warnings", "error": "could not be checked"}
    told = [f"{count} {words.get(verdict, verdict)}" for verdict, count in counts.most_common()]
    return f"{', '.join(told) or 'nothing ran'} in {suite.seconds:.1f} s"
