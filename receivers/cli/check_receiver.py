"""receivers check-receiver"""

from functools import partial
from typing import Any

import click

from receivers.cli import checking, options
from receivers.conformance.receiver.planning import plan

DEFAULT_SETTLE = 2


@click.command(cls=checking.CheckCommand, options_metavar="--url URL --profile NAME [OPTIONS]")
@click.option(
    "--url",
    metavar="URL",
    required=True,
    help="The receiver's address. Its test routes and relative callback URLs start here.",
)
@checking.shared_options
@click.option("--exhaustive", is_flag=True, help="Also play every sequence of up to 3 callbacks.")
@click.option(
    "--settle",
    metavar="S",
    type=options.Number(0, 3600),
    default=DEFAULT_SETTLE,
    show_default=True,
    help="Seconds to wait for a change that is committed after its reply.",
)
@click.option(
    "--admin-token",
    metavar="TOKEN",
    envvar="RECEIVERS_ADMIN_TOKEN",
    show_envvar=True,
    help="A bearer token for the test routes. It is never sent with a callback.",
)
@click.argument("command", metavar="[-- COMMAND]", nargs=-1, type=click.UNPROCESSED)
def check_receiver(
    url: str,
    exhaustive: bool,
    settle: float,
    admin_token: str | None,
    command: tuple[str, ...],
    **given: Any,
) -> None:
    """Test a receiver: send it callbacks, and judge its replies and what they did to the run.

    The check creates and reads runs through the test routes under URL/_control/runs. For a service
    that has none, COMMAND is a driver that does these two jobs.

    Exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = checking.Shared(**given)
    plan_for = partial(
        plan,
        chosen=shared.profile,
        folder=shared.scenarios,
        exhaustive=exhaustive,
        url=url,
        driver=command,
        admin_token=admin_token,
        timeout=shared.timeout,
        settle=settle,
    )
    flags = ["--url", url]
    flags += ["--exhaustive"] if exhaustive else []
    flags += ["--settle", f"{settle:g}"] if settle != DEFAULT_SETTLE else []
    flags += ["--", *command] if command else []
    checking.run("check-receiver", shared, plan_for, flags)
