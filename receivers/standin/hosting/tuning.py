"""Settings of the whole process, so never for one that only imports us."""

import gc
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_M_MMAP_THRESHOLD = -3
_OPEN_FILES = 4096


@contextmanager
def starting_up() -> Iterator[None]:
    """What imports make lives to the end. Searching it for garbage is a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def for_serving() -> None:
    """Call once the app is built."""
    # A full collection of all that the imports made would stall every request for tens of ms.
    gc.freeze()

    # Left to itself, glibc keeps a freed 16 MiB body in each thread's arena.
    with suppress(AttributeError):  # not glibc
        _libc().mallopt(_M_MMAP_THRESHOLD, 1024 * 1024)

    # Each connection takes a descriptor, and a large body another.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def share_one_core() -> None:
    """Move every other thread to the core that this thread is on. Only Linux allows it.

    The interpreter lock lets one thread run at a time, and passing it between cores is slow.
    Call this each time the main thread wakes. That thread stays free, so the kernel wakes it on
    an idle core, and the server never stays on a core that another program needs.
    """
    with suppress(AttributeError):
        core = {_libc().sched_getcpu()}
        for thread in threading.enumerate():
            if thread.native_id and thread is not threading.current_thread():
                with suppress(OSError, ValueError):  # The thread has ended, or it is not allowed.
                    os.sched_setaffinity(thread.native_id, core)


@cache
def _libc() -> Any:
    import ctypes  # Imported here, because most commands never need it.

    return ctypes.CDLL(None)
