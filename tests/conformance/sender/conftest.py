import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager, nullcontext

import pytest

from receivers.conformance.adapter_process import Adapter
from receivers.conformance.sender import planning, playing
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.scenario import SHIPPED, load
from receivers.server import Server
from receivers.support.processes import process_group
from tests.helpers import PROFILES, ROOT, invoke

PLATFORM = [sys.executable, "-S", str(ROOT / "tests/conformance/sender/task_platform.py")]
SCENARIOS = load(SHIPPED, PROFILES)


def check(*arguments, command=PLATFORM, cwd=".", env=None):
    """Run check-sender in this process. Unless a test says otherwise, nothing is waited for."""
    settle = [] if any("--settle" in str(word) for word in arguments) else ["--settle=0"]
    with chdir(cwd):
        return invoke("check-sender", *settle, *arguments, "--", *command, env=env)


@contextmanager
def service(words):
    """The adapter of the test platform, when it runs as a service."""
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    with process_group([*PLATFORM, "serve", *words.split()], stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().decode().strip()
        yield ["curl", "-fsS", "-H", "Expect:", "--data-binary", "@-", url]


@pytest.fixture(autouse=True)
def own_signal_handlers(monkeypatch):
    """A check that runs in this process must not take over pytest's Ctrl-C."""
    monkeypatch.setattr("receivers.cli.checking.catch_ending_signals", lambda handler: None)


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    """A shell's orphans count as running until the system reaps them, which can take seconds."""
    monkeypatch.setattr("receivers.support.processes.GRACE_SECONDS", 0.1)


@pytest.fixture(scope="session")
def play():
    """Play one case. `subject` is the test platform's words, or the whole command as a list."""
    with Server() as server:

        def play(subject, name, *, scenario=None, timeout=60, **timing):
            command = subject if isinstance(subject, list) else [*PLATFORM, *subject.split()]
            timing = Timing(**{"settle": 0, "quiet_period": 0} | timing)
            setup = planning.Setup(Adapter(command, timeout), timing=timing)
            with planning.open_harness(setup, lambda **_: nullcontext(server)) as harness:
                return playing.play(harness, name, PROFILES["mai"], scenario or SCENARIOS[name])

        yield play
