"""Options and errors that several commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import click

from receivers.standin.settings import DEFAULT_DATABASE
from receivers.support.errors import SetupError
from receivers.support.text import quote

# `guard.py` reads these types, and refuses an output that would overwrite an input.
INPUT_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)


class Duration(click.types.FloatParamType):
    """A length of time such as `90s`, `10m` or `1h30m`. The value is in seconds.

    `bare` is the unit of a number that has none. Without it, only 0 may be bare.
    """

    name = "duration"
    _SECONDS = MappingProxyType({"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400})
    _NUMBER = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
    _AMOUNT = rf"{_NUMBER} ?(ms|[smhd]) ?"

    def __init__(
        self, bare: str | None = "s", *, positive: bool = False, longest: str = "36500d"
    ) -> None:
        self._bare, self._positive, self._longest = bare, positive, longest

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if not isinstance(value, str):
            return float(value)  # A default that is a number is in seconds.
        text = value
        if re.fullmatch(self._NUMBER, value) and (self._bare or float(value) == 0):
            text += self._bare or "s"
        if not re.fullmatch(f"(?:{self._AMOUNT})+", text):
            self.fail(f"{quote(value)} is not a duration. Write 90s, 10m, 2h or 1d.", param, ctx)
        seconds = self._seconds(text)
        if self._positive and seconds == 0:
            self.fail("It must be longer than 0.", param, ctx)
        if seconds > self._seconds(self._longest):
            self.fail(f"It must be at most {self._longest}.", param, ctx)
        return seconds

    def _seconds(self, text: str) -> float:
        amounts = re.findall(self._AMOUNT, text)
        return sum(float(number) * self._SECONDS[unit] for number, unit in amounts)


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
