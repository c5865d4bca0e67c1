"""How long `check-receiver` takes against the stand-in, which runs in a process of its own."""

import subprocess
import sys
import time

from benchmarks.measure import ENVIRONMENT
from receivers.support.processes import process_group

RECEIVERS = [sys.executable, "-m", "receivers"]


def rows(folder, rounds):
    serve = [*RECEIVERS, "serve", "--port", "0", "--database", f"sqlite:///{folder}/receivers.db"]
    with (
        (folder / "log").open("w") as log,
        process_group(serve, env=ENVIRONMENT, stdout=log, stderr=subprocess.DEVNULL) as server,
    ):
        while "\n" not in (text := (folder / "log").read_text()):
            if server.poll() is not None:
                raise SystemExit("The stand-in did not start.")
            time.sleep(0.05)
        url = text.splitlines()[0].split()[-1]
        check = [*RECEIVERS, "check-receiver", "--url", url, "--strict"]
        check += ["--profile", "mai", "--profile", "mb"]
        times = range(min(rounds, 3))
        yield "check-receiver, both profiles, s", "< 10", [seconds(check) for _ in times]
        yield (
            "check-receiver --exhaustive, both profiles, s",
            "",
            [seconds([*check, "--exhaustive"])],
        )


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
