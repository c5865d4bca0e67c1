"""Durable callbacks a second as a share of a bare Flask echo's, for few clients and for many."""

import sys

from benchmarks import contenders as them
from benchmarks.measure import check_journal, started, take_turns
from benchmarks.tools import require

TARGETS = {1: ">= 0.40", 8: ">= 0.65", 32: ">= 0.75", 100: ">= 0.75"}  # by connections


def rows(folder, rounds):
    require("wrk")
    with started(them.ours(folder)) as ours, started(them.echo("stock")) as echo:
        for server in (ours, echo):
            server.load(server.contender.warm_seconds)
        for connections, target in TARGETS.items():
            print(f"{connections} connections", file=sys.stderr)
            results = take_turns({"ours": ours, "echo": echo}, rounds, 1, connections)
            rates = {name: [each.rate for each in results[name]] for name in results}
            ratios = [a / b for a, b in zip(rates["ours"], rates["echo"], strict=True)]
            yield f"callbacks a second, connections: {connections}", "", rates["ours"]
            yield f"rate / Flask echo's, connections: {connections}", target, ratios
        yield "peak memory under that load, MB", "< 80", [ours.peak_megabytes()]
    check_journal(ours)
