"""receivers outbox work|list|resend|drop|status"""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from receivers import sender
from receivers.cli import options
from receivers.sender import health, urls
from receivers.sender.retries import DEFAULT_POLICY
from receivers.standin.hosting import tuning
from receivers.support.errors import SetupError
from receivers.support.processes import catch_ending_signals
from receivers.support.text import counted, printable, quote

if TYPE_CHECKING:
    from receivers.sender.store import Listed, Store


@click.group()
def outbox() -> None:
    """Deliver and manage the notices in a platform's outbox.

    Each command exits 2 if it cannot use the database, or finds no outbox table there.
    """


def _where(command: Callable[..., None]) -> Callable[..., None]:
    database = click.option(
        "--database",
        metavar="URL",
        required=True,
        envvar="RECEIVERS_OUTBOX_DATABASE",
        show_envvar=True,
        help="The platform's database: postgresql://... or sqlite:///FILE.",
    )
    schema = click.option(
        "--schema", metavar="NAME", help="The table's schema, if the platform's MetaData has one."
    )
    return database(schema(command))


@contextmanager
def _opened(database: str, schema: str | None) -> Iterator["Store"]:
    with (
        options.reporting(SetupError, exit_code=2),
        sender.open_outbox(database, schema=schema) as store,
    ):
        yield store


@outbox.command()
@_where
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="HOST",
    multiple=True,
    help="Send only to this host: mai.example, mai.example:8443 or *.example. Repeat it for more. "
    "A notice for any other host becomes dead.",
)
@click.option(
    "--ca-file",
    metavar="FILE",
    type=options.INPUT_FILE,
    help="Trust the certificate authorities in this PEM file, as well as the system's.",
)
@click.option(
    "--retry-for",
    metavar="HOURS",
    type=options.Number(0, min_open=True),
    default=DEFAULT_POLICY.retry_for / 3600,
    show_default=True,
    help="How long after its first attempt a notice that keeps failing becomes dead.",
)
def work(database: str, retry_for: float, **settings: Any) -> None:
    """Deliver notices until SIGTERM. Any number of workers may share one outbox."""
    stop = threading.Event()
    catch_ending_signals(lambda *_: stop.set())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    with tuning.starting_up():
        from receivers.sender import courier
    tuning.for_serving()
    policy = replace(DEFAULT_POLICY, retry_for=retry_for * 3600)
    with options.reporting(SetupError, exit_code=2):
        courier.work(database, stop, policy=policy, **settings)


@outbox.command("list")
@_where
@options.as_json
def list_notices(database: str, schema: str | None, as_json: bool) -> None:
    """Show the notices that are not delivered."""
    with _opened(database, schema) as store:
        count = 0
        for count, item in enumerate(map(_described, store.notices()), 1):
            if as_json:  # Item by item, because a backlog may not fit in memory.
                click.echo(("[\n" if count == 1 else ",\n") + json.dumps(item), nl=False)
            else:
                click.echo(_lines(item))
    if as_json:
        click.echo("\n]" if count else "[]")
    elif not count:
        click.echo("The outbox is empty.")


def _described(notice: "Listed") -> dict[str, Any]:
    return {
        "task_id": notice.task_id,
        "state": "dead" if notice.due_at is None else "pending",
        "url": notice.url,
        "created_at": _iso(notice.created_at),
        "attempts": notice.attempts,
        "next_attempt_at": None if notice.due_at is None else _iso(notice.due_at),
        "last_error": notice.last_error,
    }


def _iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _lines(item: dict[str, Any]) -> str:
    attempts = counted(item["attempts"], "attempt")
    if item["next_attempt_at"]:
        attempts += f", next at {item['next_attempt_at']}"
    lines = [f"{item['task_id']}  {item['state']}  {attempts}  {item['url']}"]
    if item["last_error"]:
        lines.append(f"  {item['last_error']}")
    return "\n".join(map(printable, lines))


@outbox.command()
@click.argument("task_ids", metavar="[TASK_ID]...", nargs=-1)
@click.option("--dead", is_flag=True, help="Choose the dead notices.")
@click.option(
    "--host",
    metavar="HOST",
    help="Choose the notices for this host: mai.example, mai.example:8443 or *.example.",
)
@_where
def resend(
    task_ids: tuple[str, ...], dead: bool, host: str | None, database: str, schema: str | None
) -> None:
    """Have a worker try notices again now, and begin their retries anew.

    With several conditions, a notice must meet them all. Exits 1 if a named task has none.
    """
    if not (task_ids or dead or host):
        raise click.UsageError("Choose the notices with TASK_ID, --dead or --host.")
    with _opened(database, schema) as store:
        if host is not None:
            urls.check_pattern(host)
        changed = store.resend(task_ids, dead=dead, host=host)
    click.echo(f"Queued {counted(len(changed), 'notice')} to be sent now.")
    _exit_if_missed(task_ids, changed)


@outbox.command()
@click.argument("task_ids", metavar="TASK_ID...", nargs=-1, required=True)
@_where
def drop(task_ids: tuple[str, ...], database: str, schema: str | None) -> None:
    """Remove undelivered notices for good. Their runs stay open.

    Exits 1 if a named task has no notice.
    """
    with _opened(database, schema) as store:
        dropped = store.drop(task_ids)
    click.echo(f"Dropped {counted(len(dropped), 'notice')}.")
    _exit_if_missed(task_ids, dropped)


def _exit_if_missed(task_ids: Sequence[str], found: set[str]) -> None:
    missed = [task_id for task_id in task_ids if task_id not in found]
    for task_id in missed:
        click.echo(f"Error: The outbox has no such notice for the task {quote(task_id)}.", err=True)
    if missed:
        raise SystemExit(1)


@outbox.command()
@_where
@click.option(
    "--overdue-after",
    metavar="SECONDS",
    type=options.Number(0),
    default=health.OVERDUE_SECONDS,
    show_default=True,
    help="A notice is overdue if it is still pending this long after it was queued.",
)
@click.option(
    "--prometheus",
    metavar="FILE",
    type=options.OUTPUT_FILE,
    help="Also write the result as metrics, for the node exporter's textfile collector.",
)
def status(
    database: str, schema: str | None, overdue_after: float, prometheus: Path | None
) -> None:
    """Count the undelivered notices, and say whether someone must act.

    Exits 1 if a notice is dead or overdue, or if no worker is taking what is due.
    """
    found = None
    try:
        with _opened(database, schema) as store:
            found = store.health(overdue_after)
        click.echo(found.summary)
        click.echo("\n".join(found.problems) or "Nothing needs attention.")
    finally:  # If the database fails, the last good figures must not stay in the file.
        if prometheus:
            with options.reporting(SetupError, exit_code=2):
                health.write_metrics(found, prometheus)
    if found.problems:
        raise SystemExit(1)
