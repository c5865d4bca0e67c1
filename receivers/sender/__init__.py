"""An outbox for a task platform: store a callback with the task's end, and deliver it later."""

from importlib import import_module
from typing import TYPE_CHECKING

from receivers.contract.notice import Ending
from receivers.sender.retries import Policy
from receivers.support.errors import SetupError

if TYPE_CHECKING:
    from receivers.sender.courier import work
    from receivers.sender.outbox import Outbox
    from receivers.sender.store import open_outbox

__all__ = ["Ending", "Outbox", "Policy", "SetupError", "open_outbox", "work"]

# SQLAlchemy and aiohttp each take 0.2 s to import, and most programs need only one of them.
_MODULES = {"Outbox": "outbox", "open_outbox": "store", "work": "courier"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
