import click


@click.group()
def outbox() -> None:
    """Deliver and manage the notices in a platform's outbox."""
