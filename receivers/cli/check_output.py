"""What check-sender and check-receiver print."""

import threading
import time
from collections.abc import Hashable, Iterator
from textwrap import indent

import click

from receivers.conformance import wording
from receivers.conformance.plan import Played
from receivers.conformance.results import HarnessError
from receivers.conformance.suite import Suite
from receivers.support.text import counted, printable

QUIET_SECONDS = 5  # After this long with no output, the check says what it is waiting for.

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
    """One line for each case. The summary explains those that did not pass."""
    printed_at, is_over = time.monotonic(), threading.Event()

    def show_progress() -> None:
        while not is_over.wait(QUIET_SECONDS):
            if time.monotonic() - printed_at > QUIET_SECONDS / 2:
                click.echo(f"      {wording.status(suite)}", err=True)

    threading.Thread(target=show_progress, daemon=True).start()
    told: set[Hashable] = set()
    try:
        for played in cases:
            # Hundreds of generated cases would bury the rest.
            if played.case.as_file and played.verdict != "error":
                continue
            _print_case(suite, played, told)
            printed_at = time.monotonic()
    finally:
        is_over.set()
    if generated := sum(1 for each in suite.played if each.case.as_file):
        click.echo(f"      Played {counted(generated, 'generated case')}.")


def _print_case(suite: Suite, played: Played, told: set[Hashable]) -> None:
    """A warning, or a reason to skip, is shown on the first line that has it and joins `told`."""
    note, findings = printable(played.case.title), wording.reasons(suite, played)
    if played.verdict == "warned":
        findings = [each for each in findings if wording.symptom(each) not in told]
        told.update(map(wording.symptom, findings))
        played = played if findings else played._replace(verdict="passed")
    if played.verdict == "skipped" and played.result.skipped not in told:
        told.add(played.result.skipped)
        note = wording.headline(played, findings)
    elif played.verdict == "known-failing":
        note = wording.headline(played, findings)
    elif played.verdict in ("warned", "failed"):
        note += f" [{wording.headline(played, findings)}]"
    if played.result.not_checked and played.verdict in ("passed", "warned"):
        note += " [not fully checked]"
    _print_line(played, note)


def _print_line(played: Played, note: str) -> None:
    badge, colour = _BADGES[played.verdict]
    click.echo(f"{click.style(f'{badge:<6}', fg=colour, bold=True)}{played.case.id}  {note}")


def print_summary(suite: Suite) -> int:
    """Returns the exit code."""
    for played, text in wording.causes(suite):
        click.echo()
        _print_line(played, printable(played.case.title))
        click.echo(indent(text, " " * 6))
    if not suite.error():
        parts = [*wording.generated_breaches(suite), wording.by_rule(suite)]
        for part in filter(None, [*parts, wording.not_checked(suite), wording.harms(suite)]):
            click.echo(f"\n{part}")
    problems = [*suite.stale_entries(), suite.refused_skips(), suite.gave_up, suite.error()]
    for problem in filter(None, problems):
        click.secho(f"\n{problem}", fg="red")
    exit_code, words = suite.outcome()
    click.secho(f"\n{words}: {wording.tally(suite)}", fg="red" if exit_code else "green")
    return exit_code
