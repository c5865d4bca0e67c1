"""`make bench`: the receivers beside their peers, in alternating rounds of one run."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from benchmarks import contenders as them
from benchmarks.measure import ENVIRONMENT, started

OURS, GRANIAN = "ours, 1,000 runs", "ours on granian, 1,000 runs"
OURS_10K, OURS_FULL = "ours, 10,000 runs", "ours, 100,000 runs and 1,000,000 events"
ECHO, TUNED_ECHO = "Flask echo on waitress", "Flask echo on waitress as we tune it"
WIREMOCK, WIREMOCK_10K = "WireMock, 1,000 runs", "WireMock, 10,000 runs"
STATELESS, MOCKOON = "WireMock, one stateless stub", "Mockoon, 1,000 runs"

# ours, theirs, what is compared, the target
RATIOS = [
    (OURS, ECHO, "rate", ">= 0.75"),
    (OURS, TUNED_ECHO, "rate", ""),
    (OURS, MOCKOON, "rate", ">= 2"),
    (OURS, WIREMOCK, "rate", ">= 0.8"),
    (GRANIAN, WIREMOCK, "rate", ">= 1"),
    (OURS_10K, WIREMOCK_10K, "rate", ">= 2"),
    (OURS, STATELESS, "rate", ""),
    (OURS_FULL, OURS, "rate", ">= 0.9"),
    (OURS, WIREMOCK, "p99_ms", "<= 0.33"),
]
PAGES = {"the run list": "/", "open runs": "/?open=true", "a run's page": "/runs/{id}"}


@click.command()
@click.option("--rounds", type=click.IntRange(1, 50), default=7)
@click.option("--seconds", type=click.IntRange(1, 60), default=4, help="Of each server's round.")
def main(rounds, seconds):
    if missing := [tool for tool in ("wrk", "java", "npm") if not shutil.which(tool)]:
        raise click.ClickException(f"Install {', '.join(missing)} first.")
    quiet = ["--silent", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", "install", *quiet], cwd=them.PEERS.parent, check=True)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory(prefix="receivers-bench-") as name:
        folder = Path(name)
        rows = [*under_load(folder, rounds, seconds), *starting(folder, rounds), checking()]
    print("\n| measure | target | median | lowest to highest | met |\n|---|---|---|---|---|")
    for measure, target, values in rows:
        middle, (sign, _, bound) = median(values), target.partition(" ")
        met = target and (middle >= float(bound) if sign == ">=" else middle <= float(bound))
        spread = f"{min(values):.2f} to {max(values):.2f}" if len(values) > 1 else ""
        verdict = {True: "yes", False: "**no**"}.get(met, "")
        print(f"| {measure} | {target} | {middle:.2f} | {spread} | {verdict} |")


def under_load(folder, rounds, seconds):
    field = {  # each of ours is next to what it is most closely compared with
        TUNED_ECHO: them.echo("ours"),
        OURS_FULL: them.ours(folder, stored=100_000, events_each=10),
        OURS: them.ours(folder),
        ECHO: them.echo("stock"),
        WIREMOCK: them.wiremock(folder, 1000),
        GRANIAN: them.ours(folder, server="granian"),
        MOCKOON: them.mockoon(folder),
        STATELESS: them.wiremock(folder, 0),
        OURS_10K: them.ours(folder, loaded=10_000),
        WIREMOCK_10K: them.wiremock(folder, 10_000),
    }
    seeded = {name: them.stored_events(c.database) for name, c in field.items() if c.database}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(started(each)) for name, each in field.items()}
        yield from pages(servers[OURS_FULL], folder, rounds)
        for name, server in servers.items():
            print(f"warming up {name}", file=sys.stderr)
            server.load(server.contender.warm_seconds)
        results = {name: [] for name in servers}
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name in reversed(servers) if number % 2 else servers:
                results[name].append(servers[name].load(seconds))
                time.sleep(0.5)  # lets it finish what wrk left in flight
        peak = servers[OURS].peak_megabytes()
    for name, before in seeded.items():
        if them.stored_events(field[name].database) - before < servers[name].answered:
            raise SystemExit(f"{name}: there are fewer events than replies")

    print("\n| server | requests a second | p99, ms |\n|---|---|---|")
    for name, each in results.items():
        rate, p99 = median(r.rate for r in each), median(r.p99_ms for r in each)
        print(f"| {name} | {rate:,.0f} | {p99:,.0f} |")
    for ours, theirs, measure, target in RATIOS:
        pairs = zip(results[ours], results[theirs], strict=True)
        ratios = [getattr(a, measure) / getattr(b, measure) for a, b in pairs]
        yield f"{measure.removesuffix('_ms')}: {ours} / {theirs}", target, ratios
    yield "peak resident memory under load, MB", "<= 80", [peak]


def pages(full, folder, rounds):
    """Against a database with just enough in it to fill the same pages."""
    with started(them.ours(folder, loaded=50, events_each=10)) as small:
        for name, path in PAGES.items():
            ratios = []
            for number in range(rounds):
                paths = [path.format(id=f"r{2 + (number * 7 + n) % 48}") for n in range(40)]
                pairs = [(small.page_ms(each), full.page_ms(each)) for each in paths]
                ratios.append(median(a for a, _ in pairs) / median(b for _, b in pairs))
            yield f"speed of {name}: 1,000,000 events / 500", ">= 0.9", ratios


def starting(folder, rounds):
    def seconds(contender, first_200=None):
        with started(contender, first_200) as server:
            return server.start_seconds

    ours, wiremock, stateless = (
        them.ours(folder),
        them.wiremock(folder, 1000),
        them.wiremock(folder, 0),
    )
    loaded = [seconds(ours) / seconds(wiremock) for _ in range(rounds)]
    yield "start to first 200, 1,000 runs: ours / WireMock", "<= 0.33", loaded
    new = [
        seconds(them.ours(folder, stored=0), "/healthz") / seconds(stateless) for _ in range(rounds)
    ]
    yield "start to first 200: ours, migrating a new database / WireMock, one stub", "<= 0.33", new


def checking():
    receivers, times = [sys.executable, "-m", "receivers"], []
    for _ in range(3):
        began = time.perf_counter()
        command = [*receivers, "check-sender", "--", *receivers, "reference-sender"]
        subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return "check-sender with the reference sender, s", "<= 15", times


main()
