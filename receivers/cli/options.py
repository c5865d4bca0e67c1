"""Options and errors that several commands share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from receivers.standin.settings import DEFAULT_DATABASE
from receivers.support.errors import SetupError

# `guard.py` reads these types, and refuses an output that would overwrite an input.
INPUT_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)


class Number(click.FloatRange):
    """A finite number in a range: click's own FloatRange accepts `nan`."""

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


def _load_profiles(ctx: click.Context, param: click.Parameter, path: str | None) -> object:
    from receivers import profiles  # Imported here, so that other commands start quickly.

    try:
        return profiles.load(path)
    except SetupError as error:
        raise click.BadParameter(str(error)) from None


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
    help="The token that protects the control API and the inspector.",
)
config = click.option(
    "--config",
    metavar="FILE",
    type=click.Path(readable=False),
    envvar="RECEIVERS_CONFIG",
    show_envvar=True,
    callback=_load_profiles,
    help="A TOML file with a real service's paths, bodies and status names, or with more profiles.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
