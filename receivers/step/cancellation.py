"""Catch a signal that asks us to stop, so that we can still report to the caller."""

import math
import signal
import time
from collections.abc import Callable

from receivers.support.processes import catch_ending_signals

TICK_SECONDS = 0.02


class Cancellation:
    def __init__(self) -> None:
        self.signals: list[signal.Signals] = []

    @property
    def by(self) -> signal.Signals | None:
        return self.signals[0] if self.signals else None

    def listen(self) -> None:
        catch_ending_signals(lambda number, _: self.signals.append(signal.Signals(number)))
        # A signal that was blocked until now is delivered here. Commands inherit this mask too.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def stop_listening(self) -> None:
        """From here on, such a signal ends the process at once."""
        catch_ending_signals(_die_of)

    def wait(self, seconds: float | None, done: Callable[[], object] = bool) -> bool:
        """Wait until `done()` is true or a signal has come. False if the time ran out first."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while not (done() or self.by):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, TICK_SECONDS))
        return True


def _die_of(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
