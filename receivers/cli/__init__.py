"""The `receivers` command. A subcommand's module is imported only when it is asked for."""

from receivers.cli import early_signals  # noqa: F401

# isort: split
from importlib import import_module

import click

from receivers import __version__
from receivers.cli import guard, streams
from receivers.standin.hosting import tuning

# For each kind of user: a command's name, its module, and its line in `receivers --help`.
_SECTIONS = {
    "If you build a task platform": [
        ("check-sender", "check_sender", "Test that your platform sends the right notices."),
        ("reference-sender", "reference_sender", "A correct sender, to try check-sender on."),
        ("outbox", "outbox", "Deliver and manage the notices in your outbox."),
        ("run-step", "step", "Run an agent's step, retry it, and report how it ended."),
        ("judge", "step", "Say whether a finished step really succeeded."),
    ],
    "If you build a receiver": [
        ("check-receiver", "check_receiver", "Test your receiver against the contract."),
    ],
    "If you need a stand-in or the spec": [
        ("demo", "demo", "See a failed task close its run, with no set-up."),
        ("serve", "serve", "Run the stand-in for Mai and MB."),
        ("runs", "runs", "Create and read runs, or submit a task to a platform."),
        ("spec", "spec", "Write the contract by example, as Markdown."),
    ],
    "If you operate these services": [
        ("audit", "audit", "Find the runs that were left open in production."),
        ("prune", "prune", "Remove old closed runs from a stand-in's database."),
    ],
}
_MODULES = {name: module for rows in _SECTIONS.values() for name, module, _ in rows}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        with tuning.starting_up():
            module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        guard.install(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, rows in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, _, line in rows])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="callback-receivers")
def main() -> None:
    """Reference receivers for Tobatsu's callbacks to Mai and MB.

    New here? Run `receivers demo`. For a command's options, run `receivers COMMAND --help`.
    """
    streams.protect()
