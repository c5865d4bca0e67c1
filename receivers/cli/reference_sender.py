"""receivers reference-sender"""

import os
import sys
from functools import partial

import click

from receivers.cli import options
from receivers.contract.story import SKIP_EXIT_CODE
from receivers.sender import adapter
from receivers.standin.hosting import tuning
from receivers.support.errors import SetupError
from receivers.support.processes import catch_ending_signals


@click.command()
@click.option("--legacy", is_flag=True, help="Behave as Tobatsu does today, 63e5 bug included.")
def reference_sender(legacy: bool) -> None:
    """Play one story with the reference sender.

    This is an adapter, so it reads the story on standard input. Run it as:

    \b
      receivers check-sender -- receivers reference-sender
    """
    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError("Run it as: receivers check-sender -- receivers reference-sender")
    # Exiting in an orderly way removes the outbox, which may hold a token.
    catch_ending_signals(lambda number, _: sys.exit(128 + number))
    with (
        options.reporting(adapter.UnknownStory, exit_code=SKIP_EXIT_CODE),
        options.reporting(adapter.BadScript, SetupError, OSError, exit_code=2),
        tuning.starting_up(),  # The process is short, and most of its work is imports.
    ):
        script = adapter.read(sys.stdin.buffer.read())
        if all(url.startswith("http://") for url in script.caller.callbacks.values()):
            # When it is imported, aiohttp reads every trusted certificate: a tenth of our time.
            os.environ["SSL_CERT_FILE"] = os.devnull
        finish = adapter.as_legacy if legacy else adapter.through_outbox
        adapter.play(script, finish, partial(click.echo, err=True))
