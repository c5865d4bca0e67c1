"""receivers outbox init|work|list|show|resend|drop|status"""

import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from receivers.support import metrics
from receivers.support.errors import SetupError
from receivers.support.processes import catch_ending_signals
from receivers.support.text import counted, printable, quote

if TYPE_CHECKING:
    from receivers.sender.callback import StoredCallback
    from receivers.sender.store import OutboxStore


@click.group()
def outbox() -> None:
    """Deliver and manage the callbacks in a platform's outbox.

    Each command exits 2 if it cannot use the database, or finds no outbox there.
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
        "--schema", metavar="NAME", help="The tables' schema, if it is not the default one."
    )
    return database(schema(command))


@contextmanager
def _opened(database: str, schema: str | None) -> Iterator["OutboxStore"]:
    with (
        options.reporting(SetupError, exit_code=2),
        sender.open_outbox(database, schema=schema) as store,
    ):
        yield store


@outbox.command()
@_where
@click.option("--sql", is_flag=True, help="Only print the statements, for your own migration tool.")
def init(database: str, schema: str | None, sql: bool) -> None:
    """Create the outbox's tables, or upgrade them. It is safe to run this again."""
    from receivers.sender.database import OutboxDatabase

    with options.reporting(SetupError, exit_code=2), OutboxDatabase(database, schema) as opened:
        if sql:
            click.echo("\n\n".join(opened.statements()))
        elif created := opened.create():
            click.echo(f"Created {', '.join(created)} in {opened.name}.")
        else:
            click.echo(f"The outbox in {opened.name} is up to date.")


@outbox.command()
@_where
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="HOST",
    multiple=True,
    help="Send only to this host: mai.example, mai.example:8443 or *.example. Repeat it for more. "
    "A callback for any other host becomes dead.",
)
@click.option(
    "--ca-file",
    metavar="FILE",
    type=options.INPUT_FILE,
    help="Trust the certificate authorities in this PEM file, as well as the system's.",
)
@click.option(
    "--retry-for",
    type=options.Duration("h", positive=True),
    default=f"{DEFAULT_POLICY.retry_for / 3600:g}h",
    show_default=True,
    help="How long after its first attempt a callback that keeps failing becomes dead.",
)
def work(database: str, schema: str | None, retry_for: float, **settings: Any) -> None:
    """Deliver callbacks until SIGTERM. Any number of workers may share one outbox."""
    stop = threading.Event()
    catch_ending_signals(lambda *_: stop.set())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    with options.reporting(SetupError, exit_code=2):
        with tuning.starting_up():
            from receivers.sender import courier, delivery
            from receivers.sender.database import OutboxDatabase

            poster = delivery.Poster(replace(DEFAULT_POLICY, retry_for=retry_for), **settings)
            opened = OutboxDatabase(database, schema, is_worker=True)
        tuning.for_serving()
        # Someone who mistypes the URL learns of it at once, and a supervisor starts us again.
        delivery.run(courier.Courier(opened, poster).run(stop.is_set, must_connect=True))


@outbox.command("list")
@_where
@options.as_json
def list_undelivered(database: str, schema: str | None, as_json: bool) -> None:
    """Show the callbacks that are not delivered."""
    with _opened(database, schema) as store:
        if not _print(store.undelivered(), as_json) and not as_json:
            click.echo("The outbox is empty.")


@outbox.command()
@click.argument("task_id")
@_where
@options.as_json
def show(task_id: str, database: str, schema: str | None, as_json: bool) -> None:
    """Show a task's callbacks, with those that were delivered in the last 30 days.

    Exits 1 if the outbox has no record of the task. A dropped callback leaves none.
    """
    with _opened(database, schema) as store:
        found = store.of_task(task_id)
    _print((callback for callback in found if callback.kind != "done"), as_json)
    for ending in (each for each in found if each.kind == "done" and not as_json):
        run = f" for the run {quote(ending.caller_run_id)}" if ending.caller_run_id else ""
        click.echo(f"The task was done{run} at {_iso(ending.created_at)}, so no notice was due.")
    if not found:
        click.echo(f"Error: The outbox has no record of the task {quote(task_id)}.", err=True)
        raise SystemExit(1)


def _print(callbacks: Iterable["StoredCallback"], as_json: bool) -> int:
    """Item by item, because a backlog may not fit in memory. Returns how many there were."""
    count = 0
    for count, item in enumerate(map(_described, callbacks), 1):
        if as_json:
            click.echo(("[\n" if count == 1 else ",\n") + json.dumps(item), nl=False)
        else:
            click.echo(_lines(item))
    if as_json:
        click.echo("\n]" if count else "[]")
    return count


def _described(callback: "StoredCallback") -> dict[str, Any]:
    return {
        "task_id": callback.task_id,
        "caller_run_id": callback.caller_run_id,
        "kind": callback.kind,
        "state": callback.state,
        "host": callback.destination,
        "url": urls.shown(callback.url, callback.token),
        "created_at": _iso(callback.created_at),
        "attempts": callback.attempts,
        "next_attempt_at": _iso(callback.due_at),
        "delivered_at": _iso(callback.ended_at),
        "last_status": callback.last_status,
        "last_reply": callback.last_outcome if callback.last_status else None,
        "last_error": None if callback.state == "delivered" else callback.last_outcome,
    }


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%FT%TZ}"


def _lines(item: dict[str, Any]) -> str:
    attempts = counted(item["attempts"], "attempt")
    if item["next_attempt_at"]:
        attempts += f", next at {item['next_attempt_at']}"
    about = "a business callback" if item["kind"] == "business" else "a notice"
    if item["caller_run_id"]:
        about += f" for the run {item['caller_run_id']}"
    about += f", stored at {item['created_at']}"
    if item["delivered_at"]:
        about += f", delivered at {item['delivered_at']}"
    lines = [f"{item['task_id']}  {item['state']}  {attempts}  {item['url']}", f"  {about}"]
    if outcome := item["last_error"] or item["last_reply"]:
        lines.append(f"  {outcome}")
    return "\n".join(map(printable, lines))


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    task_ids = click.argument("task_ids", metavar="[TASK_ID]...", nargs=-1)
    dead = click.option("--dead", is_flag=True, help="Choose the dead callbacks.")
    host = click.option(
        "--host",
        metavar="HOST",
        help="Choose the callbacks for this host: mai.example, mai.example:8443 or *.example.",
    )
    return task_ids(dead(host(_where(command))))


@outbox.command()
@_choosing
def resend(**choice: Any) -> None:
    """Have a worker try undelivered callbacks again now, and begin their retries anew.

    With several conditions, a callback must meet them all. Exits 1 if a named task has none.
    """
    _change(lambda store: store.resend, "Queued {} to be sent now.", **choice)


@outbox.command()
@_choosing
def drop(**choice: Any) -> None:
    """Remove undelivered callbacks for good. Their runs stay open.

    With several conditions, a callback must meet them all. Exits 1 if a named task has none.
    """
    _change(lambda store: store.drop, "Dropped {}.", **choice)


def _change(
    method: Callable[["OutboxStore"], Callable[..., list[str]]],
    sentence: str,
    task_ids: Sequence[str],
    dead: bool,
    host: str | None,
    database: str,
    schema: str | None,
) -> None:
    if not (task_ids or dead or host):
        raise click.UsageError("Choose the callbacks with TASK_ID, --dead or --host.")
    with _opened(database, schema) as store:
        if host is not None:
            urls.check_pattern(host)
        changed = method(store)(task_ids, dead=dead, host=host)
    click.echo(sentence.format(counted(len(changed), "callback")))
    for task_id in (missed := sorted(set(task_ids) - set(changed))):
        click.echo(f"Error: The task {quote(task_id)} has no such undelivered callback.", err=True)
    if missed:
        raise SystemExit(1)


@outbox.command()
@_where
@click.option(
    "--overdue-after",
    type=options.Duration("s"),
    default=f"{health.OVERDUE_SECONDS // 60}m",
    show_default=True,
    help="A callback is overdue if it is still pending this long after it was stored.",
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
    """Count the undelivered callbacks, and say whether someone must act.

    Exits 1 if a callback is dead or overdue, or if no worker is able to deliver.
    """
    found = None
    try:
        with _opened(database, schema) as store:
            found = store.health(overdue_after)
        click.echo("\n".join(found.summary + (found.problems or ["Nothing needs attention."])))
    finally:  # If the database fails, the last good figures must not stay in the file.
        if prometheus:
            with options.reporting(SetupError, exit_code=2):
                source = _source(database, schema)
                metrics.write(prometheus, "receivers_outbox", source, health.gauges(found))
    if found.problems:
        raise SystemExit(1)


def _source(database: str, schema: str | None) -> str:
    """The metrics' label. It is the same while the database is down, so an alert can follow it."""
    from receivers.support import databases

    try:
        name = databases.label(databases.parse(database))
    except SetupError:
        name = "a URL that cannot be read"
    return f"{name} schema={printable(schema)}" if schema else name
