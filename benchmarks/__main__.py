"""`make bench ARGS="TOPIC ..."`: measure those topics, or all, and print one table.

A topic is a module in this folder with a function `rows(folder, rounds)`. `folder` is an empty
temporary folder. The function yields one `(measure, target, values)` for each row of the table,
such as `("start-up, s", "<= 2", [1.1, 1.3, 1.2])`. A row with no target gives `""`.
"""

import importlib
import operator
import os
import pkgutil
import platform
import pyclbr
import sys
import tempfile
from pathlib import Path
from statistics import median

import click

import benchmarks

# pyclbr reads a module without importing it, so only the chosen topics need their dependencies.
TOPICS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if "rows" in pyclbr.readmodule_ex(module.name, benchmarks.__path__)
]
SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@click.command(help="Measure the given topics, or all of them.")
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
@click.option("--rounds", type=click.IntRange(1, 50), default=7, show_default=True)
def main(topics, rounds):
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    lines = []
    try:
        for topic in topics or TOPICS:
            print(f"measuring {topic}", file=sys.stderr)
            rows = importlib.import_module(f"benchmarks.{topic}").rows
            with tempfile.TemporaryDirectory(prefix="receivers-bench-") as folder:
                for row in rows(Path(folder), rounds):
                    lines.append(line(*row))
    finally:  # a topic that fails must not cost the results of the earlier ones
        print("\n| measure | target | median | lowest to highest | met |\n|---|---|---|---|---|")
        print(*lines, sep="\n")


def line(measure, target, values):
    middle, verdict = median(values), ""
    if target:
        sign, bound = target.split()
        verdict = "yes" if SIGNS[sign](middle, float(bound)) else "**no**"
    spread = f"{min(values):.2f} to {max(values):.2f}" if len(values) > 1 else ""
    return f"| {measure} | {target} | {middle:.2f} | {spread} | {verdict} |"


main()
