"""Real installs of the last commit, from the package index: `pytest -m install`."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml

from receivers import __version__
from receivers.support.processes import process_group
from tests.helpers import (
    ROOT,
    cli,
    code_blocks,
    eventually,
    free_port,
    is_listening,
    is_up,
    post,
    serving,
)

pytestmark = pytest.mark.install

UV = [sys.executable, "-m", "uv"]
PLACEHOLDER = "git+https://git.example.com/callback-receivers.git@COMMIT"
EMBEDDING = dict(code_blocks(ROOT / "docs/embedding.md"))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "no")  # Compiling every module is half of an install.
    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")  # Like pip, trust the system's CAs.
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def test_the_readmes_install_works_and_then_a_wheel_an_sdist_and_a_git_url(clone, tmp_path):
    [install] = [code for info, code in code_blocks(ROOT / "README.md") if info == "sh install"]
    subprocess.run(["bash", "-ec", install], cwd=clone, check=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", clone], check=True)

    receivers = clone / ".venv/bin/receivers"
    replace = [*UV, "pip", "install", "--reinstall", "--no-deps"]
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


def pinned_url(clone):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True)
    return f"git+file://{clone}@{commit.strip()}"


def contract_url(clone):
    """The URL in the docs' `pip install`, pointed at the clone."""
    return shlex.split(EMBEDDING["sh install"])[-1].replace(PLACEHOLDER, pinned_url(clone))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_contract_installs_alone_from_a_wheel_an_sdist_and_a_git_url(
    installer, clone, tmp_path
):
    project, venv = clone / "packaging/contract", tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", project], check=True)
    flags = ["--without-pip"] if installer == "uv" else []
    subprocess.run([sys.executable, "-m", "venv", *flags, venv], check=True)
    install, uninstall = {
        "pip": ([venv / "bin/pip", "install"], [venv / "bin/pip", "uninstall", "--yes"]),
        "uv": (
            [*UV, "pip", "install", "--python", venv],
            [*UV, "pip", "uninstall", "--python", venv],
        ),
    }[installer]

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def installed():
        listed = json.loads(run(*UV, "pip", "list", "--python", venv, "--format", "json"))
        return {each["name"]: each["version"] for each in listed}

    before = installed()
    sources = [*sorted((project / "dist").iterdir()), contract_url(clone)]
    assert len(sources) == 3
    for source in sources[-1:] if installer == "pip" else sources:  # Each takes pip long.
        run(*install, source)
        added = dict(installed().items() - before.items())
        assert added.pop("callback-receivers-contract") == __version__
        assert added.keys() - {"six"} == {"msgspec", "transitions"}  # transitions needs six.
        assert not (venv / "bin/receivers").exists()
        output = run(venv / "bin/python", "-c", EMBEDDING["python file=decide.py"])
        assert output == EMBEDDING["text"]
        run(*uninstall, "callback-receivers-contract")


def test_django_with_only_the_contract_passes_the_strictest_check(clone, tmp_path):
    venv, log = tmp_path / "venv", tmp_path / "mb.log"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    needs = [contract_url(clone), "django", "gunicorn"]
    subprocess.run([*UV, "pip", "install", "--python", venv, *needs], check=True)

    docstring = (clone / "examples/django_host.py").read_text()
    gunicorn = re.search(r"^ +(gunicorn .*)", docstring, re.MULTILINE)[1]
    address = f"127.0.0.1:{free_port()}"
    # The loop stands for a process manager, which starts the service again after it is killed.
    service = f"""while :; do
        {venv}/bin/{gunicorn} --bind {address} --no-control-socket --access-logfile - &
        echo $! > {tmp_path}/pid; wait
    done >> {log} 2>&1"""
    kill = f"main=$(cat {tmp_path}/pid); kill -KILL $main $(pgrep -P $main)"
    with process_group(["sh", "-c", service], cwd=clone):
        eventually(lambda: is_listening(f"//{address}"), 60)
        flags = ["--strict", "--log", log, "--restart", kill]
        done = cli("check-receiver", "--url", f"http://{address}", "--profile", "mb", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert log.read_text().count("Starting gunicorn") > 1


def test_the_ci_pages_commands_run_from_a_pinned_git_url(clone, tmp_path):
    pages = [code for _, code in code_blocks(ROOT / "docs/ci.md")]
    github, gitlab = (re.findall(r"uvx .*", page) for page in pages)
    assert github == gitlab and all(f"CHECKS: {PLACEHOLDER}\n" in page for page in pages)

    (tmp_path / "adapter.mjs").symlink_to(clone / "examples/adapter.mjs")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"CHECKS": pinned_url(clone), "PATH": path}
    port = str(free_port())
    with process_group(["node", clone / "examples/receiver.mjs", port]):
        eventually(lambda: is_listening(f"//127.0.0.1:{port}"))
        for command, case in zip(github, ["mb/63e5", "mb/platform"], strict=True):
            one_case = command.replace("8000", port).replace("--junit", f"--only {case} --junit")
            subprocess.run(["bash", "-c", one_case], cwd=tmp_path, env=env, check=True)

    reports = [JUnitXml.fromfile(str(file)) for file in sorted(tmp_path.glob("junit-*.xml"))]
    suites = [suite for report in reports for suite in report]
    assert [suite.name for suite in suites] == ["check-receiver", "check-sender"]
    assert all(suite.tests > suite.skipped and suite.failures == 0 for suite in suites)
