"""Real installs of the last commit, from the package index: `pytest -m install`."""

import subprocess
import sys

import pytest

from receivers.support.processes import process_group
from tests.helpers import ROOT, cli, code_blocks, eventually, free_port, is_up, post, serving

pytestmark = pytest.mark.install


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "no")  # Compiling every module is half of an install.
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def test_the_readmes_install_works_and_then_a_wheel_an_sdist_and_a_git_url(clone, tmp_path):
    [install] = [code for info, code in code_blocks(ROOT / "README.md") if info == "sh install"]
    subprocess.run(["bash", "-ec", install], cwd=clone, check=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", clone], check=True)

    receivers = clone / ".venv/bin/receivers"
    replace = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--system-certs",
        "--reinstall",
        "--no-deps",
    ]
    sources = [*sorted((clone / "dist").iterdir()), f"git+file://{clone}"]
    assert len(sources) == 3
    for number, source in enumerate(sources):
        subprocess.run([*replace, "--python", clone / ".venv", source], check=True)
        (elsewhere := tmp_path / f"elsewhere{number}").mkdir()
        with serving(command=[receivers], cwd=elsewhere) as server:
            assert post(server.client.create_run("mb")).json()["effect"] == "closed"
        spec = subprocess.check_output([receivers, "spec"], cwd=elsewhere, text=True)
        assert spec == (clone / "docs/spec.md").read_text()


def test_make_serve_sets_itself_up(clone):
    port = free_port()
    with process_group(["make", "serve", f"ARGS=--port {port}"], cwd=clone):
        eventually(lambda: is_up(f"http://127.0.0.1:{port}"), 600)
        assert cli("runs", "create", "mai", "--url", f"http://127.0.0.1:{port}").returncode == 0
