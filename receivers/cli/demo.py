"""receivers demo"""

import textwrap
from collections.abc import Mapping
from contextlib import suppress

import click

from receivers import profiles
from receivers.client import Client
from receivers.contract import samples
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.control.api import DIAGNOSES
from receivers.sender.retries import Undelivered

_STORY = """\
Incident 63e5: an agent marked its own task failed and exited 0. The job counted as a success, so
no callback was sent and the caller's run stayed open. This is what should have happened."""


@click.command()
def demo() -> None:
    """Play the 63e5 story on both profiles, over HTTP, with no set-up."""
    from receivers.server import Server

    click.echo(_STORY)
    with Server() as server:
        for profile in profiles.load().values():
            _play(Client(server.url), profile)
    click.echo("\nNext: `receivers serve` runs them for you, with an inspector and the spec.")


def _play(client: Client, profile: Profile) -> None:
    from receivers.sender.delivery import deliver

    run = client.create_run(profile.name)
    click.secho(f"\n{profile.title} opens {run.id} for {run.task_id}", bold=True)

    def post(story: str, callback: str, body: Mapping[str, object]) -> None:
        with suppress(Undelivered):  # The story has a refusal, and the journal tells of it.
            deliver(run.callbacks[callback], run.token, body, seconds=30)
        event = client.events(run.id)[-1]
        click.echo(f"  {story}")
        outcome = textwrap.indent(textwrap.fill(f"POST {callback}: {event}", 94), " " * 4)
        click.secho(outcome, fg="red" if event.code else "green")

    notice = samples.notice(run.task_id, run.id)
    if update := profile.callback_for("update"):
        post("The agent reports progress.", update, run.samples[update])
    post(
        "The agent fails its task and exits 0. Tobatsu sends a reason kind that it made up.",
        PLATFORM_TERMINAL,
        notice | {"terminal_reason_kind": "agent_failed"},
    )
    diagnosis = client.get_run(run.id).diagnosis
    click.echo(
        f"  A callback arrived, yet the run is open ({diagnosis}).\n    {DIAGNOSES[diagnosis]}"
    )
    post("Tobatsu sends the agreed notice.", PLATFORM_TERMINAL, notice)
    if result := profile.callback_for("result"):
        post("A result arrives late, and changes nothing.", result, run.samples[result])
    final = client.get_run(run.id)
    turn = f", and its turn is {final.turn}" if final.turn else ""
    click.echo(f"  The run is {final.status}, closed by {final.closed_by}{turn}.")
