"""The files that a check writes: JSON, JUnit XML, and today's failures."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import junitparser

from receivers.conformance import known_failing, wording
from receivers.conformance.plan import Played
from receivers.conformance.suite import HARNESS_ERROR, Suite
from receivers.contract import jsontext
from receivers.support.text import printable


@dataclass(frozen=True)
class ReportFiles:
    json: Path | None = None
    junit: Path | None = None
    record_failing: Path | None = None

    @contextmanager
    def kept_true(self, suite: Suite) -> Iterator[None]:
        """Make the reports describe this run, however it ends.

        They first say that the check did not finish, in case the process is killed. That first
        write also finds a path that cannot be written before any case is played.
        """
        self.write(suite, is_last=False)
        try:
            yield
        except BaseException as error:
            suite.stopped_by = printable(str(error)) or "The check was interrupted."
            raise
        finally:
            self.write(suite)
        if self.record_failing and suite.outcome()[0] != HARNESS_ERROR:
            failures = [(each.case, suite.failing_rules(each.result)) for each in suite.played]
            text = known_failing.text_of([(case, rules) for case, rules in failures if rules])
            _write(self.record_failing, text.encode())

    def write(self, suite: Suite, *, is_last: bool = True) -> None:
        for path, render in (self.json, as_json), (self.junit, as_junit):
            # A pipe such as /dev/stdout must get only one document.
            if path and (is_last or path.is_file() or not path.exists()):
                _write(path, render(suite))


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def as_json(suite: Suite) -> bytes:
    report = {
        "version": 1,
        "check": suite.name,
        "exit_code": suite.outcome()[0],
        "counts": Counter(each.verdict for each in suite.played),
        "error": suite.error(),
        "stale_known_failing": suite.stale_entries(),
        "rules": {rule: count._asdict() for rule, count in suite.by_rule().items()},
        "not_checked": [
            {**gap._asdict(), "cases": cases} for gap, cases in suite.not_checked().items()
        ],
        "cases": [_json_case(suite, played) for played in suite.played],
    }
    return (jsontext.dumps(report, indent=2) + "\n").encode()


def _json_case(suite: Suite, played: Played) -> dict[str, object]:
    case, result, verdict, seconds, rerun = played
    return {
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
                "fails": suite.fails(finding),
            }
            for finding in result.findings
        ],
        "error": result.error,
        "skipped": result.skipped,
        "timeline": result.timeline,
        "output": result.output,
        "rerun": rerun,
    }


def as_junit(suite: Suite) -> bytes:
    tests = junitparser.TestSuite(suite.name)
    for played in suite.played:
        tests.add_testcase(_junit_case(suite, played))
    # Whatever concerns the whole run must also be visible to a reader of this file alone.
    overall: list[tuple[str, junitparser.junitparser.FinalResult]] = [
        ("known-failing", junitparser.Failure(line)) for line in suite.stale_entries()
    ]
    if skips := suite.refused_skips():
        overall.append(("fail-on-skip", junitparser.Failure(skips)))
    if suite.stopped_by:
        overall.append(("finished", junitparser.Error(suite.stopped_by)))
    elif error := suite.error():
        overall.append(("something-executed", junitparser.Failure(error)))
    for name, result in overall:
        case = junitparser.TestCase(name, suite.name)
        case.result = [result]
        tests.add_testcase(case)
    for gap in suite.not_checked():
        tests.add_property("not-checked", printable(f"{gap.what}. {gap.how}"))
    report = junitparser.JUnitXml()
    report.add_testsuite(tests)
    report.update_statistics()
    document = BytesIO()
    report.write(document)
    return document.getvalue()


def _junit_case(suite: Suite, played: Played) -> junitparser.TestCase:
    case = junitparser.TestCase(played.case.id, suite.name, played.seconds)
    message, why = wording.headline(played), wording.explanation(suite, played)
    if played.verdict in ("failed", "error"):
        failure = (junitparser.Error if played.result.error else junitparser.Failure)(message)
        failure.text = why
        case.result = [failure]
    elif played.verdict in ("skipped", "known-failing"):
        case.result = [junitparser.Skipped(f"{played.verdict}: {message}")]
    if played.verdict in ("warned", "known-failing"):
        case.system_out = why
    return case
