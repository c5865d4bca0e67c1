"""Read a folder of scenario files."""

from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import TypeVar

import msgspec

from receivers.support import hints
from receivers.support.files import FileMistake, read_toml
from receivers.support.text import printable

Shape = TypeVar("Shape")


def read_scenarios(
    folder: Traversable, shape: type[Shape], check: Callable[[Shape], None]
) -> dict[str, Shape]:
    """Each *.toml in the folder, under its file's name. `check` raises ValueError."""
    scenarios = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.lower().endswith(".toml") and not path.name.startswith("."):
            try:
                scenario = msgspec.convert(read_toml(path), shape)
                check(scenario)
            except (ValueError, RecursionError) as error:
                why = str(error).replace("`$.", "`")
                raise FileMistake(path, why, hints.allowed(error, shape)) from None
            scenarios[printable(path.name[: -len(".toml")])] = scenario
    if not scenarios:
        raise FileMistake(folder, "it holds no .toml scenario")
    return scenarios
