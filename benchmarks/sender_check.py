"""How long `check-sender` takes. Each run must also pass, so this plays every case."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import ENVIRONMENT

RECEIVERS = [sys.executable, "-m", "receivers"]
REFERENCE = [*RECEIVERS, "reference-sender"]
NODE_EXAMPLE = ["node", Path(__file__).parent.parent / "examples/adapter.mjs"]


def rows(folder, rounds):
    yield "check-sender with the reference sender, s", "<= 45", [seconds(REFERENCE, "--strict")]
    generated = seconds(REFERENCE, "--strict", "--exhaustive", "--only=gen-*", "--settle=0")
    yield "its 600 generated stories, with --settle 0, s", "", [generated]
    if shutil.which("node"):
        example = seconds(NODE_EXAMPLE, "--strict", "--plays=none")
        yield "check-sender with examples/adapter.mjs, s", "", [example]


def seconds(adapter, *flags):
    began = time.perf_counter()
    command = [*RECEIVERS, "check-sender", *flags, "--", *adapter]
    subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
