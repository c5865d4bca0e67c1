"""receivers check-sender, receivers check-receiver"""

import glob
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from textwrap import indent
from typing import Any

import click

from receivers.app import PROFILES
from receivers.cli import options
from receivers.client import Client
from receivers.conformance import reports
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.files import read_known_failing
from receivers.conformance.receiver import check as receiver_check
from receivers.conformance.results import HarnessError, Result
from receivers.conformance.sender import check as sender_check
from receivers.conformance.sender import scenario as sender_scenarios
from receivers.conformance.suite import HARNESS_ERROR, Case, Suite
from receivers.protocol.contract import SetupError
from receivers.protocol.settings import split_names
from receivers.server import Server
from receivers.support.processes import catch_ending_signals
from receivers.support.text import printable

_BADGES = {
    "passed": ("PASS", "green"),
    "warned": ("WARN", "yellow"),
    "failed": ("FAIL", "red"),
    "known-failing": ("KNOWN", "yellow"),
    "skipped": ("SKIP", "yellow"),
    "error": ("ERROR", "red"),
}
_FILE = click.Path(dir_okay=False, path_type=Path)
_DEFAULT_TIMEOUT = 30


@dataclass
class _Shared:
    """The options of both checks."""

    profile: tuple[str, ...]
    only: tuple[str, ...]
    scenarios: Path | None
    known_failing: Path | None
    junit: Path | None
    json: Path | None
    timeout: float
    strict: bool


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    for option in reversed(
        [
            click.option("--profile", type=click.Choice(list(PROFILES)), multiple=True),
            click.option("--only", metavar="GLOB", multiple=True, help="NAME or PROFILE/NAME."),
            click.option("--scenarios", type=folder, help="Run these instead of the shipped ones."),
            click.option("--known-failing", type=_FILE, help="One NAME or PROFILE/NAME a line."),
            click.option("--junit", type=_FILE, help="Write a JUnit XML report."),
            click.option("--json", type=_FILE, help="Write a JSON report."),
            click.option(
                "--timeout",
                metavar="S",
                type=options.Number(0, 86_400, min_open=True),
                default=_DEFAULT_TIMEOUT,
                show_default=True,
                help="For each start of the adapter, or each request to the receiver.",
            ),
            click.option("--strict", is_flag=True, help="Fail on assumed rules too."),
        ]
    ):
        command = option(command)
    return command


@click.command(context_settings={"allow_interspersed_args": False})
@_shared_options
@click.option("--reason-kind", metavar="NAME", multiple=True, help="Accept this one too.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 16),
    default=2,
    show_default=True,
    help="Cases at once. Use 1 for an adapter that cannot run beside itself.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check_sender(
    command: tuple[str, ...], reason_kind: tuple[str, ...], jobs: int, **given: Any
) -> None:
    """Test a sender, by starting its adapter COMMAND once for each scenario.

    Exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = _Shared(**given)
    adapter = Adapter(command, shared.timeout)
    # A server for each job, or a request to a wrong URL could not be traced to its case.
    idle: SimpleQueue[Client] = SimpleQueue()

    def play(name: str, scenario: sender_scenarios.SenderScenario, profile: str) -> Result:
        client = idle.get()
        try:
            return sender_check.play(client, adapter, name, scenario, profile)
        finally:
            idle.put(client)

    callbacks = {name: profile.callbacks for name, profile in PROFILES.items()}
    with _harness(), ExitStack() as stack:
        scenarios = sender_scenarios.load(shared.scenarios or sender_scenarios.SHIPPED, callbacks)
        cases = [
            Case(profile, name, scenario.title, partial(play, name, scenario, profile))
            for name, scenario in scenarios.items()
            for profile in scenario.profiles or PROFILES
        ]
        for _ in range(jobs):
            server = stack.enter_context(Server(reason_kinds=split_names(*reason_kind)))
            idle.put(Client(server.url))
        pool = ThreadPoolExecutor(jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(adapter.stop)
        kinds = [word for kind in reason_kind for word in ("--reason-kind", kind)]
        _run("check-sender", cases, shared, [*kinds, "--", *command], pool)


@click.command()
@click.option("--url", required=True, help="Where /_control/runs creates and reads a run.")
@_shared_options
@options.admin_token
def check_receiver(url: str, admin_token: str | None, **given: Any) -> None:
    """Test a receiver against every state rule and red line of a profile.

    Exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = _Shared(**given)
    if not shared.profile:
        raise click.UsageError(f"Say which receiver it is: --profile {' or '.join(PROFILES)}.")
    client = Client(url, admin_token=admin_token, timeout=shared.timeout)
    with _harness():
        cases = []
        for profile in PROFILES.values():
            if shared.scenarios and profile.name not in shared.profile:
                continue
            folder, clauses = shared.scenarios or profile.scenarios, profile.clauses()
            play = partial(receiver_check.play, client, shared.timeout, clauses)
            cases += [
                Case(profile.name, name, scenario.title, partial(play, scenario, profile.name))
                for name, scenario in receiver_check.load(
                    folder, profile.callbacks, clauses
                ).items()
            ]
        _run("check-receiver", cases, shared, ["--url", url])


@contextmanager
def _harness() -> Iterator[None]:
    catch_ending_signals(signal.default_int_handler)  # each unwinds as Ctrl-C does
    try:
        with options.reporting(HarnessError, SetupError, OSError, exit_code=HARNESS_ERROR):
            yield
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise SystemExit(HARNESS_ERROR) from None


def _run(
    name: str,
    cases: Sequence[Case],
    shared: _Shared,
    tail: Sequence[str],
    pool: Executor | None = None,
) -> None:
    def rerun(case: Case) -> str:
        words = ["receivers", name, "--profile", case.profile, "--only", glob.escape(case.scenario)]
        words += ["--scenarios", str(shared.scenarios)] if shared.scenarios else []
        words += ["--timeout", f"{shared.timeout:g}"] if shared.timeout != _DEFAULT_TIMEOUT else []
        words += ["--strict"] if shared.strict else []
        return shlex.join([*words, *tail])

    known = read_known_failing(shared.known_failing) if shared.known_failing else []
    profiles = shared.profile or list(PROFILES)
    suite = Suite(name, cases, profiles, shared.only, known, shared.strict, rerun)
    for report in filter(None, (shared.json, shared.junit)):
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_bytes(b"")  # fail now if it cannot be written, and leave no stale pass

    for played in suite.run(pool):
        badge, colour = _BADGES[played.verdict]
        note = reports.headline(played) if played.verdict in ("skipped", "known-failing") else ""
        click.secho(f"{badge:<6}", fg=colour, bold=True, nl=False)
        click.echo(f"{played.case.id}  {note or printable(played.case.title)}")
        if played.verdict in ("warned", "failed", "error"):
            click.echo(indent(reports.explanation(played, shared.strict), " " * 6) + "\n")

    for problem in filter(None, (*suite.stale_entries(), suite.nothing_executed())):
        click.secho(problem, fg="red")
    exit_code = suite.exit_code()
    outcome = ("Passed", "Broken contract", "Harness error")[exit_code]
    click.secho(f"\n{outcome}: {reports.tally(suite)}", fg="red" if exit_code else "green")
    if shared.json:
        shared.json.write_bytes(reports.as_json(suite))
    if shared.junit:
        reports.as_junit(suite).write(str(shared.junit))
    raise SystemExit(exit_code)
