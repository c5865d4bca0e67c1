import threading

import pytest

from receivers.assertions import Receiver
from tests.helpers import free_port, post

SENDER = """
import json, urllib.request
import pytest
from receivers.testing import PlatformTerminalFactory

def send(run, callback="platform_terminal", **fields):
    body = json.dumps(PlatformTerminalFactory(run=run, **fields)).encode()
    headers = {"Authorization": f"Bearer {run.token}"}
    try:  # urllib obeys proxy variables
        urllib.request.build_opener().open(urllib.request.Request(run.callbacks[callback], body, headers))
    except urllib.error.HTTPError:
        pass
"""


@pytest.fixture(autouse=True)
def without_slow_plugins(pytester, monkeypatch):
    slow = ("anyio", "faker", "hypothesispytest", "schemathesis")
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in slow))


def test_the_fixtures_work_under_xdist_with_a_proxy_set(pytester, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    pytester.makepyfile(
        SENDER
        + """
@pytest.mark.parametrize("again", range(4))
def test_both(mai, mb, again):
    for run in (mai.create_run(), mb.create_run(task_id=None)):
        run.assert_open()
        run.bind("task_1")
        send(run)
        assert run.assert_closed(by="platform_terminal", status="failed").task_id == "task_1"
"""
    )
    pytester.runpytest_subprocess("-n", "2").assert_outcomes(passed=4)


def test_a_failure_shows_the_diagnosis_and_the_timeline_but_no_token(pytester):
    pytester.makepyfile(
        SENDER
        + """
@pytest.fixture
def run(mb):
    return mb.create_run()

def test_refused(run):
    send(run, state="canceled")
    run.assert_closed(timeout=0.1)

@pytest.mark.parametrize("claim", [{"by": "platform_terminal"}, {"status": "done"}])
def test_closed_otherwise(run, claim):
    send(run, "failed", type=None, callback_kind=None)
    run.assert_closed(**claim)

def test_not_open(run):
    send(run)
    run.assert_open()
"""
    )
    result = pytester.runpytest_subprocess("--showlocals")
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(
        [
            "*did not close within 0.1 s*",
            "*Diagnosis: all_rejected*",
            "*#1 * platform_terminal: 422 invalid_state*",
            "*closed by failed, not by platform_terminal*",
            "*is failed, not done*",
            "*was closed by platform_terminal*",
        ]
    )
    result.stdout.no_fnmatch_line("*cbt_*")


@pytest.mark.parametrize("code", ["", "import receivers.client"])
def test_a_test_run_that_does_not_use_them_pays_no_heavy_import(pytester, code):
    pytester.makepyfile(
        f"""
import sys
{code}
def test_light():
    assert "receivers.pytest_plugin" in sys.modules
    assert not {{"flask", "sqlalchemy", "waitress", "transitions"}} & set(sys.modules)
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.fixture
def watched(client):
    return Receiver(client, "mb").create_run()


def test_a_business_callback_is_not_a_notice(watched):
    post(watched, "result")
    assert watched.assert_no_notice(timeout=0).status == "done"


@pytest.mark.parametrize("fields", [{}, {"state": "done"}, {"headers": {"Authorization": None}}])
def test_a_late_or_refused_notice_is_still_a_notice(watched, fields):
    post(watched, "result")
    post(watched, **fields)
    with pytest.raises(AssertionError, match="no notice was expected"):
        watched.assert_no_notice(timeout=0)


def test_a_notice_at_the_results_url_is_still_a_notice(watched):
    post(watched, url=watched.callbacks["result"])
    with pytest.raises(AssertionError, match="no notice was expected"):
        watched.assert_no_notice(timeout=0)


def test_assert_no_notice_keeps_watching(watched):
    threading.Timer(0.2, post, [watched]).start()
    with pytest.raises(AssertionError, match="no notice was expected"):
        watched.assert_no_notice(timeout=60)


def test_a_notice_at_a_misspelt_url_is_not_silence(watched):
    post(watched, url=watched.callbacks["platform_terminal"].replace("m_t", "m-t"))
    with pytest.raises(AssertionError, match=r"(?s)wrong URL.*platform-terminal"):
        watched.assert_no_notice(timeout=0)


def test_a_task_id_mismatch_mentions_binding(watched):
    post(watched, task_id="minted-by-the-sender")
    with pytest.raises(AssertionError, match=r"PATCH .* or run\.bind\(task_id\)"):
        watched.assert_closed(timeout=0)
