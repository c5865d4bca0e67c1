"""Settings of the whole process, for one that does nothing but serve."""

import ctypes
import gc
import resource
from contextlib import suppress

_M_MMAP_THRESHOLD = -3
_OPEN_FILES = 4096


def for_serving() -> None:
    """Call once the app is built."""
    # A full collection of all that the imports made would stall every request for tens of ms.
    gc.freeze()
    gc.set_threshold(20_000)

    # Left to itself, glibc keeps a freed 16 MiB body in each thread's arena.
    with suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1024 * 1024)

    # Each connection takes a descriptor, and a large body another.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
