import sys

import pytest

from receivers.conformance.adapter_process import Adapter
from receivers.conformance.sender import planning
from receivers.conformance.sender.timing import Timing
from receivers.contract.story import FEATURES
from receivers.server import Server
from tests.helpers import PROFILES, ROOT

PLATFORM = [sys.executable, "-S", str(ROOT / "tests/conformance/sender/task_platform.py")]


@pytest.fixture(scope="session")
def play():
    """Play one case against the test platform, with these words on its command line."""
    with Server(admin_token="admin") as server:
        # One server and one reading of the scenarios serve every test, which keeps them quick.
        scenarios = planning.load(planning.SHIPPED, PROFILES)

        def play(words, name, *, timeout=60, **timing):
            adapter = Adapter([*PLATFORM, *words.split()], timeout)
            timing = Timing(**{"quiet_period": 0} | timing)
            setup = planning.Setup(adapter, plays=FEATURES, timing=timing)
            with planning.staged(setup, server.url, "admin") as stage:
                return planning.play(stage, setup, name, PROFILES["mai"], scenarios[name])

        yield play
