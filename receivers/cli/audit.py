"""receivers audit"""

import click


@click.command(hidden=True)
def audit() -> None:
    """Find the runs that were left open in production."""
    raise click.UsageError("The audit is not available in this version.")
