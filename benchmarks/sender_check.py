"""How long `check-sender` takes."""

import subprocess
import sys
import time

from benchmarks.measure import ENVIRONMENT


def rows(folder, rounds):
    receivers, times = [sys.executable, "-m", "receivers"], []
    for _ in range(3):
        began = time.perf_counter()
        command = [*receivers, "check-sender", "--", *receivers, "reference-sender"]
        subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    yield "check-sender with the reference sender, s", "<= 15", times
