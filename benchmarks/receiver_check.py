"""How long `check-receiver` takes against the stand-in, which runs in a process of its own."""

import subprocess
import sys
import time

from benchmarks.measure import ENVIRONMENT
from receivers.support.processes import process_group

RECEIVERS = [sys.executable, "-m", "receivers"]
DRIVER = """
import json, sys
from urllib.request import Request, urlopen

api = sys.argv[1] + "/_control/runs"
for line in sys.stdin:
    call = json.loads(line)
    if call.pop("call") == "create":
        request = Request(api, json.dumps(call).encode(), {"Content-Type": "application/json"})
    else:
        request = f"{api}/{call['id']}"
    with urlopen(request) as reply:
        print(json.dumps(json.load(reply)), flush=True)
"""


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
        (folder / "driver.py").write_text(DRIVER)
        kept = [*check, "--keep-driver", "--", sys.executable, folder / "driver.py", url]
        pairs = [(seconds(check), seconds(kept)) for _ in times]
        yield "check-receiver, both profiles, s", "< 10", [routes for routes, _ in pairs]
        ratios = [driver / routes for routes, driver in pairs]
        yield "check-receiver --keep-driver / test routes, time", "<= 2", ratios
        yield (
            "check-receiver --exhaustive, both profiles, s",
            "",
            [seconds([*check, "--exhaustive"])],
        )


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
