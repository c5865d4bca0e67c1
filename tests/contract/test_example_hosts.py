"""The services in examples/ embed the contract, and must pass the strictest check."""

import os
import socket
import subprocess
import sys

import pytest

from receivers.support.processes import process_group
from tests.helpers import ROOT, cli, eventually, free_port

EXAMPLES = ROOT / "examples"
HOSTS = {
    "mb": ["flask", "--app", str(EXAMPLES / "flask_host"), "run"],
    "mai": ["uvicorn", "--app-dir", str(EXAMPLES), "fastapi_host:app"],
}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("profile", HOSTS)
def test_an_example_host_passes_the_strict_check(profile, database, tmp_path):
    port = free_port()
    command = [sys.executable, "-m", *HOSTS[profile], "--port", str(port)]
    env = os.environ | {"DATABASE_URL": database.replace("postgresql:", "postgresql+psycopg:")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with process_group(command, cwd=tmp_path, env=env, **quiet):
        eventually(lambda: is_listening(port), 60)
        url = f"http://127.0.0.1:{port}"
        done = cli("check-receiver", "--strict", "--profile", profile, "--url", url)
    assert done.returncode == 0, done.stdout
