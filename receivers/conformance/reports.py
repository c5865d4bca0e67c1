"""The files that a check writes: JSON, JUnit XML, and today's failures."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from receivers.conformance import known_failing, wording
from receivers.conformance.plan import Played
from receivers.conformance.results import CaseVerdict, hide_passwords
from receivers.conformance.suite import HARNESS_ERROR, Suite
from receivers.contract import jsontext
from receivers.support import junit
from receivers.support.text import printable

_JUNIT_OUTCOMES: dict[CaseVerdict, junit.Outcome] = {
    "passed": "passed",
    "warned": "passed",
    "failed": "failure",
    "known-failing": "skipped",
    "skipped": "skipped",
    "error": "error",
}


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
            suite.stopped_by = printable(hide_passwords(str(error))) or "The check was interrupted."
            raise
        finally:
            self.write(suite)
        if self.record_failing and suite.outcome()[0] != HARNESS_ERROR and not suite.gave_up:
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
        "stopped_early": suite.gave_up,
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
                "harm": finding.harm,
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
    cases = [_junit_case(suite, played) for played in suite.played]
    # Whatever concerns the whole run must also be visible to a reader of this file alone.
    cases += [junit.TestCase("known-failing", "failure", line) for line in suite.stale_entries()]
    if skips := suite.refused_skips():
        cases.append(junit.TestCase("fail-on-skip", "failure", skips))
    if suite.gave_up:
        cases.append(junit.TestCase("stopped-early", "failure", suite.gave_up))
    if suite.stopped_by:
        cases.append(junit.TestCase("finished", "error", suite.stopped_by))
    elif error := suite.error():
        cases.append(junit.TestCase("something-executed", "failure", error))
    gaps = [f"{gap.what}. {gap.how}" for gap in suite.not_checked()]
    if gaps:
        cases.append(junit.TestCase("not-checked", "skipped", "Not checked:", "\n".join(gaps)))
    return junit.report(suite.name, cases, [("not-checked", gap) for gap in gaps])


def _junit_case(suite: Suite, played: Played) -> junit.TestCase:
    outcome = _JUNIT_OUTCOMES[played.verdict]
    message = wording.headline(played, wording.reasons(suite, played))
    if outcome == "skipped":
        message = f"{played.verdict}: {message}"
    details = "" if played.verdict == "passed" else wording.explanation(suite, played)
    return junit.TestCase(played.case.id, outcome, message, details, played.seconds)
