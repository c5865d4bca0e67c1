"""Settings of the whole process, so never for one that only imports us."""

import gc
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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
    import ctypes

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
