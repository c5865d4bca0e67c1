"""A suite's results as text for a person."""

from collections import Counter
from collections.abc import Hashable, Iterator
from textwrap import indent

from receivers.conformance import progress
from receivers.conformance.plan import Played
from receivers.conformance.results import HARMS, Finding
from receivers.conformance.suite import RuleCount, Suite
from receivers.support.text import counted, printable, printable_lines

_NAMES_SHOWN = 4


def headline(played: Played) -> str:
    """The harms in plain words, and then the broken rules."""
    result = played.result
    if played.verdict in ("error", "skipped"):
        return printable(result.error or result.skipped or "")
    harms = {finding.harm for finding in result.findings}
    words = ". ".join(words for harm, words in HARMS.items() if harm in harms)
    return ": ".join(filter(None, [words, ", ".join(result.broken())]))


def explanation(suite: Suite, played: Played) -> str:
    """Why a case did not simply pass, with everything that is needed to fix it."""
    result = played.result
    parts = [f"Harness error: {result.error}"] if result.error else []
    worst_first = sorted(result.findings, key=lambda each: (not each.harm, not suite.fails(each)))
    for harm, clause in dict.fromkeys((each.harm, each.clause) for each in worst_first):
        findings = Counter(f for f in worst_first if (f.harm, f.clause) == (harm, clause))
        level = "Allowed" if clause.id in suite.choices.allow else "Warning"
        level = "Broken" if any(map(suite.fails, findings)) else level
        lead = f"{HARMS[harm]}. " if harm else ""
        parts.append(f"{lead}{level}: {clause.id} ({clause.mark}). {clause.sentence}")
        for finding, times in findings.items():
            repeats = f" ({times} times)" if times > 1 else ""
            parts.append(f"  [{finding.check}] {finding.happened}{repeats}")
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
    order = ("error", "failed", "warned")
    cases = [
        (each, _symptoms(suite, each))
        for each in suite.played
        if each.verdict in order and (each.verdict == "error" or not each.case.as_file)
    ]
    cases.sort(key=lambda pair: (order.index(pair[0].verdict), len(pair[0].result.timeline)))
    told: set[Hashable] = set()
    for played, symptoms in cases:
        if new := symptoms - told:
            told |= new
            alike = [each.case.id for each, its in cases if its & new and each is not played]
            text = explanation(suite, played)
            if alike:
                text += (
                    f"\nThe same happened in {counted(len(alike), 'more case')}: {_some(alike)}."
                )
            yield played, text


def _symptoms(suite: Suite, played: Played) -> set[Hashable]:
    def symptom(finding: Finding) -> Hashable:
        return finding.harm, finding.clause, finding.check, suite.fails(finding)

    result = played.result
    return {result.error} if result.error else set(map(symptom, result.findings))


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
