"""receivers audit"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import click
from click.core import ParameterSource

from receivers.audit.exports import AuditError
from receivers.audit.standin import StandIn
from receivers.cli import options
from receivers.client import Client
from receivers.contract.profile import Profile
from receivers.support.processes import catch_ending_signals
from receivers.support.text import quote

NO_VERDICT = 2

_FILE = click.Path(path_type=Path, readable=False)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?([smhd]) ?"


def _parse_grace(_: click.Context, __: click.Parameter, text: str) -> float:
    if text != "0" and not re.fullmatch(f"({_AMOUNT})+", text):
        raise click.BadParameter(f"{quote(text)} is not a duration. Write 90s, 10m, 2h or 1d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_AMOUNT, text))


@click.command()
@click.option(
    "--tasks",
    metavar="FILE",
    required=True,
    type=_FILE,
    help="Tobatsu's export: task_id and state, and optionally ended_at and summary.",
)
@click.option(
    "--runs", metavar="FILE", type=_FILE, help="The receiver's export: id, task_id and status."
)
@click.option(
    "--url",
    metavar="URL",
    envvar="RECEIVERS_URL",
    show_envvar=True,
    help="Read the runs from this stand-in instead of a file.",
)
@click.option(
    "--grace",
    metavar="DURATION",
    default="0",
    callback=_parse_grace,
    help="Leave out tasks that ended more recently than this, such as 10m.",
)
@click.option(
    "--map",
    "maps",
    metavar="THEIRS=OURS",
    multiple=True,
    help="Rename a column or a value, such as run_id=id or errored=failed. Start with tasks: or "
    "runs: to rename it in one export only. Repeatable.",
)
@options.as_json
@click.option("--junit", metavar="FILE", type=_FILE, help="Also write a JUnit XML report.")
@click.option(
    "--notices",
    metavar="FILE",
    type=_FILE,
    help="Write a platform_terminal body for each run that was left open. Nothing is sent.",
)
@options.config
@click.option(
    "--profile",
    metavar="NAME",
    help="Use only this profile's status names from --config. With --url, read only its runs.",
)
@options.admin_token
def audit(
    tasks: Path,
    runs: Path | None,
    url: str | None,
    grace: float,
    maps: tuple[str, ...],
    as_json: bool,
    junit: Path | None,
    notices: Path | None,
    config: Mapping[str, Profile],
    profile: str | None,
    admin_token: str | None,
) -> None:
    """Find the runs that were left open in production.

    Compares an export of tasks with an export of runs. Each may be CSV, TSV, JSON, JSON Lines or
    Parquet, gzipped or not.

    Exits 0 with no finding, 1 with any, and 2 if the exports could not be compared.
    """
    url_source = click.get_current_context().get_parameter_source("url")
    if not (runs or url) or (runs and url_source == ParameterSource.COMMANDLINE):
        raise click.UsageError("Give either --runs FILE or --url URL.")
    with options.reporting(AuditError, exit_code=NO_VERDICT):
        if not find_spec("duckdb"):
            raise AuditError(
                "The audit needs DuckDB, which comes with the extra callback-receivers[audit]. "
                "In the project's folder, run: pip install '.[audit]'"
            )
        from receivers.audit import compare, reports
        from receivers.audit.outputs import Outputs

        runs_from = runs or StandIn(Client(str(url), admin_token=admin_token))
        outputs = Outputs(junit, notices)
        with outputs.cleared([tasks, runs]), _interruptible(), ExitStack() as stack:
            with _progress() as progress:
                result = stack.enter_context(
                    compare.audited(
                        tasks,
                        runs_from,
                        maps=maps,
                        profiles=config,
                        profile=profile,
                        grace=grace,
                        progress=progress,
                    )
                )
                progress("Writing the reports")
                outputs.write(result)
            for piece in reports.as_json(result) if as_json else [reports.as_text(result)]:
                click.echo(piece, nl=False)
    raise SystemExit(1 if result.total else 0)


@contextmanager
def _interruptible() -> Iterator[None]:
    """On a signal, remove the temporary files and exit 2. Click's own exit 1 is a verdict."""
    received = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    catch_ending_signals(unwind)
    try:
        yield
    except BaseException:  # during a query, DuckDB raises a RuntimeError in its place
        if received:
            raise AuditError("The audit was interrupted.") from None
        raise


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Show the current step and the time so far, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        line = display.add_task("Starting", total=None)
        yield lambda step: display.update(line, description=step)
