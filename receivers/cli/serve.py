"""receivers serve"""

import signal
import threading
from collections.abc import Callable
from typing import Any

import click

from receivers.cli import options
from receivers.contract.rules import MAX_BODY
from receivers.control.api import DEFAULT_HOST, DEFAULT_PORT
from receivers.standin.hosting import tuning
from receivers.standin.hosting.logs import CallbackLog
from receivers.support.errors import SetupError
from receivers.support.text import quote, split_names


class _PortOption(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Kubernetes sets RECEIVERS_PORT=tcp://10.0.0.1:80 for a Service named `receivers`."""
        value = super().resolve_envvar_value(ctx)
        if value and "://" in value:
            warning = (
                f"Warning: RECEIVERS_PORT is {quote(value)}, which is a Kubernetes or Docker link "
                f"and not a port. Using port {DEFAULT_PORT}. Choose another with --port."
            )
            click.echo(warning, err=True)
            return None
        return value


def _setting(name: str, **details: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = "RECEIVERS_" + name.upper().replace("-", "_")
    return click.option(
        f"--{name}", envvar=variable, show_envvar=True, show_default=True, **details
    )


@click.command()
@_setting(
    "host",
    default=DEFAULT_HOST,
    help="The address to listen on. It needs --admin-token unless it is loopback.",
)
@_setting(
    "port",
    cls=_PortOption,
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    help="The port to listen on. 0 picks a free one.",
)
@options.config
@options.database
@_setting(
    "reason-kind",
    metavar="NAME",
    multiple=True,
    help="Also accept this terminal_reason_kind. You can repeat this flag.",
)
@_setting(
    "max-body",
    metavar="BYTES",
    type=int,
    default=MAX_BODY,
    help="The largest callback body that is accepted.",
)
@_setting(
    "public-url",
    metavar="URL",
    help="The start of every callback URL, such as https://host/mocks behind a proxy.",
)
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
            tuning.share_one_core()
    log.flush()
