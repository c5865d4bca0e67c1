"""Pieces of shell script for steps, a quick way to run one, and what it leaves behind."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from receivers.cli import main
from receivers.sender import delivery, retries
from receivers.step import launch, report
from receivers.support.processes import GRACE_SECONDS

_FORKS = multiprocessing.get_context("forkserver")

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


def forked(
    arguments, env=None, stdin=None, grace=GRACE_SECONDS, doubtful=60, meanwhile=lambda pid: None
):
    """Like `helpers.cli`, but from a process that has done the imports, which take most of the time."""
    _FORKS.set_forkserver_preload(
        ["pytest", __name__, "receivers.cli.step", "receivers.sender.delivery"]
    )
    with tempfile.TemporaryDirectory() as folder:
        streams = [stdin.name if stdin else os.devnull, f"{folder}/out", f"{folder}/err"]
        words, environ = list(map(str, arguments)), os.environ | (env or {})
        process = _FORKS.Process(
            target=_main, args=(words, environ, streams, grace, doubtful), daemon=True
        )
        process.start()
        meanwhile(process.pid)
        process.join(180)
        out, err = (Path(name).read_text() for name in streams[1:])
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(words, process.exitcode, out, err)


def _main(arguments, env, streams, grace, doubtful):
    os.environ.update(env)
    tempfile.tempdir = None
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    for descriptor, name in enumerate(streams):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT if descriptor else os.O_RDONLY), descriptor)
    sys.stdin = os.fdopen(0)
    launch.GRACE_SECONDS = report.SECONDS_AFTER_A_SIGNAL = grace
    delivery.DOUBTFUL_SECONDS = doubtful
    # The jitter makes each of the report's pauses a hundred times shorter.
    retries.random = SimpleNamespace(uniform=lambda *_: 0.01)
    main(arguments)
