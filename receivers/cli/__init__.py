"""The `receivers` command. A subcommand's module is imported only when it is asked for."""

from receivers.cli import early_signals  # noqa: F401

# isort: split
from importlib import import_module

import click

from receivers import __version__
from receivers.cli import guard, streams
from receivers.standin.hosting import tuning

_COMMANDS = {
    "serve": "serve",
    "demo": "demo",
    "runs": "runs",
    "check-sender": "check_sender",
    "check-receiver": "check_receiver",
    "reference-sender": "reference_sender",
    "outbox": "outbox",
    "audit": "audit",
    "judge": "step",
    "run-step": "step",
    "spec": "spec",
    "prune": "prune",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with tuning.starting_up():
            module = import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        guard.install(command)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="callback-receivers")
def main() -> None:
    """Reference receivers for Tobatsu's callbacks to Mai and MB."""
    streams.protect()
