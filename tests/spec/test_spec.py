import re

import pytest

from receivers.client import Client
from receivers.protocol import api, contract
from receivers.spec.questions import QUESTIONS
from tests.helpers import PROFILES, ROOT, cli, problem, request


def test_the_committed_spec_is_what_the_code_writes():
    assert cli("spec").stdout == (ROOT / "docs/spec.md").read_text(), "Run `make spec`."


def test_every_assumed_rule_is_asked_about():
    rules = contract.REJECTIONS | contract.WARNINGS | contract.SENDER_RULES
    assumed = {id for id, rule in rules.items() if rule.mark == "assumed"}
    for profile in PROFILES.values():
        assumed |= {id for id, clause in profile.clauses().items() if clause.mark == "assumed"}
    assert assumed <= {rule for question in QUESTIONS for rule in question.rules}


def test_every_error_and_rule_has_one_anchor_and_every_link_finds_its_own(server):
    page = request("GET", f"{server.url}/spec?step=update&step=job").data.decode()
    anchors = re.findall(r' id="([^"]+)"', page)
    rules = [rule.id for profile in PROFILES.values() for rule in profile.rules]
    assert len(anchors) == len(set(anchors))
    assert {*contract.ERRORS, *contract.WARNINGS, *contract.SENDER_RULES, *rules} <= set(anchors)
    assert set(re.findall(r'href="[^"#]*#([^"]+)"', page)) <= set(anchors)


def test_the_spec_and_its_playground_leave_nothing_behind(own_server):
    page = request("GET", f"{own_server.url}/spec?step=token&step=platform").data.decode()
    assert "you sent the service token" in page and "cbt_" not in page
    client = Client(own_server.url)
    assert (list(client.list_runs()), client.unmatched()) == ([], [])


@pytest.mark.parametrize("query", ["step=other", "step=failed&" * 13])
def test_the_playground_refuses_what_it_does_not_offer(server, query):
    problem(request("GET", f"{server.url}/spec?{query}"), 422, "invalid_request")


def test_the_documented_notice_has_the_fields_that_are_checked():
    fields = api.PlatformTerminal.__struct_fields__
    required = fields[: -len(api.PlatformTerminal.__struct_defaults__)]
    assert (required, fields[-4:]) == (contract.REQUIRED_FIELDS, contract.DIAGNOSTIC_FIELDS)
