"""receivers runs create|submit|list|show|bind|wait|delete"""

import functools
import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from receivers.caller.handover import Handover, Submission, SubmitError
from receivers.cli import options
from receivers.client import Client, ClientError
from receivers.contract import jsontext
from receivers.contract.rules import Status
from receivers.control import timeline
from receivers.control.api import DEFAULT_URL, DIAGNOSES, CreatedRun, Run
from receivers.control.curl import curl_line
from receivers.support.text import cut, printable, quote, split_names


@click.group()
def runs() -> None:
    """Create runs on a running stand-in, hand them to a platform, and read them."""


def _with_client(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--url",
        metavar="URL",
        default=DEFAULT_URL,
        show_default=True,
        envvar="RECEIVERS_URL",
        show_envvar=True,
        help="The server's address.",
    )
    @options.admin_token
    @options.as_json
    @functools.wraps(command)
    def connected(url: str, admin_token: str | None, **arguments: Any) -> None:
        with options.reporting(ClientError):
            command(Client(url, admin_token=admin_token), **arguments)

    return connected


def _parse_faults(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    try:
        return [json.loads(text) for text in texts]
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(
            f"It is not JSON: {error}. Write a fault like '{{\"status\": 503}}'."
        ) from None


def _pairs(separator: str, form: str) -> Callable[..., dict[str, str]]:
    def parse(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for name, found, value in (text.partition(separator) for text in texts):
            if not (name and found):
                raise click.BadParameter(f"Write it as {form}.")  # The text may hold a secret.
            if name.lower() in map(str.lower, pairs):
                raise click.BadParameter(f"{quote(name)} is given twice.")
            pairs[name] = value
        return pairs

    return parse


def _with_profile(command: Callable[..., None]) -> Callable[..., None]:
    @click.argument("name", metavar="[PROFILE]", required=False)
    @click.option("--profile", metavar="NAME", help="Another way to give PROFILE.")
    @functools.wraps(command)
    def chosen(name: str | None, profile: str | None, **arguments: Any) -> None:
        if name and profile and name != profile:
            raise click.UsageError("The argument and --profile differ. Give only one.")
        if not (name or profile):
            raise click.UsageError("Name a profile, such as mai or mb.")
        command(profile=name or profile, **arguments)

    return chosen


_reason_kind = click.option(
    "--reason-kind",
    metavar="NAME",
    multiple=True,
    help="Also accept this terminal_reason_kind. Repeatable.",
)


@runs.command()
@_with_profile
@click.option("--id", "run_id", metavar="ID", help="The run's id. By default, one is generated.")
@click.option("--task-id", metavar="ID", help="The task's id. By default, one is generated.")
@click.option("--unbound", is_flag=True, help="Give the run no task id yet. `runs bind` adds one.")
@_reason_kind
@click.option(
    "--fault",
    metavar="JSON",
    multiple=True,
    callback=_parse_faults,
    help="""Inject a fault, such as '{"status": 503, "times": 2}'. Repeatable.""",
)
@_with_client
def create(
    client: Client,
    profile: str,
    run_id: str | None,
    task_id: str | None,
    unbound: bool,
    reason_kind: tuple[str, ...],
    fault: list[Any],
    as_json: bool,
) -> None:
    """Open a run, and print its URLs and token.

    PROFILE is mai, mb, or a profile from the server's config file.
    """
    if unbound and task_id:
        raise click.UsageError("Give --task-id or --unbound, not both.")
    run = client.create_run(
        profile,
        id=run_id,
        task_id=None if unbound else task_id or msgspec.UNSET,
        reason_kinds=split_names(*reason_kind),
        faults=fault,
    )
    if as_json:
        return _echo_json(run)
    _echo_fields({**_fields(run), "token (shown once)": run.token, **_urls(run)})
    click.echo(f"\nClose it with:\n\n{curl_line(run)}")


@runs.command()
@_with_profile
@click.option("--to", metavar="URL", required=True, help="Where the platform takes new tasks.")
@click.option(
    "--template",
    type=options.INPUT_FILE,
    help='The envelope as JSON, with placeholders such as "{{platform_terminal_url}}" and '
    '"{{token}}". Without it, the envelope is our guess.',
)
@click.option(
    "--set",
    "values",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_pairs("=", "NAME=TEXT"),
    help="Fill the template's {{NAME}}, or add a field to the default envelope. Repeatable.",
)
@click.option(
    "--header",
    "-H",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    callback=_pairs(":", "'NAME: VALUE'"),
    help="Send this header with the envelope. Repeatable.",
)
@click.option(
    "--task-id-at",
    metavar="PATH",
    default="task_id",
    show_default=True,
    help="Where the task id is in the reply, such as data.id or tasks.0.id.",
)
@click.option(
    "--timeout",
    type=options.Duration(positive=True, longest="1d"),
    default="30s",
    show_default=True,
    help="How long to wait for the platform's reply, and then for the run to close.",
)
@_reason_kind
@_with_client
def submit(
    client: Client,
    profile: str,
    to: str,
    template: Path | None,
    values: dict[str, str],
    headers: dict[str, str],
    task_id_at: str,
    timeout: float,
    reason_kind: tuple[str, ...],
    as_json: bool,
) -> None:
    """Hand a task to your platform, and wait for its run to close.

    This plays the caller. It opens a run, posts an envelope with the run's callback URLs and
    token, and binds the task id of the reply.

    Exits 0 if the run closed, 1 if it did not, and 2 if the task could not be handed over.
    """
    headers = {name: value.strip() for name, value in headers.items()}
    request = Submission(to, template, values, headers, task_id_at, timeout)
    with options.reporting(ClientError, SubmitError, exit_code=2):
        run = client.create_run(profile, task_id=None, reason_kinds=split_names(*reason_kind))
        if not template:
            click.echo("The envelope is our guess (assumed). Give yours with --template.", err=True)
        handover = Handover(client, run, request)
        task_id = handover.play()
        click.echo(printable(f"The platform took {run.id} as task {task_id}."), err=True)
        result = client.wait(run.id, 0 if handover.mistake else timeout)
        events = client.events(run.id)
    for note in handover.notes:
        click.echo(f"Warning: {note}", err=True)
    if as_json:
        extra = {"events": events, "warnings": handover.notes, "mistake": handover.mistake}
        _echo_json(msgspec.structs.asdict(result) | extra)
    else:
        click.echo("\n".join([handover.mistake or _outcome(result.run), *timeline.lines(events)]))
    if handover.mistake or not result.closed:
        raise SystemExit(1)


@runs.command("list")
@click.option("--profile", metavar="NAME", help="List only this profile's runs.")
@click.option(
    "--status", type=click.Choice(get_args(Status)), help="List only runs with this status."
)
@click.option("--task-id", metavar="ID", help="List only the runs of this task.")
@click.option("--open", "only_open", is_flag=True, help="List only runs that are still open.")
@click.option(
    "--older-than",
    type=options.Duration(longest="10000d"),
    help="List only runs that were created at least this long ago, such as 10m or 2d. "
    "A bare number is seconds.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    default=50,
    show_default=True,
    help="List at most this many runs.",
)
@_with_client
def list_runs(client: Client, only_open: bool, limit: int, as_json: bool, **filters: Any) -> None:
    """List runs, newest first."""
    found = list(islice(client.list_runs(open=only_open or None, **filters), limit + 1))
    if as_json:
        _echo_json({"runs": found[:limit]})
    elif found:
        _echo_table(found[:limit])
    else:
        click.echo("No runs match. Open one with: receivers runs create mai")
    if len(found) > limit:
        click.echo(f"These are the newest {limit} runs. Use --limit to see more.", err=True)


@runs.command()
@click.argument("run_id", metavar="ID")
@_with_client
def show(client: Client, run_id: str, as_json: bool) -> None:
    """Print a run and its timeline."""
    run, events = client.get_run(run_id), client.events(run_id)
    if as_json:
        return _echo_json({**msgspec.structs.asdict(run), "events": events})
    _echo_fields({**_fields(run), **run.diagnostics})
    click.echo("\n".join(["", "Timeline:", *timeline.lines(events, limit=None)]))


@runs.command()
@click.argument("run_id", metavar="ID")
@click.argument("task_id")
@_with_client
def bind(client: Client, run_id: str, task_id: str, as_json: bool) -> None:
    """Give a run its task id."""
    run = client.update_run(run_id, task_id=task_id)
    if as_json:
        return _echo_json(run)
    _echo_fields(_fields(run))


@runs.command()
@click.argument("run_id", metavar="ID")
@click.option(
    "--timeout",
    type=options.Duration(),
    default="30s",
    show_default=True,
    help="How long to wait, such as 90s or 10m.",
)
@_with_client
def wait(client: Client, run_id: str, timeout: float, as_json: bool) -> None:
    """Wait for a run to close. If it does not, say why and exit 1."""
    result = client.wait(run_id, timeout)
    if as_json:
        _echo_json(result)
    else:
        attempts = [] if result.closed else timeline.lines(client.events(run_id))
        click.echo("\n".join([_outcome(result.run), *attempts]))
    if not result.closed:
        raise SystemExit(1)


@runs.command()
@click.argument("run_id", metavar="ID")
@_with_client
def delete(client: Client, run_id: str, as_json: bool) -> None:
    """Remove a run and its events."""
    client.delete_run(run_id)
    if as_json:
        return _echo_json({"deleted": run_id})
    click.echo(f"Deleted {run_id}.")


def _urls(run: CreatedRun) -> dict[str, str]:
    """Where callbacks share a URL, only the `match` fields of the body tell them apart."""
    return {
        name: f"{url}  (the body must have {jsontext.dumps(match)})"
        if (match := run.match.get(name))
        else url
        for name, url in run.callbacks.items()
    }


def _outcome(run: Run) -> str:
    if run.closed_by:
        return printable(f"{run.id} is {run.status}, closed by {run.closed_by}.")
    return printable(f"{run.id} is still {run.status}: {_diagnosis(run)}")


def _diagnosis(run: Run) -> str:
    return f"{run.diagnosis}. {DIAGNOSES[run.diagnosis]}"


def _fields(run: Run) -> dict[str, object]:
    return {
        "run": run.id,
        "profile": run.profile,
        "status": run.status,
        "task id": run.task_id or "(not bound)",
        "turn": run.turn,
        "closed by": run.closed_by,
        "open because": None if run.closed_by else _diagnosis(run),
    }


def _echo_json(value: object) -> None:
    click.echo(jsontext.dumps(value, indent=2))


def _echo_fields(fields: dict[str, object]) -> None:
    """Lines are never wrapped, so that a URL or a token can be copied."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            label = click.style(printable(name).ljust(width), dim=True)
            click.echo(f"{label}  {printable(cut(str(value), 2000))}")


def _echo_table(found: list[Run]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    headings = ("Run", "Profile", "Status", "Closed by / why open", "Refusals", "Created (UTC)")
    table = Table(*headings, "Task id", box=None, pad_edge=False)
    for run in found:
        cells = [run.id, run.profile, run.status, run.closed_by or run.diagnosis, str(run.refusals)]
        cells += [f"{run.created_at:%Y-%m-%d %H:%M:%S}", run.task_id or "(not bound)"]
        style = None if run.closed_by else "yellow"
        table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
    # Fitting the table to a narrow terminal would cut the ids short, and people copy them.
    Console(width=1000).print(table)
