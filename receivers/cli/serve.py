"""receivers serve"""

import signal
import threading
from collections.abc import Callable
from typing import Any

import click

from receivers.cli import options
from receivers.hosting import tuning
from receivers.hosting.logs import CallbackLog
from receivers.protocol.contract import MAX_BODY, SetupError
from receivers.protocol.settings import DEFAULT_HOST, DEFAULT_PORT, split_names


def _setting(name: str, **details: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = "RECEIVERS_" + name.upper().replace("-", "_")
    return click.option(
        f"--{name}", envvar=variable, show_envvar=True, show_default=True, **details
    )


@click.command()
@_setting("host", default=DEFAULT_HOST, help="Any but loopback needs --admin-token.")
@_setting("port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 picks a free one.")
@options.config
@options.database
@_setting("reason-kind", metavar="NAME", multiple=True, help="Accept this one too. Repeatable.")
@_setting("max-body", metavar="BYTES", type=int, default=MAX_BODY, help="The largest callback.")
@_setting("public-url", metavar="URL", help="The start of the callback URLs that runs hand out.")
@options.admin_token
def serve(reason_kind: tuple[str, ...], **settings: Any) -> None:
    """Run the Mai and MB receivers until Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    log = CallbackLog()
    with tuning.starting_up(), options.reporting(SetupError):
        from receivers.server import Server

        server = Server(reason_kinds=split_names(*reason_kind), log=log, **settings)
    with server:
        tuning.for_serving()
        click.echo(f"Listening on {server.url}")
        # A signal may be delivered to another thread, and its handler runs only when this wakes.
        while not stop.wait(0.2):
            pass
    log.flush()
