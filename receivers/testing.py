"""factory-boy factories for callback bodies. They need the `testing` extra.

Pass `run=` to take the ids from a run, any field to change it, and `OMIT` to leave a field out.
"""

from typing import Any

from receivers.contract import samples
from receivers.contract.rules import DIAGNOSTIC_FIELDS

try:
    from factory.base import DictFactory
    from factory.declarations import SelfAttribute, Sequence, Trait
except ImportError as error:
    raise ImportError("receivers.testing needs the extra: callback-receivers[testing]") from error

__all__ = ["OMIT", "FailedFactory", "PlatformTerminalFactory", "ResultFactory", "UpdateFactory"]

OMIT: Any = object()

_NOTICE = samples.notice(None, None)


class _BodyFactory(DictFactory):
    class Params:
        run = None

    task_id = SelfAttribute("run.task_id", default=OMIT)

    @classmethod
    def _adjust_kwargs(cls, **fields: Any) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value is not OMIT}


class UpdateFactory(_BodyFactory):
    text = Sequence(lambda number: f"step {number} is done")


class ResultFactory(_BodyFactory):
    result = Sequence(lambda number: {"text": f"draft {number}"})


class FailedFactory(_BodyFactory):
    error = "the agent gave up"


class PlatformTerminalFactory(_BodyFactory):
    """`legacy=True` leaves out the four diagnostics, as Tobatsu does today."""

    class Params:
        legacy = Trait(**dict.fromkeys(DIAGNOSTIC_FIELDS, OMIT))

    type = _NOTICE["type"]
    callback_kind = _NOTICE["callback_kind"]
    task_id = SelfAttribute("run.task_id", default="task_63e5")
    run_id = Sequence(lambda number: f"run_{number}")
    caller_run_id = SelfAttribute("run.id", default=OMIT)
    state = _NOTICE["state"]
    terminal_reason_kind = _NOTICE["terminal_reason_kind"]
    terminal_actor = _NOTICE["terminal_actor"]
    terminal_event_type = _NOTICE["terminal_event_type"]
    terminal_summary = _NOTICE["terminal_summary"]
    runner_status = _NOTICE["runner_status"]
