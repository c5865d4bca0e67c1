"""receivers audit"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from receivers.audit.exports import AuditError
from receivers.cli import options
from receivers.support.errors import SetupError
from receivers.support.files import FileMistake, read_text
from receivers.support.processes import catch_ending_signals
from receivers.support.text import counted, printable

if TYPE_CHECKING:
    from receivers.audit.tables import Source

NO_VERDICT = 2

_FILE_OR_URL = click.Path(readable=False)


@click.command()
@click.option(
    "--tasks",
    metavar="SOURCE",
    required=True,
    multiple=True,
    type=_FILE_OR_URL,
    help="Tobatsu's tasks: task_id and state, and optionally ended_at and summary. Repeatable.",
)
@click.option(
    "--tasks-query",
    metavar="SQL",
    multiple=True,
    help="One for each database in --tasks, in order.",
)
@click.option(
    "--runs",
    metavar="SOURCE",
    multiple=True,
    type=_FILE_OR_URL,
    help="A receiver's runs: id, task_id and status, and optionally created_at. Repeatable.",
)
@click.option(
    "--runs-query", metavar="SQL", multiple=True, help="One for each database in --runs, in order."
)
@click.option(
    "--rows-at",
    metavar="KEY",
    multiple=True,
    help="Read the list under this key of a JSON object that has other keys too. With it, you "
    "confirm that the file is whole, and not one page of many. Repeatable.",
)
@click.option(
    "--grace",
    metavar="DURATION",
    default="0",
    type=options.Duration(bare=None),
    help="Leave out tasks that ended, and runs that were opened, more recently than this, such as "
    "10m. A standby may be this far behind, or 1m without this option.",
)
@click.option(
    "--stuck-after",
    metavar="DURATION",
    default="24h",
    show_default=True,
    type=options.Duration(bare=None),
    help="Report an open run that is older than this, even if its task has not ended.",
)
@click.option(
    "--timezone", metavar="ZONE", help="The zone of times with no offset, such as Asia/Shanghai."
)
@click.option(
    "--enqueue",
    metavar="DATABASE",
    help="Have this database's outbox send a notice for each run that was left open, even if it "
    "has sent one before. The tasks need the columns callback_url and callback_token.",
)
@click.option("--schema", metavar="NAME", help="The schema of that outbox, if it has one.")
@click.option(
    "--known",
    metavar="FILE",
    type=options.INPUT_FILE,
    help="Run ids that someone has dealt with, one on each line. They do not fail the audit.",
)
@options.as_json
@click.option(
    "--junit", metavar="FILE", type=options.OUTPUT_FILE, help="Also write a JUnit XML report."
)
@click.option(
    "--prometheus",
    metavar="FILE",
    type=options.OUTPUT_FILE,
    help="Also write metrics, for a textfile collector.",
)
@click.option(
    "--notices",
    metavar="FILE",
    type=options.OUTPUT_FILE,
    help="Write a platform_terminal body for each run that was left open. Nothing is sent.",
)
@click.option(
    "--map",
    "maps",
    metavar="THEIRS=OURS",
    multiple=True,
    help="Rename a column or a value, such as run_id=id or errored=failed. Start with tasks: or "
    "runs: to rename it on one side only. Repeatable.",
)
@options.config
@click.option(
    "--profile",
    metavar="NAME",
    help="Use only this profile's status names from --config. With --url, read only its runs.",
)
@click.option(
    "--url",
    metavar="URL",
    envvar="RECEIVERS_URL",
    show_envvar=True,
    help="Read the runs from this stand-in, in place of --runs.",
)
@options.admin_token
def audit(
    tasks: tuple[str, ...],
    tasks_query: tuple[str, ...],
    runs: tuple[str, ...],
    runs_query: tuple[str, ...],
    rows_at: tuple[str, ...],
    enqueue: str | None,
    schema: str | None,
    known: Path | None,
    as_json: bool,
    junit: Path | None,
    prometheus: Path | None,
    notices: Path | None,
    config: Any,
    url: str | None,
    admin_token: str | None,
    **settings: Any,
) -> None:
    """Find the runs that were left open in production, and queue their missing notices.

    A SOURCE is a database (postgresql://... or sqlite:///FILE) or a file. A file may be CSV, TSV,
    JSON, JSON Lines or Parquet, gzipped or not. If a database or a stand-in shows a recent finding,
    the audit reads it again after 10 s, and reports only what is still there.

    Exits 0 with no finding, 1 with any, and 2 if the audit could not be completed.
    """
    url_source = click.get_current_context().get_parameter_source("url")
    if not (runs or url) or (runs and url_source == ParameterSource.COMMANDLINE):
        raise click.UsageError("Give either --runs SOURCE or --url URL.")
    with options.reporting(AuditError, exit_code=NO_VERDICT), ExitStack() as stack:
        if not find_spec("duckdb"):
            raise AuditError(
                "The audit needs DuckDB, which comes with the extra callback-receivers[audit]. "
                "In the project's folder, run: pip install '.[audit]'"
            )
        with _no_verdict_on_failure():  # Even an import fails when memory is short.
            from receivers import sender
            from receivers.audit import compare, repair, reports
            from receivers.audit.standin import StandIn
            from receivers.client import Client
        stack.enter_context(reports.cleared(junit, notices))
        stack.enter_context(_no_verdict_on_failure())

        grace = settings["grace"]
        tasks_from = _sources("--tasks", tasks, tasks_query, rows_at, grace)
        runs_from = _sources("--runs", runs, runs_query, rows_at, grace) or [
            StandIn(Client(str(url), admin_token=admin_token), settings["profile"])
        ]
        settings |= {"profiles": config, "known": _known_runs(known) if known else ()}
        outbox = None
        if enqueue is not None:  # A wrong URL should fail before the long read.
            outbox = stack.enter_context(sender.open_outbox(enqueue, schema=schema))
        with _progress() as progress:
            result = stack.enter_context(
                compare.audited(tasks_from, runs_from, progress=progress, **settings)
            )
            if outbox:
                repair.enqueue(result, outbox)
            progress("Writing the reports")
            if notices:
                reports.write(notices, reports.as_notices(result))
            if junit:
                reports.write(junit, reports.as_junit(result))
            if prometheus:
                reports.write_metrics(prometheus, result)
        for piece in reports.as_json(result) if as_json else [reports.as_text(result)]:
            click.echo(piece, nl=False)
    raise SystemExit(1 if result.total else 0)


def _sources(
    flag: str, given: Sequence[str], queries: Sequence[str], rows_at: Sequence[str], grace: float
) -> list["Source"]:
    from receivers.audit.files import File

    databases = [text for text in given if re.match(r"[\w+:]+:/", text)]
    if len(databases) != len(queries):
        raise AuditError(
            f"{flag} names {counted(len(databases), 'database')}, and {flag}-query is given "
            f"{counted(len(queries), 'time')}. Give one query for each database, in the same "
            "order. A database is a URL like postgresql://user@host/name or sqlite:///file.db."
        )
    sources: list[Source] = []
    left = iter(queries)
    for text in given:
        if text in databases:
            from receivers.audit.databases import DatabaseSource  # SQLAlchemy is slow to import.

            sources.append(DatabaseSource(text, next(left), grace))
        else:
            sources.append(File(Path(text), rows_at))
    return sources


def _known_runs(path: Path) -> set[str]:
    """A # starts a comment, unless it is inside an id."""
    lines = read_text(path).splitlines()
    return {re.split(r"(?:^|\s)#", line)[0].strip() for line in lines} - {""}


@contextmanager
def _no_verdict_on_failure() -> Iterator[None]:
    """Turn any failure or signal into an AuditError, since Python's own exit 1 is a verdict."""
    received = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    catch_ending_signals(unwind)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if received:  # During a query, a database raises its own error in place of ours.
            raise AuditError("The audit was interrupted.") from None
        if isinstance(error, MemoryError):
            raise AuditError("The audit ran out of memory. It needs up to 1.2 GB.") from None
        if isinstance(error, AuditError | SetupError | FileMistake):
            raise AuditError(str(error)) from None
        cause = printable(str(error).partition("\n")[0])
        raise AuditError(f"The audit could not finish: {type(error).__name__}: {cause}") from None


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Show the current step and the time so far, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        line = display.add_task("Starting", total=None)
        yield lambda step: display.update(line, description=step)
