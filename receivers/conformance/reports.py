"""A suite's results as text, JSON and JUnit XML."""

from collections import Counter
from textwrap import indent

import junitparser

from receivers.conformance.suite import Played, Suite
from receivers.protocol import jsontext
from receivers.support.text import printable, printable_lines


def explanation(played: Played, strict: bool) -> str:
    """Why a case did not simply pass, with all that it takes to mend it."""
    result = played.result
    parts = [f"Harness error: {result.error}"] if result.error else []
    for clause in dict.fromkeys(finding.clause for finding in result.findings):
        findings = [finding for finding in result.findings if finding.clause == clause]
        level = "Broken" if any(finding.fails(strict) for finding in findings) else "Warning"
        parts.append(f"{level}: {clause.id} ({clause.mark}). {clause.sentence}")
        parts += [f"  [{finding.check}] {finding.happened}" for finding in findings]
    if result.timeline:
        parts += ["Timeline:", *(f"  {line}" for line in result.timeline)]
    if result.output:
        parts += ["The adapter's last output:", indent(result.output, "  | ")]
    parts.append(f"Rerun: {played.rerun}")
    return printable_lines("\n".join(parts))


def headline(played: Played) -> str:
    result = played.result
    rules = ", ".join(dict.fromkeys(finding.clause.id for finding in result.findings))
    return printable(result.error or result.skipped or rules)


def tally(suite: Suite) -> str:
    counts = Counter(each.verdict for each in suite.played)
    words = {"warned": "passed with warnings", "error": "could not be checked"}
    told = [f"{count} {words.get(verdict, verdict)}" for verdict, count in counts.most_common()]
    return f"{', '.join(told) or 'nothing ran'} in {suite.seconds:.1f} s"


def as_json(suite: Suite) -> bytes:
    report = {
        "version": 1,
        "check": suite.name,
        "exit_code": suite.exit_code(),
        "counts": Counter(each.verdict for each in suite.played),
        "error": suite.nothing_executed(),
        "stale_known_failing": suite.stale_entries(),
        "cases": [
            {
                "id": case.id,
                "profile": case.profile,
                "scenario": case.scenario,
                "title": case.title,
                "verdict": verdict,
                "seconds": round(seconds, 3),
                "findings": [
                    {
                        "check": finding.check,
                        "rule": finding.clause.id,
                        "mark": finding.clause.mark,
                        "sentence": finding.clause.sentence,
                        "happened": finding.happened,
                        "fails": finding.fails(suite.strict),
                    }
                    for finding in result.findings
                ],
                "error": result.error,
                "skipped": result.skipped,
                "timeline": result.timeline,
                "output": result.output,
                "rerun": rerun,
            }
            for case, result, verdict, seconds, rerun in suite.played
        ],
    }
    return (jsontext.dumps(report, indent=2) + "\n").encode()


def as_junit(suite: Suite) -> junitparser.JUnitXml:
    tests = junitparser.TestSuite(suite.name)
    for played in suite.played:
        case = junitparser.TestCase(played.case.id, suite.name, played.seconds)
        message, why = headline(played), explanation(played, suite.strict)
        if played.verdict in ("failed", "error"):
            fault = (junitparser.Error if played.result.error else junitparser.Failure)(message)
            fault.text = why
            case.result = [fault]
        elif played.verdict in ("skipped", "known-failing"):
            case.result = [junitparser.Skipped(f"{played.verdict}: {message}")]
        if played.verdict in ("warned", "known-failing"):
            case.system_out = why
        tests.add_testcase(case)
    # What fails the run as a whole must also fail it for a reader of this file alone.
    overall = [("known-failing", junitparser.Failure(line)) for line in suite.stale_entries()]
    if why_not := suite.nothing_executed():
        overall.append(("something-executed", junitparser.Failure(why_not)))
    for name, failure in overall:
        case = junitparser.TestCase(name, suite.name)
        case.result = [failure]
        tests.add_testcase(case)
    report = junitparser.JUnitXml()
    report.add_testsuite(tests)
    report.update_statistics()
    return report
