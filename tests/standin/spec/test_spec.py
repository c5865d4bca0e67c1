import html
import json
import re

import pytest

from receivers.client import Client
from receivers.contract import rules as contract
from receivers.contract.sender_rules import SENDER_RULES
from receivers.control import api
from receivers.server import Server
from receivers.standin.errors import ERRORS
from receivers.standin.spec.assumptions import ASSUMPTIONS
from receivers.standin.spec.questions import QUESTIONS
from tests.helpers import PROFILES, ROOT, at_once, cli, post, request
from tests.standin.web.test_pages import page

CONFIG = """
[profiles.mb]
reason_kinds = ["lease_expired"]
accepted_status = 204
[profiles.mb.callbacks.platform_terminal]
path = "/v2/hooks/{run}/tobatsu/end"
[profiles.mb.callbacks.result]
body = { output = "x" }
requires = ["output"]
[profiles.zeta]
like = "mai"
title = "Zeta <i>|"
accepted_body = { ok = true }
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("spec") / "receivers.toml"
    path.write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def configured(config):
    with Server(config=config, reason_kinds=["agent_failed"], max_body=5000) as server:
        yield server


def part(text, id):
    """The words of the list item or section with this id."""
    tag = re.search(rf'<(\w+) id="{id}"', text)[1]
    markup = text.partition(f'id="{id}"')[2].partition(">")[2].partition(f"</{tag}>")[0]
    return " ".join(html.unescape(re.sub("<[^>]+>", "", markup)).split())


def test_the_committed_spec_is_what_the_code_writes():
    assert cli("spec").stdout == (ROOT / "docs/spec.md").read_text(), "Run `make spec`."


def test_every_assumption_is_put_to_a_team_that_can_answer_it():
    def assumed(rules):
        return {id for id, rule in rules.items() if rule.mark == "assumed"}

    asked = {team: {id for each in QUESTIONS[team] for id in each.rules} for team in QUESTIONS}
    assert assumed(SENDER_RULES) <= asked["Tobatsu"]
    assert set(ASSUMPTIONS) <= set().union(*asked.values())
    for profile in PROFILES.values():
        rules = contract.REJECTIONS | contract.WARNINGS | profile.clauses()
        assert assumed(rules) <= asked[profile.title]


def test_the_assumed_part_of_an_agreed_rule_is_marked(server):
    text = page(f"{server.url}/spec")
    for id, words in {
        "mai-failed": "assumed An agent's own failure goes to Mai at a URL of its own",
        "mb-result": "assumed A business callback that closes the run closes its turn",
        "retry": "assumed It is agreed that a sender retries",
        "task-id": "assumed A notice gets 409 if its task_id is empty",
        "mai-late": "assumed A late business callback gets a 2xx",
        "mb-late": "assumed MB records a late callback",
        "notice_on_business_route": "HTTP/1.1 422",
        "invalid_state": "Mai assumedMB agreed",
        "retry-doubtful": "HTTP/1.1 404",
        "utf-8": "assumed",
    }.items():
        assert words in part(text, id), id


def test_every_error_and_rule_has_one_anchor_and_every_link_finds_its_own(configured):
    text = page(f"{configured.url}/spec?step=update&step=job")
    anchors = re.findall(r' id="([^"]+)"', text)
    rules = [rule.id for profile in PROFILES.values() for rule in profile.rules]
    assert len(anchors) == len(set(anchors))
    assert {*ERRORS, *contract.WARNINGS, *SENDER_RULES, *rules} <= set(anchors)
    assert set(re.findall(r'href="[^"#]*#([^"]+)"', text)) <= set(anchors)
    assert 'href="/runs/' not in text


def test_the_page_follows_the_flags_the_config_file_and_the_port(configured):
    text = page(f"{configured.url}/spec?step=reason")
    assert "5,000 bytes" in part(text, "body_too_large")
    assert "204 closed" in part(text, "played-mb")  # agent_failed was added,
    assert part(text, "reason-kind").count("HTTP/1.1 422") == 3  # so the examples use another
    assert "POST /v2/hooks/gwr_1/tobatsu/end" in part(text, "mb-platform")
    assert '"output": "x"' in part(text, "mb-result")
    assert '"ok": true' in part(text, "played-zeta")
    assert "lease_expired" in text and "<i>" not in text
    assert set(re.findall(r"http://127\.0\.0\.1:\d+", text)) == {configured.url}


def test_what_the_config_file_gives_is_not_called_assumed(configured):
    text = page(f"{configured.url}/spec?step=result")
    for id, words in {
        "paths": '"/v2/hooks/{run}/tobatsu/end".configured',
        "accepted-200": "MB answers an accepted callback with 204.configured",
        "business-body": 'MB\'s result needs "output".configured',
        "reply-body": "MB accepts a callback with no body.",
        "configured-kinds": '"agent_failed", "lease_expired"',
        "played-zeta": "Its body is configured",
        "played-mai": "Its body is assumed",
    }.items():
        assert words in part(text, id), id
    assert "Every other path is our choice" in text and "every callback is our" not in text
    assert "In all of them" not in text and "16 MiB" not in text
    assert ["Which 2xx" in part(text, f"questions-{team}") for team in ("mai", "mb")] == [True, False]  # fmt: skip


def test_the_markdown_follows_the_config_file(config):
    text = cli("spec", "--config", config).stdout
    assert "`/v2/hooks/{run}/tobatsu/end` (configured)" in text
    assert "## Zeta &#60;i&#62;&#124;" in text and text.count("### `mai-late`") == 1


def test_openapi_follows_the_config_file_and_marks_mais_red_lines_as_assumed(configured):
    paths = request("GET", f"{configured.url}/openapi.json").json()["paths"]
    mb, mai = paths["/v2/hooks/{id}/tobatsu/end"], paths["/mai/runs/{id}/platform_terminal"]
    assert "(agreed)" in mb["post"]["responses"]["409"]["description"]
    assert "(agreed)" not in json.dumps(mai)
    assert "content" not in mb["post"]["responses"]["204"]


@pytest.mark.parametrize("profile", ["mai", "mb", "zeta"])
def test_the_playground_answers_as_the_server_does(configured, profile):
    text = page(f"{configured.url}/spec?step=update&step=job&step=result&step=cancelled")
    played = text.partition(f'id="played-{profile}"')[2].partition("</section>")[0]
    messages = [html.unescape(each) for each in re.findall(r"<pre>(.*?)</pre>", played, re.S)]
    client = Client(configured.url)
    run = client.create_run(profile, id="gwr_1", task_id="task_63e5", decoys={"job_id": "job_7"})
    assert len(messages) == 8
    for sent, shown in zip(messages[::2], messages[1::2], strict=True):
        url = configured.url + sent.split()[1]
        reply = post(run, url=url, body=sent.partition("\n\n")[2].encode())
        assert shown.split()[1] == str(reply.status)
        assert json.loads(shown.partition("\n\n")[2] or "0") == json.loads(reply.data or "0")
    client.delete_run(run.id)


def test_a_configured_path_is_named_to_a_sender_that_missed_it(configured):
    client = Client(configured.url)
    run, other = client.create_run("mb"), client.create_run("zeta")
    for meant, path in [
        (run, f"/mb/runs/{run.id}/platform_terminal"),
        (run, f"/v2/hooks/{run.id}/end"),
        (other, f"/v2/hooks/{other.id}/tobatsu/end"),
    ]:
        assert post(meant, body={}, url=configured.url + path).status == 404
        assert re.findall("`(.+?)`", client.unmatched()[0].detail) == [meant.callbacks["platform_terminal"]]  # fmt: skip


def test_the_spec_and_its_playground_leave_nothing_behind(own_server):
    text = page(f"{own_server.url}/spec?step=token&step=platform")
    assert "you sent the service token" in text and "cbt_" not in text
    client = Client(own_server.url)
    assert (list(client.list_runs()), client.unmatched()) == ([], [])


@pytest.mark.parametrize(
    ("query", "played"), [("step=failed&step=plat", 1), ("step=failed&step", 1), ("step=failed&" * 13, 12)]
)  # fmt: skip
def test_a_link_that_is_cut_or_too_long_plays_what_it_can_and_says_so(server, query, played):
    text = page(f"{server.url}/spec?{query}")
    assert part(text, "played-mb").count("Request and reply") == played
    assert "1 step could not be played" in text


def test_the_first_request_after_each_of_many_starts_is_answered():
    for _ in range(5):
        with Server() as server:
            assert len(set(at_once(page, [f"{server.url}/spec"] * 2))) == 1


def test_the_documented_notice_has_the_fields_that_are_checked():
    fields = api.PlatformTerminal.__struct_fields__
    required = fields[: -len(api.PlatformTerminal.__struct_defaults__)]
    assert (required, fields[-4:]) == (contract.REQUIRED_FIELDS, contract.DIAGNOSTIC_FIELDS)
