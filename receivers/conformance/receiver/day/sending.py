"""Send one round's callbacks together, in calm or while the receiver is restarted."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import urllib3

from receivers.conformance.progress import waiting_for
from receivers.conformance.receiver import network
from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.subject import Subject
from receivers.conformance.receiver.trace import CallbackPost, Delivery

CONNECTIONS = 12
# These callbacks do not wait for a restart command, since it may crash the receiver at once.
_SENT_FIRST = 14
# Until we know when the crash comes, each later one waits this many times as long as the last.
_SLOWING, _FIRST_WAIT = 1.5, 0.003
_MARGIN = 0.25  # How much a command's timing is expected to vary.


@dataclass
class Outgoing:
    """A callback to send, and what became of it."""

    step: ResolvedStep
    request: CallbackPost
    delivery: Delivery | None = None
    sent_at: float = 0


class CrashTime(NamedTuple):
    """A command crashes the receiver between these two times, in seconds after it starts."""

    earliest: float
    latest: float


def send_together(receiver: Subject, batches: Sequence[Sequence[Outgoing]]) -> None:
    """Each batch goes in order over one connection, which is kept alive for the next batch."""
    waiting = iter(list(batches))

    def work() -> None:
        with urllib3.PoolManager() as kept:
            for each in (each for batch in waiting for each in batch):
                each.delivery = network.deliver(
                    each.step, each.request, receiver.timeout, kept=kept
                )
                if each.delivery.status is None:
                    return  # If the receiver hangs, do not wait for it again and again.

    with waiting_for("the replies to a round of callbacks"):
        _wait_for(_start(work))
    _finish_one_by_one(receiver, [each for batch in batches for each in batch])


def send_during_restart(
    receiver: Subject, command: str, callbacks: Sequence[Outgoing], crash: CrashTime | None
) -> CrashTime | None:
    """Send the callbacks around the time of the crash, and return what is now known of that time.

    A crash shows most if it finds the receiver in the middle of its work.
    """
    waiting = enumerate(crash_delays(len(callbacks), crash))
    is_under_way, is_over = threading.Event(), threading.Event()
    started = time.monotonic()

    def work() -> None:
        for index, delay in waiting:
            each = callbacks[index]
            is_over.wait(started + delay - time.monotonic() if delay else 0)
            each.sent_at = time.monotonic()
            keeps_trying = (lambda: False) if each.step.is_refusal else is_going_on
            each.delivery = network.deliver(
                each.step, each.request, receiver.timeout, keeps_trying=keeps_trying
            )
            is_under_way.set()

    def is_going_on() -> bool:
        return not is_over.is_set()

    threads = _start(work)
    try:
        is_under_way.wait(receiver.timeout)
        started = time.monotonic()
        receiver.restart(command)
    finally:
        is_over.set()
    _wait_for(threads)
    failed = [each.sent_at for each in callbacks if each.delivery and each.delivery.earlier]
    _finish_one_by_one(receiver, [each for each in callbacks if not each.step.is_refusal])
    if not failed:
        return crash
    last_taken = max((each.sent_at for each in callbacks if each.sent_at < min(failed)), default=0)
    return CrashTime(max(last_taken - started, 0), max(min(failed) - started, 0))


def crash_delays(count: int, crash: CrashTime | None) -> list[float]:
    """When to send each callback, in seconds after the restart command starts."""
    later = range(1, count - _SENT_FIRST + 1)
    if crash:
        first, last = crash.earliest * (1 - _MARGIN), crash.latest * (1 + _MARGIN)
        delays = [first + (last - first) * number / len(later) for number in later]
    else:
        delays = [_FIRST_WAIT * _SLOWING**number for number in later]
    return [0.0] * (count - len(delays)) + delays


def _finish_one_by_one(receiver: Subject, callbacks: Sequence[Outgoing]) -> None:
    """A receiver may turn requests away while it is busy, so each gets more attempts alone."""
    for each in callbacks:
        first = each.delivery
        if first is None or first.is_unsettled:
            last = receiver.deliver(each.step, each.request, in_thread=True)
            earlier = (*first.earlier, first.got) if first else ()
            each.delivery = last._replace(earlier=earlier + last.earlier)


def _start(work: Callable[[], None]) -> list[threading.Thread]:
    # As daemons, they do not hold up Ctrl-C while a receiver hangs.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(CONNECTIONS)]
    for thread in threads:
        thread.start()
    return threads


def _wait_for(threads: Sequence[threading.Thread]) -> None:
    for thread in threads:
        thread.join()
