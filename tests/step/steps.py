"""Pieces of shell script for steps, and what a step leaves in its workspace."""

import json

COUNT = "echo $$ >> launches; "
WRITE = "echo draft > out.md; "
FIRST = '[ "$RECEIVERS_ATTEMPT" = 1 ]'


def launches(workspace):
    file = workspace / "launches"
    return file.read_text().split() if file.exists() else []


def trace(workspace):
    return [
        json.loads(line) for line in (workspace / ".receivers/trace.jsonl").read_text().splitlines()
    ]
