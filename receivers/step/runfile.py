"""Read the run that a step reports to."""

import json
from pathlib import Path
from typing import Any

import msgspec

from receivers.contract.rules import PLATFORM_TERMINAL, Role, callback_for
from receivers.control.api import Name, Token
from receivers.support.files import MAX_FILE, FileMistake


class OpenRun(msgspec.Struct):
    """The part of the output of `receivers runs create --json` that a report needs."""

    id: Name
    task_id: Name
    token: Token
    callbacks: dict[str, str]
    roles: dict[str, Role]
    samples: dict[str, dict[str, Any]]

    @property
    def result_callback(self) -> str:
        return callback_for("result", self.roles) or "the result"

    def __post_init__(self) -> None:
        for name in (PLATFORM_TERMINAL, self.result_callback):
            if not self.callbacks.get(name, "").startswith(("http://", "https://")):
                raise ValueError(f"`callbacks` has no http URL for {name}")


def read_run(path: Path) -> OpenRun:
    """Raises `FileMistake`."""
    try:
        with path.open("rb") as file:  # given bytes, json also reads UTF-16, as PowerShell saves it
            return msgspec.convert(json.loads(file.read(MAX_FILE)), OpenRun)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        hint = " It should be the output of `receivers runs create --json`, for a bound run."
        raise FileMistake(path, cause, hint) from None
