"""Read the files that users write. A mistake gets the file's name, the place and the cause."""

import tomllib
from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import NamedTuple, TypeVar

import msgspec

from receivers.conformance.results import HarnessError
from receivers.support import hints
from receivers.support.text import printable

MAX_FILE = 1024 * 1024

Shape = TypeVar("Shape")


class KnownFailure(NamedTuple):
    pattern: str
    place: str


def read_text(path: Traversable) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise _mistake(path, f"it is over the limit of {MAX_FILE:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise _mistake(path, error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _mistake(path, f"line {line} is not UTF-8. Save the file as UTF-8") from None


def read_scenarios(
    folder: Traversable, shape: type[Shape], check: Callable[[Shape], None]
) -> dict[str, Shape]:
    """Each *.toml in the folder, under its file's name. `check` raises ValueError."""
    scenarios = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.lower().endswith(".toml") and not path.name.startswith("."):
            try:
                scenario = msgspec.convert(tomllib.loads(read_text(path)), shape)
                check(scenario)
            except (ValueError, RecursionError) as error:
                why = str(error).replace("`$.", "`")
                raise _mistake(path, why, hints.allowed(error, shape)) from None
            scenarios[printable(path.name[: -len(".toml")])] = scenario
    if not scenarios:
        raise _mistake(folder, "it holds no .toml scenario")
    return scenarios


def read_known_failing(path: Traversable) -> list[KnownFailure]:
    """One name or glob a line; `#` starts a comment."""
    lines = enumerate(read_text(path).splitlines(), 1)
    entries = [(number, line.partition("#")[0].strip()) for number, line in lines]
    return [KnownFailure(entry, f"{path}, line {number}") for number, entry in entries if entry]


def _mistake(path: Traversable, cause: str | None, hint: str = "") -> HarnessError:
    return HarnessError(printable(f"{path}: {cause}.{hint}"))
