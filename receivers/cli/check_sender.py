"""receivers check-sender"""

from functools import partial
from typing import Any

import click

from receivers.cli import checking, options
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.sender.deadlines import DEFAULT_OUTAGE, DEFAULT_SETTLE, Timing
from receivers.conformance.sender.network import Address
from receivers.conformance.sender.planning import Setup, plan
from receivers.contract.story import FEATURES
from receivers.control.api import DEFAULT_HOST
from receivers.server import Server
from receivers.support.text import either, quote, split_names

_SECONDS = options.Duration(longest="1d")
_SECTIONS = {
    "Choosing cases": ["--exhaustive"],
    "Time": ["--outage", "--quiet-period", "--jobs"],
    "The receivers": ["--host", "--port", "--public-url", "--reason-kind"],
}


def _features(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> Any:
    names = split_names(*lists)
    for name in names if names or not lists else [""]:
        if name not in (allowed := [*FEATURES, "all", "none"]):
            raise click.BadParameter(f"{quote(name)} is not {either(allowed)}.")
    if "none" in names and set(names) != {"none"}:
        raise click.BadParameter('"none" cannot be combined with a feature.')
    return tuple(names)


@click.command(
    cls=checking.CheckCommand,
    sections=_SECTIONS,
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--plays",
    metavar="FEATURE,...",
    multiple=True,
    callback=_features,
    help="The features that your platform has: all (the default), none, or some of "
    f"{', '.join(FEATURES)}.",
)
@click.option("--exhaustive", is_flag=True, help="Also play about 600 generated stories.")
@click.option(
    "--settle",
    type=_SECONDS,
    default=DEFAULT_SETTLE,
    show_default=True,
    help="How long a notice may take after the adapter has exited. Use 0 for an adapter "
    "that exits only when everything has been sent.",
)
@checking.shared_options
@click.option(
    "--quiet-period",
    type=_SECONDS,
    help="How long to watch for a notice that must not come. The default is --settle.",
)
@click.option(
    "--outage",
    type=options.Duration(positive=True, longest="1d"),
    default=DEFAULT_OUTAGE,
    show_default=True,
    help="How long the receiver is down in an outage, refusing connections or answering 500.",
)
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 16),
    default=2,
    show_default=True,
    help="How many adapters may be at work at once. Use 1 if yours cannot run beside itself.",
)
@click.option("--host", default=DEFAULT_HOST, show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=0,
    help="The port to listen on. The default is any free one.",
)
@click.option("--public-url", metavar="URL", help="The URL at which the sender reaches that port.")
@click.option(
    "--reason-kind", metavar="NAME", multiple=True, help="Accept this terminal_reason_kind too."
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check_sender(command: tuple[str, ...], **given: Any) -> None:
    """Test a sender, by starting its adapter COMMAND once for each story.

    It exits 0 for a pass, 1 for a broken contract and 2 for a harness error. For example:

    \b
      receivers check-sender -- receivers reference-sender
    """
    own = {name: given.pop(name) for name in _OWN_OPTIONS}
    shared = checking.Shared(**given)
    setup = Setup(
        adapter=Adapter(command, shared.timeout),
        folder=shared.scenarios,
        plays=FEATURES if "all" in own["plays"] or not own["plays"] else own["plays"],
        exhaustive=own["exhaustive"],
        reason_kinds=split_names(*own["reason_kind"]),
        chosen_profiles=shared.profile,
        repeats_for_each_profile=bool(shared.profile or shared.only or shared.scenarios),
        seed=shared.seed,
        jobs=own["jobs"],
        timing=Timing(own["settle"], own["outage"], own["quiet_period"]),
        address=Address(own["host"], own["port"], own["public_url"]),
    )
    plan_for = partial(plan, setup=setup, start_server=partial(Server, config=shared.config))
    checking.run("check-sender", shared, plan_for, [*_as_flags(own), "--", *command])


# The default of each. A command that plays one case again repeats the ones that differ.
_OWN_OPTIONS = {
    "plays": (),
    "exhaustive": False,
    "settle": DEFAULT_SETTLE,
    "quiet_period": None,
    "outage": DEFAULT_OUTAGE,
    "jobs": 2,
    "host": DEFAULT_HOST,
    "port": 0,
    "public_url": None,
    "reason_kind": (),
}


def _as_flags(own: dict[str, Any]) -> list[str]:
    words = []
    for name, value in own.items():
        flag = f"--{name.replace('_', '-')}"
        if value != _OWN_OPTIONS[name]:
            for each in value if isinstance(value, tuple) else [value]:
                text = f"{each:g}" if isinstance(each, float) else str(each)
                words += [flag] if each is True else [flag, text]
    return words
