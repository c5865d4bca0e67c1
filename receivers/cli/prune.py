"""receivers prune"""

from datetime import UTC, datetime, timedelta

import click

from receivers.cli import options
from receivers.standin.errors import StoreUnavailable
from receivers.support.errors import SetupError
from receivers.support.text import counted


@click.command()
@click.option(
    "--older-than",
    metavar="DAYS",
    required=True,
    type=options.Number(0, 36_500),
    help="Remove the runs that closed more than this many days ago.",
)
@click.option("--dry-run", is_flag=True, help="Count the runs and events, but write nothing.")
@options.database
def prune(older_than: float, dry_run: bool, database: str) -> None:
    """Remove old closed runs and their events. Open runs are never removed."""
    from receivers.standin.store import pruning

    closed_before = datetime.now(UTC) - timedelta(days=older_than)
    runs = events = 0

    def tell() -> None:
        verb = "Would remove" if dry_run else "Removed"
        click.echo(f"{verb} {counted(runs, 'closed run')} and {counted(events, 'event')}.")

    with options.reporting(SetupError, StoreUnavailable):
        try:
            for more_runs, more_events in pruning.prune(database, closed_before, dry_run=dry_run):
                runs, events = runs + more_runs, events + more_events
        except (StoreUnavailable, KeyboardInterrupt):
            tell()  # The earlier batches stay removed.
            raise
    tell()
