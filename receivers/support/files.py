"""Read the small files that users write. An error names the file, the place and the cause."""

import tomllib
from importlib.resources.abc import Traversable
from typing import Any

from receivers.support.text import printable

MAX_FILE = 1024 * 1024


class FileMistake(Exception):
    """A user's file cannot be used. The message is one line."""

    def __init__(self, path: object, cause: str | None, hint: str = "") -> None:
        super().__init__(printable(f"{path}: {cause}.{hint}"))


def read_text(path: Traversable) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise FileMistake(path, f"it is over the limit of {MAX_FILE:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise FileMistake(path, error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileMistake(path, f"line {line} is not UTF-8. Save the file as UTF-8") from None


def read_toml(path: Traversable) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except ValueError as error:
        raise FileMistake(path, str(error)) from None
    except RecursionError:
        raise FileMistake(path, "it is nested too deeply") from None
