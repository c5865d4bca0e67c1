"""What the intake's rows mean, as a pure function."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from receivers.sender.intake import IntakePlan, Row
from tests.sender.hosts import TOKEN

NOW, URL, OTHER_URL = 1000, "http://mai.example/runs/1?sig=1", "http://mai.example/runs/2"
FIRST = Row(1, NOW, "task_1", "failed", URL, TOKEN, "gwr_1", summary="first", runner_status="ok")
LATER = FIRST._replace(state="cancelled", summary="later", runner_status="late")
RESULT = Row(1, NOW, "task_1", "", URL, TOKEN, "gwr_1", body='{ "a": 1.50 }')
EACH_STATE = pytest.mark.parametrize("state", ["pending", "dead", "delivered"])


def plan(*rows, known=()):
    made = IntakePlan(known, NOW)
    assert all(made.take(row) for row in rows)
    return made


def stored(state, row=FIRST):
    """The row's callback after one attempt, as the database gives it back."""
    [callback] = plan(row).added
    if state == "delivered":
        kept = {"kept_address": callback.address, "url": "http://mai.example/runs/1", "token": ""}
        return replace(callback, attempts=1, due_at=None, ended_at=NOW, **kept)
    return replace(callback, attempts=1, id=7, due_at=NOW + 900 if state == "pending" else None)


def test_four_columns_are_enough():
    [notice] = plan(Row(1, NOW, "task_1", "cancelled", URL, TOKEN)).added
    assert notice.state == "pending" and notice.destination == "mai.example:80"
    assert json.loads(notice.body) == {
        "type": "tobatsu.platform_terminal",
        "callback_kind": "platform_terminal",
        "task_id": "task_1",
        "run_id": None,
        "caller_run_id": None,
        "state": "cancelled",
        "terminal_reason_kind": "terminal_without_agent_completion",
        "terminal_actor": "unknown",
        "terminal_event_type": "unknown",
        "terminal_summary": "unknown",
        "runner_status": "unknown",
    }


@pytest.mark.parametrize(
    ("row", "why"),
    [
        (FIRST._replace(state="canceled"), 'not "canceled"'),
        (FIRST._replace(state=""), "not null"),
        (FIRST._replace(task_id=""), "task_id is empty"),
        (FIRST._replace(url=""), "URL is empty"),
        (FIRST._replace(token="a\nb"), "the token has a space"),
        *(
            (RESULT._replace(body=body), "not a JSON object")
            for body in ("", "[]", "{", '{"a": NaN}', "null", "[" * 99_999)
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_cannot_be_sent_is_dead_with_the_reason(row, why):
    [callback] = plan(row).added
    assert callback.state == "dead" and why in callback.last_outcome


class TestOneRun:
    @pytest.mark.parametrize("runs", [("gwr_1", "gwr_1"), ("", ""), ("gwr_1", ""), ("", "gwr_1")])
    def test_the_first_ending_stands(self, runs):
        rows = (
            row._replace(caller_run_id=run) for row, run in zip((FIRST, LATER), runs, strict=True)
        )
        [notice] = plan(*rows).added
        assert [notice.fields[name] for name in ("state", "terminal_summary", "runner_status")] == [
            "failed",
            "first",
            "ok",
        ]

    @EACH_STATE
    def test_a_repeat_changes_nothing(self, state):
        made = plan(LATER, LATER._replace(state="done", token="new"), known=[stored(state)])
        assert not made.added and not made.replaced

    def test_done_sends_nothing_and_stands_too(self):
        assert [each.kind for each in plan(FIRST._replace(state="done"), LATER).added] == ["done"]

    @pytest.mark.parametrize(("state", "kind"), [("failed", "notice"), ("done", "done")])
    def test_an_unknown_state_is_no_ending(self, state, kind):
        unknown = stored("dead", FIRST._replace(state="running"))
        made = plan(FIRST._replace(state=state), known=[unknown])
        assert [each.kind for each in made.added] == [kind] and made.replaced == {7}
        assert made.added[0].state != "dead"

    @EACH_STATE
    @pytest.mark.parametrize("change", [{"url": OTHER_URL}, {"token": "corrected-token"}])
    def test_a_corrected_address_takes_effect_at_once(self, state, change):
        earlier = stored(state)
        made = plan(row := LATER._replace(**change), known=[earlier])
        [notice] = made.added
        assert (notice.url, notice.token, notice.due_at) == (row.url, row.token, NOW)
        assert notice.body == earlier.body and made.replaced == (
            set() if state == "delivered" else {7}
        )

    def test_a_correction_revives_a_row_that_had_no_url(self):
        [notice] = plan(FIRST._replace(url=""), LATER).added
        assert (notice.state, notice.fields["terminal_summary"]) == ("pending", "first")

    def test_a_corrected_token_is_masked_too(self):
        first = FIRST._replace(summary="sent corrected-token")
        [notice] = plan(first, LATER._replace(token="corrected-token")).added
        assert notice.fields["terminal_summary"] == "sent <token>"

    @pytest.mark.parametrize("change", [{"url": ""}, {"token": ""}, {"url": "mai.example"}])
    def test_an_address_that_cannot_be_sent_corrects_nothing(self, change):
        [notice] = plan(FIRST, LATER._replace(**change)).added
        assert (notice.url, notice.token, notice.state) == (URL, TOKEN, "pending")

    def test_a_row_waits_only_for_the_lock_on_its_own_run(self):
        made = IntakePlan([stored("pending")], NOW)
        assert not made.take(LATER, locked={7})
        assert made.take(LATER._replace(caller_run_id="gwr_2"), locked={7})


@EACH_STATE
@pytest.mark.parametrize(
    ("first_run", "change"),
    [
        ("gwr_1", {"caller_run_id": "gwr_2"}),
        ("gwr_1", {"task_id": "task_2"}),
        ("", {"url": OTHER_URL}),
        ("", {"token": "another-runs-token"}),
    ],
)
def test_another_run_gets_a_notice_of_its_own(state, first_run, change):
    earlier = stored(state, FIRST._replace(caller_run_id=first_run))
    made = plan(LATER._replace(caller_run_id=first_run)._replace(**change), known=[earlier])
    assert [each.fields["terminal_summary"] for each in made.added] == ["later"]
    assert not made.replaced


class TestRunnerStatus:
    EARLY = FIRST._replace(runner_status="")

    def test_a_notice_without_it_waits_5_seconds(self):
        assert plan(self.EARLY).added[0].due_at == NOW + 5
        assert plan(self.EARLY._replace(created_at=NOW - 2)).added[0].due_at == NOW + 3

    @pytest.mark.parametrize("later", [LATER, LATER._replace(state="", url="", token="")])
    def test_a_later_row_supplies_it_and_ends_the_wait(self, later):
        [notice] = plan(self.EARLY, later).added
        assert notice.due_at == NOW and notice.fields["runner_status"] == "late"
        assert notice.fields["terminal_summary"] == "first"

    def test_a_body_that_was_tried_stays_as_it_is(self):
        assert not plan(LATER, known=[stored("pending", self.EARLY)]).added


class TestBusinessCallbacks:
    def test_each_row_is_sent_as_it_is_and_hides_no_notice(self):
        made = plan(RESULT, RESULT, RESULT._replace(url=OTHER_URL, state="done"), FIRST)
        assert [each.body for each in made.added[:3]] == [RESULT.body] * 3
        assert [each.due_at for each in made.added] == [NOW] * 4

    @pytest.mark.parametrize(
        ("state", "change"), [("pending", {"token": "new"}), ("dead", {"url": OTHER_URL})]
    )
    def test_the_same_body_with_a_better_address_replaces_it(self, state, change):
        made = plan(RESULT._replace(**change), known=[stored(state, RESULT)])
        assert made.replaced == {7} and [each.due_at for each in made.added] == [NOW]

    @pytest.mark.parametrize(
        ("url", "last_status", "is_replaced"),
        [
            (OTHER_URL, 404, True),
            (OTHER_URL, 503, False),
            (OTHER_URL, None, False),
            ("http://mb.example/", None, True),
        ],
    )
    def test_another_url_replaces_only_one_that_went_astray(self, url, last_status, is_replaced):
        earlier = replace(stored("pending", RESULT), last_status=last_status)
        assert bool(plan(RESULT._replace(url=url), known=[earlier]).replaced) == is_replaced

    def test_half_an_emoji_and_a_huge_number_are_json(self):
        body = f'{{"\\uD83D": "\\ude00\\\\ud", "state": {"9" * 5000}}}'
        assert plan(RESULT._replace(body=body)).added[0].state == "pending"


class TestRepair:
    AUDITED = Row(0, NOW, "task_1", "cancelled", OTHER_URL, "current-token", "gwr_1", summary="x")

    @EACH_STATE
    @pytest.mark.parametrize("first_run", ["gwr_1", ""])
    def test_it_sends_the_first_diagnostics_to_the_current_address(self, state, first_run):
        made = IntakePlan([stored(state, FIRST._replace(caller_run_id=first_run))], NOW)
        notice = made.repair(self.AUDITED)
        assert (notice.url, notice.token, notice.due_at) == (OTHER_URL, "current-token", NOW)
        assert (notice.fields["state"], notice.fields["terminal_summary"]) == ("cancelled", "first")
        assert made.added == [notice] and made.replaced == (set() if state == "delivered" else {7})

    @pytest.mark.parametrize("audits_run", ["", "another_id"])
    def test_the_url_finds_a_run_that_the_audit_cannot_name(self, audits_run):
        made = IntakePlan([stored("dead")], NOW)
        notice = made.repair(self.AUDITED._replace(url=URL, caller_run_id=audits_run))
        assert made.replaced == {7} and notice.fields["terminal_summary"] == "first"

    @pytest.mark.parametrize("known", [[], [stored("delivered", FIRST._replace(state="done"))]])
    def test_it_sends_a_notice_that_the_outbox_never_had(self, known):
        notice = IntakePlan(known, NOW).repair(self.AUDITED)
        assert (notice.due_at, notice.fields["terminal_summary"]) == (NOW, "x")


@settings(max_examples=150)
@given(
    st.lists(
        st.builds(
            FIRST._replace,
            state=st.sampled_from(["done", "failed", "cancelled", "running", ""]),
            url=st.sampled_from([URL, OTHER_URL, "", "http://["]),
            token=st.sampled_from([TOKEN, "another-token", ""]),
            caller_run_id=st.sampled_from(["gwr_1", "gwr_2"]),
            runner_status=st.sampled_from(["", "failed"]),
        ),
        max_size=8,
    )
)
def test_in_any_order_a_run_whose_first_ending_is_a_failure_has_one_notice(rows):
    added = plan(*rows).added
    for run in ("gwr_1", "gwr_2"):
        its_own = [each for each in added if each.caller_run_id == run]
        endings = [
            r.state for r in rows if r.caller_run_id == run and r.state not in ("running", "")
        ]
        assert len(its_own) == any(row.caller_run_id == run for row in rows)
        if endings:
            assert (its_own[0].fields or {"state": "done"})["state"] == endings[0]
