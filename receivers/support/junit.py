"""Write a JUnit XML report."""

from collections.abc import Iterable
from io import BytesIO
from typing import Literal, NamedTuple

import junitparser

from receivers.support.text import printable, printable_lines

Outcome = Literal["passed", "failure", "error", "skipped"]

_ELEMENTS = {
    "failure": junitparser.Failure,
    "error": junitparser.Error,
    "skipped": junitparser.Skipped,
}


class TestCase(NamedTuple):
    """`message` is one line, and `details` may be many. Both may be untrusted text."""

    name: str
    outcome: Outcome = "passed"
    message: str = ""
    details: str = ""
    seconds: float | None = None


def report(
    suite_name: str, cases: Iterable[TestCase], properties: Iterable[tuple[str, str]] = ()
) -> bytes:
    """One suite as an XML document in UTF-8."""
    suite = junitparser.TestSuite(suite_name)
    suite.add_testcases([_element(suite_name, case) for case in cases])
    for name, value in properties:
        suite.add_property(name, printable(value))
    root = junitparser.JUnitXml()
    root.add_testsuite(suite)
    root.update_statistics()
    document = BytesIO()
    root.write(document)
    return document.getvalue()


def _element(suite_name: str, case: TestCase) -> junitparser.TestCase:
    element = junitparser.TestCase(printable(case.name), suite_name, case.seconds)
    # GitLab shows no `message` attribute, so the text repeats it.
    text = printable_lines("\n".join(filter(None, [case.message, case.details])))
    if case.outcome != "passed":
        result = _ELEMENTS[case.outcome](printable(case.message))
        result.text = text
        element.result = [result]
    elif text:
        element.system_out = text
    return element
