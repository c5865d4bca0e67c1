"""receivers check-sender"""

from functools import partial
from typing import Any

import click

from receivers.cli import checking
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.sender.planning import plan
from receivers.protocol.settings import split_names
from receivers.server import Server


@click.command(cls=checking.CheckCommand, context_settings={"allow_interspersed_args": False})
@checking.shared_options
@click.option("--reason-kind", metavar="NAME", multiple=True, help="Accept this one too.")
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 16),
    default=2,
    show_default=True,
    help="Cases at once. Use 1 for an adapter that cannot run beside itself.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check_sender(
    command: tuple[str, ...], reason_kind: tuple[str, ...], jobs: int, **given: Any
) -> None:
    """Test a sender, by starting its adapter COMMAND once for each scenario.

    Exits 0 for a pass, 1 for a broken contract and 2 for a harness error.
    """
    shared = checking.Shared(**given)
    plan_for = partial(
        plan,
        folder=shared.scenarios,
        adapter=Adapter(command, shared.timeout),
        jobs=jobs,
        start_server=partial(Server, config=shared.config, reason_kinds=split_names(*reason_kind)),
    )
    kinds = [word for kind in reason_kind for word in ("--reason-kind", kind)]
    checking.run("check-sender", shared, plan_for, [*kinds, "--", *command])
