"""--log: the search of a service's log for tokens."""

import json
from urllib.parse import quote

import pytest

from receivers.conformance import service_log, wording
from receivers.conformance.plan import Case, Plan, Secrecy
from receivers.conformance.results import HarnessError, Result
from receivers.conformance.suite import Choices, Suite
from receivers.contract.sender_rules import SENDER_RULES

TOKEN = "c2VjcmV0/dG9rZW4+YWJj=="


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(service_log, "QUIET_SECONDS", 0)
    path = tmp_path / "service.log"
    path.write_text("an old line\n")
    return path


def check(logs, serve=lambda: None, restart=lambda: None):
    def case(name, action, **fields):
        return Case("mb", name, "A title", lambda: (action(), Result())[1], **fields)

    secrecy = Secrecy(SENDER_RULES["no-secrets"], lambda: {TOKEN: "the token of run 7", "ok": "?"})
    suite = Suite("check", Choices(logs=logs, only=["a*"]))
    suite.adopt(
        Plan([case("a", serve), case("a2", restart, restarts=True)], SENDER_RULES, secrecy=secrecy)
    )
    list(suite.run(lambda case: "again"))
    return suite


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize(
    "written",
    [
        f"Authorization: Bearer {TOKEN}".encode(),
        json.dumps(TOKEN).replace("/", r"\/").replace("+", r"\u002B").encode(),
        f"GET /?token={quote(TOKEN, safe='')}".encode(),
        TOKEN.encode("utf-16"),
        b"\xff" * (service_log.BLOCK - 10) + TOKEN.encode(),
    ],
    ids=["plain", "json", "url", "utf-16", "across two blocks"],
)
def test_a_token_in_the_log_is_a_leak_and_is_not_shown(log, written):
    suite = check([log], lambda: append(log, b"ok\n" + written + b"\nok\n"))
    (finding,) = suite.played[-1].result.findings
    assert finding.happened == f"{log} holds 1 token: line 3 has the token of run 7."
    assert (finding.harm, suite.outcome()[0]) == ("leak", 1)


def test_a_log_that_a_restart_emptied_is_read_from_its_start(log):
    assert check([log], lambda: log.write_text(TOKEN)).outcome()[0] == 1


def test_a_leak_is_found_before_a_restart_erases_it(log):
    suite = check([log], lambda: append(log, TOKEN.encode()), lambda: log.write_text("started"))
    assert suite.outcome()[0] == 1


def test_a_clean_log_passes(log):
    suite = check([log], lambda: append(log, f"ok {TOKEN[:6]}...\n".encode()))
    assert (suite.outcome()[0], suite.not_checked()) == (0, {})


def test_what_was_not_searched_is_listed(log):
    assert "Add --log FILE" in wording.not_checked(check([]))
    assert "Nothing was written to" in wording.not_checked(check([log]))


def test_a_log_that_cannot_be_read_is_no_pass(log):
    assert check([log.with_name("typo.log")]).outcome()[0] == 2
    with pytest.raises(HarnessError, match="not a regular file"):
        check([log.parent])
