"""Callbacks a second and latency, beside other mock servers."""

import sys
from contextlib import ExitStack
from statistics import median

from benchmarks import contenders as them
from benchmarks.measure import check_journal, started, take_turns
from benchmarks.tools import require

ROUND_SECONDS = 2  # WireMock with 10,000 runs can take one second to answer.

OURS, GRANIAN = "ours, 1,000 runs", "ours on granian, 1,000 runs"
OURS_10K, OURS_FULL = "ours, 10,000 runs", "ours, 100,000 runs and 1,000,000 events"
TUNED_ECHO = "Flask echo on waitress as we tune it"
WIREMOCK, WIREMOCK_10K = "WireMock, 1,000 runs", "WireMock, 10,000 runs"
STATELESS, MOCKOON = "WireMock, one stateless stub", "Mockoon, 1,000 runs"

# ours, theirs, what is compared, the target
RATIOS = [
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
    field = {  # Each of ours is next to the server that it is compared with most closely.
        TUNED_ECHO: them.echo("ours"),
        OURS_FULL: them.ours(folder, stored=100_000, events_each=10),
        OURS: them.ours(folder),
        WIREMOCK: them.wiremock(folder, 1000),
        GRANIAN: them.ours(folder, server="granian"),
        MOCKOON: them.mockoon(folder),
        STATELESS: them.wiremock(folder, 0),
        OURS_10K: them.ours(folder, loaded=10_000),
        WIREMOCK_10K: them.wiremock(folder, 10_000),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(started(each)) for name, each in field.items()}
        for name, server in servers.items():
            print(f"warming up {name}", file=sys.stderr)
            server.load(server.contender.warm_seconds)
        results = take_turns(servers, rounds, ROUND_SECONDS)
    for server in servers.values():
        if server.contender.database:
            check_journal(server)

    print("\n| server | requests a second | p99, ms |\n|---|---|---|")
    for name, each in results.items():
        rate, p99 = median(r.rate for r in each), median(r.p99_ms for r in each)
        print(f"| {name} | {rate:,.0f} | {p99:,.0f} |")
    for ours, theirs, measure, target in RATIOS:
        pairs = zip(results[ours], results[theirs], strict=True)
        ratios = [getattr(a, measure) / getattr(b, measure) for a, b in pairs]
        yield f"{measure.removesuffix('_ms')}: {ours} / {theirs}", target, ratios
