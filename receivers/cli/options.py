"""Options and errors that several commands share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from receivers.protocol.settings import DEFAULT_DATABASE


class Number(click.FloatRange):
    """A finite number in a range: click's own lets `nan` through."""

    name = "number"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


@contextmanager
def reporting(*kinds: type[Exception], exit_code: int = 1) -> Iterator[None]:
    """Turn these errors into one line on standard error."""
    try:
        yield
    except kinds as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(exit_code) from None


database = click.option(
    "--database",
    metavar="URL",
    default=DEFAULT_DATABASE,
    show_default=True,
    envvar="RECEIVERS_DATABASE",
    show_envvar=True,
    help="sqlite:///FILE or postgresql://...",
)
admin_token = click.option(
    "--admin-token",
    metavar="TOKEN",
    envvar="RECEIVERS_ADMIN_TOKEN",
    show_envvar=True,
    help="The token that guards all but the callbacks and /healthz.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
