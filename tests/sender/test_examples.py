"""The outbox guide's SQL, Django and Node examples, which need PostgreSQL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import POSTGRES
from tests.helpers import ROOT, code_blocks

pytestmark = pytest.mark.skipif(not POSTGRES, reason="RECEIVERS_TEST_POSTGRES is not set")
TRIGGER = ROOT / "examples/trigger"


def example(name):
    [code] = [code for info, code in code_blocks(ROOT / "docs/outbox.md") if info.endswith(name)]
    return code


def test_the_guides_trigger_passes_a_sample_of_check_sender(database):
    """The benchmark `sender_check` plays all of the check."""
    if not (shutil.which("node") and shutil.which("psql")):
        pytest.skip("needs Node and psql")
    assert example("trigger.sql") == (TRIGGER / "trigger.sql").read_text()
    only = [f"--only=mb/{name}" for name in ("63e5", "summary-unicode", "restart-before-send")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [TRIGGER / "check.sh", database, "--strict", *only]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "PASS  mb/63e5" in done.stdout, done.stdout + done.stderr


def test_the_guides_trigger_serves_any_role_and_a_task_that_is_run_again(host, store):
    host.tasks.drop(host.engine)
    script = f"""{(TRIGGER / "tasks.sql").read_text()} {example("trigger.sql")}
        CREATE ROLE {host.engine.url.database}; GRANT ALL ON tasks TO PUBLIC;
        SET LOCAL ROLE {host.engine.url.database}; SET LOCAL search_path = '';
        INSERT INTO public.tasks VALUES ('a', 'running', 'http://mai.example/', 't', 'gwr_1');
        UPDATE public.tasks SET state = 'failed';
        UPDATE public.tasks SET caller_run_id = 'gwr_2', callback_token = 'u';
        UPDATE public.tasks SET state = 'running';
        UPDATE public.tasks SET state = 'cancelled'"""
    host.execute(script)
    endings = [(each.caller_run_id, each.fields["state"]) for each in store.of_task("a")]
    assert endings == [("gwr_1", "failed"), ("gwr_2", "cancelled")]


def test_the_insert_from_django(host, store):
    pytest.importorskip("django")
    url = host.engine.url
    database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    program = f"""
import types, django.conf
django.conf.settings.configure(DATABASES={{"default": {database} | {{"ENGINE": "django.db.backends.postgresql"}}}})
{example("with_django.py")}
tell_caller(types.SimpleNamespace(id=7, caller_run_id="gwr_1", state="failed", callback_url="http://mai.example/", callback_token="t"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    [notice] = store.of_task("7")
    assert (notice.kind, notice.state) == ("notice", "pending")


def test_the_insert_from_node(host, store, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    subprocess.run(
        ["npm", "install", "--silent", "--no-audit", "--prefix", tmp_path, "pg@8"], check=True
    )
    program = f"""{example("with_node.mjs")}
const client = new (await import("pg")).default.Client(process.argv[2]);
await client.connect();
await sendResult(client, {{id: "a", resultUrl: "http://mai.example/", callbackToken: "t"}}, {{text: "\\0"}});
await client.end();
"""
    (tmp_path / "main.mjs").write_text(program)
    subprocess.run(["node", tmp_path / "main.mjs", host.url], check=True)
    [result] = store.of_task("a")
    assert result.state == "pending" and json.loads(result.body) == {"text": "\0"}
