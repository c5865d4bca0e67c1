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
    required=True,
    type=options.Duration(bare="d"),
    help="Remove the runs that closed longer ago than this, such as 30d or 12h. "
    "A number without a unit is in days.",
)
@click.option("--dry-run", is_flag=True, help="Count the runs and events, but write nothing.")
@options.database
def prune(older_than: float, dry_run: bool, database: str) -> None:
    """Remove old closed runs and their events. Open runs are never removed."""
    from receivers.standin.store import pruning

    closed_before = datetime.now(UTC) - timedelta(seconds=older_than)
    runs = events = 0

    def print_counts() -> None:
        verb = "Would remove" if dry_run else "Removed"
        click.echo(f"{verb} {counted(runs, 'closed run')} and {counted(events, 'event')}.")

    with options.reporting(SetupError, StoreUnavailable):
        try:
            for more_runs, more_events in pruning.prune(database, closed_before, dry_run=dry_run):
                runs, events = runs + more_runs, events + more_events
        except (StoreUnavailable, KeyboardInterrupt):
            print_counts()  # The earlier batches stay removed.
            raise
    print_counts()
