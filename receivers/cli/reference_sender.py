"""receivers reference-sender"""

import sys

import click

from receivers.cli import options
from receivers.sender import adapter


@click.command()
@click.option("--legacy", is_flag=True, help="Behave as Tobatsu does today, 63e5 bug included.")
def reference_sender(legacy: bool) -> None:
    """The reference sender's adapter, for check-sender.

    It reads one story on standard input: receivers check-sender -- receivers reference-sender
    """
    if sys.stdin.isatty():
        raise click.UsageError("Run it as: receivers check-sender -- receivers reference-sender")
    with options.reporting(adapter.BadScript, exit_code=2):
        script = adapter.read(sys.stdin.buffer.read())
    for failure in adapter.play(script, as_legacy=legacy):
        click.echo(f"Not delivered: {failure}", err=True)
