"""How long `check-sender` takes."""

import subprocess
import sys
import time

from benchmarks.measure import ENVIRONMENT

RECEIVERS = [sys.executable, "-m", "receivers"]
REFERENCE = [*RECEIVERS, "reference-sender"]


def rows(folder, rounds):
    yield "check-sender with the reference sender, s", "<= 20", [seconds() for _ in range(3)]
    everything = seconds("--strict", "--plays", "all", "--exhaustive")
    yield "the same with --strict --plays all --exhaustive, s", "<= 80", [everything]


def seconds(*flags):
    began = time.perf_counter()
    command = [*RECEIVERS, "check-sender", *flags, "--", *REFERENCE]
    subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
