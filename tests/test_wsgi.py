import os
import socket
import subprocess
import sys

import pytest

from receivers.client import Client, ClientError
from receivers.server import Server
from receivers.support.processes import process_group
from tests.helpers import connect, eventually, free_port, is_up, post, problem, request

COMMANDS = {
    "granian": "--interface wsgi --host 127.0.0.1 --port {port} --workers 2 --blocking-threads 8",
    "gunicorn": "--bind 127.0.0.1:{port} --workers 2 --threads 8 --preload",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_entry_point_serves_and_refuses_to_drop(database, name, tmp_path):
    pytest.importorskip(name)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = os.environ | {
        "RECEIVERS_DATABASE": database,
        "RECEIVERS_ADMIN_TOKEN": "admin",
        "RECEIVERS_MAX_BODY": "300000",
    }
    command = [
        sys.executable,
        "-m",
        name,
        *COMMANDS[name].format(port=port).split(),
        "receivers.wsgi:app",
    ]
    with process_group(command, env=env, cwd=tmp_path):
        eventually(lambda: is_up(url), 60)
        assert request("GET", f"{url}/_control/runs").status == 401
        client = Client(url, admin_token="admin")
        run = client.create_run("mai")

        body = b"{}".center(300_000)
        for sent in (body, iter([body[:1000], body[1000:]])):
            assert post(run, "delivery_update", sent).status == 200
        assert client.event_body(run.id, 1) == client.event_body(run.id, 2) == body
        problem(post(run, "failed", iter([body, b" "])), 413, "body_too_large")
        assert post(run, headers={"Authorization": "Bearer Ké"}).status == 401
        assert post(run, headers={"User-Agent": "agenté"}).json()["effect"] == "closed"
        assert (
            request("GET", f"{url}/spec", headers={"Authorization": "Bearer admin"}).status == 200
        )

        if name == "gunicorn":  # It lets us see that a waiting client has left.
            path = f"/_control/runs/{client.create_run('mb').id}/wait?timeout=300"
            with connect(url) as wait:
                wait.sendall(
                    f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\n\r\n".encode()
                )
                wait.shutdown(socket.SHUT_WR)
                assert wait.recv(1) == b""

        with pytest.raises(ClientError, match=r"422 drop_unsupported.*cannot drop"):
            client.update_run(run.id, faults=[{"drop": "after"}])
        with Server(database=database) as able:
            Client(able.url).update_run(run.id, faults=[{"drop": "after"}])
        problem(post(run), 501, "drop_unsupported")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import receivers.wsgi", "Set RECEIVERS_ADMIN_TOKEN"),
        (
            "import sys; sys.modules['psycopg'] = None; from receivers.cli import main; "
            "main(['serve', '--port', '0', '--database', 'postgresql://127.0.0.1/x'])",
            "callback-receivers[postgres]",
        ),
    ],
    ids=["no admin token", "no postgres extra"],
)
def test_what_is_missing_is_named_in_one_line(tmp_path, code, words):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and words in line
