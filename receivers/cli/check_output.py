"""What check-sender and check-receiver print."""

from collections.abc import Iterator
from textwrap import indent

import click

from receivers.conformance import wording
from receivers.conformance.plan import Played
from receivers.conformance.results import HarnessError
from receivers.conformance.suite import Suite
from receivers.support.text import printable

_BADGES = {
    "passed": ("PASS", "green"),
    "warned": ("WARN", "yellow"),
    "failed": ("FAIL", "red"),
    "known-failing": ("KNOWN", "yellow"),
    "skipped": ("SKIP", "yellow"),
    "error": ("ERROR", "red"),
}


def print_list(suite: Suite) -> None:
    if not suite.chosen():
        raise HarnessError("No scenario matches --profile and --only.")
    for case in suite.chosen():
        if not (case.left_out and case.as_file):
            note = f" (Not played. {case.left_out.how})" if case.left_out else ""
            click.echo(printable(f"{case.id}  {case.title}{note}"))


def print_cases(suite: Suite, cases: Iterator[Played]) -> None:
    details = wording.Details(suite)
    generated, total = 0, sum(1 for case in suite.due() if case.as_file)
    for played in cases:
        # Hundreds of generated cases would bury the rest, so the summary groups them by rule.
        if played.case.as_file and played.verdict != "error":
            generated += 1
            if generated % 100 == 0 or generated == total:
                click.echo(f"      Played {generated} of {total} generated cases.")
            continue
        badge, colour = _BADGES[played.verdict]
        note = printable(played.case.title)
        if played.verdict in ("skipped", "known-failing"):
            note = wording.headline(played)
        elif played.verdict == "warned":
            note += f" [{wording.headline(played)}]"
        if played.result.not_checked and played.verdict in ("passed", "warned"):
            note += " [not fully checked]"
        click.secho(f"{badge:<6}", fg=colour, bold=True, nl=False)
        click.echo(f"{played.case.id}  {note}")
        if text := details.of(played):
            click.echo(indent(text, " " * 6) + "\n")


def print_summary(suite: Suite) -> int:
    """Returns the exit code."""
    if not suite.error():
        parts = [*wording.generated_breaches(suite), wording.by_rule(suite)]
        for part in filter(None, [*parts, wording.not_checked(suite)]):
            click.echo(f"\n{part}")
    for problem in filter(None, (*suite.stale_entries(), suite.refused_skips(), suite.error())):
        click.secho(f"\n{problem}", fg="red")
    exit_code, words = suite.outcome()
    click.secho(f"\n{words}: {wording.tally(suite)}", fg="red" if exit_code else "green")
    return exit_code
