"""Callbacks a second and latency, beside other mock servers."""

import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks import contenders as them
from benchmarks.measure import started
from benchmarks.tools import require

ROUND_SECONDS = 4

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


def rows(folder, rounds):
    require("wrk")
    them.install_peers()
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
        for name, server in servers.items():
            print(f"warming up {name}", file=sys.stderr)
            server.load(server.contender.warm_seconds)
        results = {name: [] for name in servers}
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for name in reversed(servers) if number % 2 else servers:
                results[name].append(servers[name].load(ROUND_SECONDS))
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
