"""The services in examples/ embed the contract, and must pass the strictest check."""

import os
import subprocess
import sys

import pytest

from receivers.support.processes import process_group
from tests.helpers import ROOT, cli, eventually, free_port, is_listening

EXAMPLES = ROOT / "examples"
GUNICORN = ["gunicorn", "--no-control-socket", "--preload", "--workers=2", "--threads=4"]
# Each host's profile and command. The port is added to the command's last word.
HOSTS = {
    "flask": ("mb", ["flask", "--app", EXAMPLES / "flask_host", "run", "--port="]),
    "fastapi": ("mai", ["uvicorn", "--app-dir", EXAMPLES, "fastapi_host:app", "--port="]),
    "django": (
        "mb",
        [*GUNICORN, "--pythonpath", EXAMPLES, "django_host:application", "--bind=127.0.0.1:"],
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_an_example_host_passes_the_strict_check(host, database, tmp_path):
    on_postgres = database.startswith("postgresql")
    if host == "django" and not on_postgres:
        pytest.skip("test_install.py checks it on SQLite")
    if host == "fastapi" and on_postgres:
        pytest.skip("it always uses SQLite")
    profile, (*words, last) = HOSTS[host]
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", *words, f"{last}{port}"]
    env = os.environ | {"DATABASE_URL": database.replace("postgresql:", "postgresql+psycopg:")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with process_group(command, cwd=tmp_path, env=env, **quiet):
        eventually(lambda: is_listening(url), 60)
        done = cli("check-receiver", "--strict", "--profile", profile, "--url", url)
    assert done.returncode == 0, done.stdout
