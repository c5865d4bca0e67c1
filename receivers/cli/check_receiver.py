"""receivers check-receiver"""

from functools import partial
from typing import Any

import click

from receivers.cli import checking, options
from receivers.conformance.receiver.planning import Setup, plan

DEFAULT_SETTLE = 2


@click.command(
    cls=checking.CheckCommand,
    options_metavar="--url URL --profile NAME [OPTIONS]",
    sections={"Choosing cases": ["--exhaustive"], "Time": ["--settle"]},
)
@click.option(
    "--url",
    metavar="URL",
    required=True,
    help="The receiver's address. Its test routes and relative callback URLs start here.",
)
@checking.shared_options
@click.option(
    "--keep-driver",
    is_flag=True,
    help="Start the driver once, not for each call. It answers each line of JSON with one line.",
)
@click.option(
    "--restart",
    metavar="COMMAND",
    multiple=True,
    help="A shell command that kills the service and starts it again. With it, the check tests "
    "that no callback is lost in a crash. Give a second one for the database.",
)
@click.option(
    "--admin-token",
    metavar="TOKEN",
    envvar="RECEIVERS_ADMIN_TOKEN",
    show_envvar=True,
    help="A bearer token for the test routes. It is never sent with a callback.",
)
@click.option("--exhaustive", is_flag=True, help="Also play every sequence of up to 3 callbacks.")
@click.option(
    "--settle",
    type=options.Duration(longest="1h"),
    default=DEFAULT_SETTLE,
    show_default=True,
    help="The time after its reply by which a callback must have had all its effects.",
)
@click.argument("driver", metavar="[-- DRIVER...]", nargs=-1, type=click.UNPROCESSED)
def check_receiver(
    url: str,
    keep_driver: bool,
    restart: tuple[str, ...],
    admin_token: str | None,
    exhaustive: bool,
    settle: float,
    driver: tuple[str, ...],
    **given: Any,
) -> None:
    """Test a receiver: send it callbacks, and judge its replies and what they did to the run.

    The check creates and reads runs through the test routes under URL/_control/runs. For a service
    that has none, DRIVER is a command that does these two jobs. For example:

    \b
      receivers check-receiver --url http://localhost:8000 --profile mb \\
        --keep-driver -- python driver.py

    It exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = checking.Shared(**given)
    setup = Setup(
        url=url,
        chosen=shared.profile,
        timeout=shared.timeout,
        settle=settle,
        folder=shared.scenarios,
        exhaustive=exhaustive,
        admin_token=admin_token,
        driver=driver,
        keep_driver=keep_driver,
        restart=restart,
        seed=shared.seed,
    )
    flags = ["--url", url]
    flags += ["--exhaustive"] if exhaustive else []
    flags += ["--settle", f"{settle:g}"] if settle != DEFAULT_SETTLE else []
    flags += [word for command in restart for word in ("--restart", command)]
    flags += ["--keep-driver"] if keep_driver else []
    flags += ["--", *driver] if driver else []
    checking.run("check-receiver", shared, partial(plan, setup=setup), flags)
