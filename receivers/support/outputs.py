"""Write to a descriptor that another program gave us."""

import os
import select


def write_all(descriptor: int, data: bytes) -> None:
    """Wait for room even if the descriptor is non-blocking, as Node.js leaves a shared pipe."""
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
