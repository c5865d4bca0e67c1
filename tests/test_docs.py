"""Runs every code block of the docs, in order, a page to a folder, beside a running server.

sh          must succeed, unless its last line ends in `# exits N`
sh serve    must start a server that answers /healthz
sh platform starts a server on port 8000, which runs until the end of the page
sh install  is run by test_install.py
text        has lines that the block before must have printed, in order; … matches anything
mermaid     is a picture
X file=F    is saved as F for the blocks that follow
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from receivers.contract import samples
from receivers.server import Server
from receivers.support.processes import process_group
from tests.helpers import ROOT, code_blocks, eventually, free_port, is_listening, is_up

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WRITTEN = [page for page in PAGES if code_blocks(page) and page.name != "spec.md"]  # it is recorded
NEEDS = {"serving.md": ["granian", "gunicorn"]}
POSTGRES_URL = re.compile(r"""postgresql://[^\s"']+""")


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def names_a_database(page):
    return any(POSTGRES_URL.search(code) for _, code in code_blocks(page))


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.database] * names_a_database(page)) for page in WRITTEN],
    ids=name_of,
)
def test_every_example_works(page, request, cleanup, tmp_path):
    for module in NEEDS.get(page.name, []):
        pytest.importorskip(module)
    if "node " in page.read_text() and not shutil.which("node"):
        pytest.skip("needs Node")
    database = request.getfixturevalue("database") if names_a_database(page) else None
    server, platform = cleanup.enter_context(Server(database=database)), f"127.0.0.1:{free_port()}"
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "RECEIVERS_URL": server.url, "no_proxy": "127.0.0.1"}
    output = ""
    for info, code in code_blocks(page):
        code = POSTGRES_URL.sub(str(database), code).replace("127.0.0.1:8000", platform)
        if info == "sh platform":
            command = ["bash", "-ec", code.replace("8000", platform.partition(":")[2])]
            cleanup.enter_context(process_group(command, cwd=tmp_path, env=env))
            eventually(lambda: is_listening(f"//{platform}"), 60)
        elif info == "sh serve":
            port = str(free_port())
            command = ["bash", "-ec", code.replace("8963", port)]
            with process_group(command, cwd=tmp_path, env=env | {"RECEIVERS_PORT": port}):
                eventually(lambda port=port: is_up(f"http://127.0.0.1:{port}"), 60)
        elif info == "sh":
            code = code.replace("http://127.0.0.1:8963", server.url)
            *before, last = code.replace("\\\n", "").splitlines()
            exits = re.search(r"# exits (\d+)$", last)
            script = "\n".join(
                ["set -eo pipefail; trap 'exit 99' ERR", *before, "trap - ERR", last]
            )
            done = subprocess.run(
                ["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
            )
            output = done.stdout
            assert done.returncode == (int(exits[1]) if exits else 0), code + output + done.stderr
        elif info == "text":
            lines = [
                ".*".join(re.escape(part.strip()) for part in line.split("…"))
                for line in code.splitlines()
            ]
            assert re.search("(?s:.*)".join(lines), output), code + output
        elif info not in ("sh install", "mermaid"):
            file = tmp_path / info.split(" file=")[1]
            file.parent.mkdir(exist_ok=True)
            file.write_text(code)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def test_the_readmes_notice_is_the_one_that_the_product_sends():
    [text] = [code for info, code in code_blocks(ROOT / "README.md") if "notice.json" in info]
    assert json.loads(text) == samples.notice("task_63e5", "first")
