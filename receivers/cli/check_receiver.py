"""receivers check-receiver"""

from functools import partial
from typing import Any

import click

from receivers.cli import checking, options
from receivers.client import Client
from receivers.conformance.receiver.planning import plan


@click.command(cls=checking.CheckCommand)
@click.option("--url", required=True, help="Where /_control/runs creates and reads a run.")
@checking.shared_options
@options.admin_token
def check_receiver(url: str, admin_token: str | None, **given: Any) -> None:
    """Test a receiver against every state rule and red line of a profile.

    Exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = checking.Shared(**given)
    plan_for = partial(
        plan,
        chosen=shared.profile,
        folder=shared.scenarios,
        client=Client(url, admin_token=admin_token, timeout=shared.timeout),
        timeout=shared.timeout,
    )
    checking.run("check-receiver", shared, plan_for, ["--url", url])
