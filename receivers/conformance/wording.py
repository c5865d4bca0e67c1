"""A suite's results as text for a person."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from textwrap import indent

from receivers.conformance import progress
from receivers.conformance.plan import Played
from receivers.conformance.results import HARMS, Finding
from receivers.conformance.suite import RuleCount, Suite
from receivers.support.text import counted, printable, printable_lines

_NAMES_SHOWN = 4
_FINDINGS_SHOWN = 5  # For each rule.


def symptom(finding: Finding) -> Hashable:
    """Findings with the same symptom are taken to have the same cause."""
    return finding.harm, finding.clause, finding.check


def reasons(suite: Suite, played: Played) -> list[Finding]:
    """The findings that gave the case its verdict. A warning is no reason for a failure."""
    findings = played.result.findings
    return list(filter(suite.fails, findings)) or findings


def headline(played: Played, findings: Sequence[Finding]) -> str:
    """The harms of these findings in plain words, and then their rules."""
    result = played.result
    if played.verdict in ("error", "skipped"):
        return printable(result.error or result.skipped or "")
    harms = {finding.harm for finding in findings}
    words = ". ".join(words for harm, words in HARMS.items() if harm in harms)
    rules = dict.fromkeys(finding.clause.id for finding in findings)
    return ": ".join(filter(None, [words, ", ".join(rules)]))


def explanation(suite: Suite, played: Played, shown: Sequence[Finding] | None = None) -> str:
    """Why a case did not simply pass, with everything that is needed to fix it."""
    result = played.result
    parts = [f"Harness error: {result.error}"] if result.error else []
    worst_first = sorted(
        result.findings if shown is None else shown,
        key=lambda each: (not each.harm, not suite.fails(each)),
    )
    for harm, clause in dict.fromkeys((each.harm, each.clause) for each in worst_first):
        findings = Counter(f for f in worst_first if (f.harm, f.clause) == (harm, clause))
        level = "Allowed" if clause.id in suite.choices.allow else "Warning"
        level = "Broken" if any(map(suite.fails, findings)) else level
        lead = f"{HARMS[harm]}. " if harm else ""
        parts.append(f"{lead}{level}: {clause.id} ({clause.mark}). {clause.sentence}")
        for finding, times in list(findings.items())[:_FINDINGS_SHOWN]:
            repeats = f" ({times} times)" if times > 1 else ""
            parts.append(f"  [{finding.check}] {finding.happened}{repeats}")
        if len(findings) > _FINDINGS_SHOWN:
            parts.append(f"  The JSON report has {len(findings) - _FINDINGS_SHOWN} more.")
    if result.timeline:
        parts += ["Timeline:", *(indent(line, "  ") for line in result.timeline)]
    if result.output:
        parts += ["The command's last output:", indent(result.output, "  | ")]
    parts.append(f"Rerun: {played.rerun}")
    return printable_lines("\n".join(parts))


def causes(suite: Suite) -> Iterator[tuple[Played, str]]:
    """Each cause once: the shortest case that shows it, and its explanation. The worst are first.

    A case is explained only if it shows something that no shorter case has shown.
    """
    by_length = sorted(suite.played, key=lambda each: len(each.result.timeline))
    written = [each for each in by_length if not each.case.as_file]
    errors = [(each, {each.result.error}) for each in by_length if each.verdict == "error"]
    for played, _, alike in _first_with_each(errors):
        yield played, explanation(suite, played) + alike

    warned = [each for each in written if each.verdict == "warned"]
    warnings = {symptom(finding) for each in warned for finding in each.result.findings}
    failed = [each for each in written if each.verdict == "failed"]
    for played, _, alike in _first_with_each(_with_symptoms(suite, failed)):
        # A warning that other cases share is told once, by one of them.
        findings = played.result.findings
        shown = [each for each in findings if suite.fails(each) or symptom(each) not in warnings]
        warnings |= set(map(symptom, shown))
        yield played, explanation(suite, played, shown) + alike

    for played, new, alike in _first_with_each(_with_symptoms(suite, warned)):
        shown = [each for each in played.result.findings if symptom(each) in new]
        yield played, explanation(suite, played, shown) + alike


def _with_symptoms(suite: Suite, cases: Sequence[Played]) -> list[tuple[Played, set[Hashable]]]:
    return [(each, set(map(symptom, reasons(suite, each)))) for each in cases]


def _first_with_each(
    cases: Sequence[tuple[Played, AbstractSet[Hashable]]],
) -> Iterator[tuple[Played, AbstractSet[Hashable], str]]:
    """Each case with new symptoms, those symptoms, and the lines that count its like."""
    told: set[Hashable] = set()
    for played, symptoms in cases:
        if new := symptoms - told:
            told |= new
            shared = {each.case.id: its & new for each, its in cases if each is not played}
            alike = {
                "The same": [name for name, its in shared.items() if its == new],
                "A part of this": [name for name, its in shared.items() if its and its != new],
            }
            lines = [
                f"\n{what} happened in {counted(len(names), 'more case')}: {_some(names)}."
                for what, names in alike.items()
                if names
            ]
            yield played, new, "".join(lines)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return printable(", ".join(names[:_NAMES_SHOWN]) + more)


def status(suite: Suite) -> str:
    """How far the run is, and what it is waiting for."""
    line = f"Played {len(suite.ended)} of {counted(len(suite.due()), 'case')}."
    waits = Counter(progress.waits())
    words = [what if count == 1 else f"{what} ({count} cases)" for what, count in waits.items()]
    return f"{line} Waiting for {_some(words)}." if words else line


def harms(suite: Suite) -> str:
    """The harms that fail the run."""
    counts = Counter(
        harm
        for each in suite.played
        if each.verdict == "failed"
        for harm in {finding.harm for finding in each.result.findings if suite.fails(finding)}
    )
    lines = [
        f"  {words} ({harm}, in {counted(counts[harm], 'case')})."
        for harm, words in HARMS.items()
        if counts[harm]
    ]
    return "\n".join(["Harm:", *lines]) if lines else ""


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
    lines = [f"  {rule:<{width}}  {_outcomes(count)}" for rule, count in counts.items()]
    return "\n".join(["By rule:", *lines])


def _outcomes(count: RuleCount) -> str:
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
