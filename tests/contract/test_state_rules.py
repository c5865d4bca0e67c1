import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from receivers.contract.profile import ANY, Callback, Profile, Rule
from tests.helpers import post

REACHED_BY = {
    ("mai", "partial"): "delivery_update",
    ("mai", "done"): "delivery_result",
    ("mai", "failed"): "failed",
    ("mb", "done"): "result",
    ("mb", "failed"): "failed",
}

TABLE = """
mai running delivery_update   partial updated    mai-update
mai running delivery_result   done    closed     mai-result
mai running failed            failed  closed     mai-failed
mai running platform_terminal failed  closed     mai-platform
mai partial delivery_update   partial updated    mai-update
mai partial delivery_result   done    closed     mai-result
mai partial failed            failed  closed     mai-failed
mai partial platform_terminal failed  closed     mai-platform
mai done    delivery_update   done    event_only mai-late
mai done    delivery_result   done    event_only mai-late
mai done    failed            done    event_only mai-late
mai done    platform_terminal done    event_only mai-late
mai failed  delivery_update   failed  event_only mai-late
mai failed  delivery_result   failed  event_only mai-late
mai failed  failed            failed  event_only mai-late
mai failed  platform_terminal failed  event_only mai-late
mb  running result            done    closed     mb-result
mb  running failed            failed  closed     mb-failed
mb  running platform_terminal failed  closed     mb-platform
mb  done    result            done    event_only mb-late
mb  done    failed            done    event_only mb-late
mb  done    platform_terminal done    event_only mb-late
mb  failed  result            failed  event_only mb-late
mb  failed  failed            failed  event_only mb-late
mb  failed  platform_terminal failed  event_only mb-late
"""


@pytest.mark.parametrize("row", TABLE.strip().splitlines(), ids=lambda row: "-".join(row.split()))
def test_every_status_meets_every_callback(new_run, client, row):
    profile, before, callback, after, effect, rule_id = row.split()
    run = new_run(profile)
    if before != "running":
        post(run, REACHED_BY[profile, before])
    earlier = client.get_run(run.id)

    reply = post(run, callback)

    assert reply.status == 200
    expected = {"status": after, "effect": effect, "rule": rule_id, "mark": "agreed"}
    assert reply.json() == expected | {"warnings": []}
    later, event = client.get_run(run.id), client.events(run.id)[-1]
    assert later.status == after
    assert (event.callback, event.effect, event.rule) == (callback, effect, rule_id)
    assert later.turn == {"mai": None, "mb": "closed"}[profile]
    if effect == "event_only":
        assert later == earlier
    else:
        assert later.closed_by == (callback if effect == "closed" else None)
        assert (later.closed_at is not None) == (effect == "closed")


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("platform_terminal", "delivery_result", "failed"),
        ("delivery_result", "platform_terminal", "done"),
    ],
)
def test_mai_deduplicates_in_both_directions(new_run, client, first, second, status):
    run = new_run("mai")
    post(run, first)
    closed = client.get_run(run.id)
    assert post(run, second).json()["effect"] == "event_only"
    assert client.get_run(run.id) == closed
    assert (closed.status, closed.closed_by) == (status, first)


def test_a_cancelled_task_fails_the_run_and_a_later_notice_changes_nothing(run, client):
    post(run, state="cancelled", terminal_actor="user", terminal_summary="first")
    post(run, terminal_summary="second")
    closed = client.get_run(run.id)
    assert closed.status == "failed"
    assert closed.diagnostics == {
        "state": "cancelled",
        "terminal_reason_kind": "terminal_without_agent_completion",
        "terminal_actor": "user",
        "terminal_event_type": "transition.fail",
        "terminal_summary": "first",
        "runner_status": "success",
    }


def test_random_sequences_close_a_run_once(new_run, client):
    class OneRun(RuleBasedStateMachine):
        @initialize(profile=st.sampled_from(["mai", "mb"]))
        def open(self, profile):
            self.run, self.status, self.closer, self.effects = new_run(profile), "running", None, []

        @rule(data=st.data())
        def a_correct_callback(self, data):
            callback = data.draw(st.sampled_from(sorted(self.run.callbacks)))
            assert post(self.run, callback).status == 200
            if self.closer:
                self.effects.append("event_only")
            elif callback == "delivery_update":
                self.status = "partial"
                self.effects.append("updated")
            else:
                self.status = "done" if "result" in callback else "failed"
                self.closer = callback
                self.effects.append("closed")

        @rule(
            wrong=st.sampled_from(
                [
                    {"state": "done"},
                    {"task_id": "job_7"},
                    {"terminal_reason_kind": "agent_failed"},
                    {"headers": {"Authorization": "Bearer no"}},
                    {"body": b"{"},
                ]
            )
        )
        def a_wrong_one(self, wrong):
            assert 400 <= post(self.run, **wrong).status < 500
            self.effects.append("rejected")

        @invariant()
        def the_run_and_its_journal_agree(self):
            run = client.get_run(self.run.id)
            assert (run.status, run.closed_by) == (self.status, self.closer)
            journal = [(event.seq, event.effect) for event in client.events(run.id)]
            assert journal == list(enumerate(self.effects, 1))

    run_state_machine_as_test(OneRun, settings=settings(max_examples=25, stateful_step_count=8))


@pytest.mark.parametrize(
    ("late", "complaint"),
    [
        (Rule("x-late", ("done",), "failed", None, "assumed"), "result when done"),
        (Rule("x-late", ("done",), ANY, "running", "assumed"), "leaves the terminal"),
    ],
)
def test_a_table_with_a_gap_or_a_way_back_is_refused(late, complaint):
    with pytest.raises(ValueError, match=complaint):
        Profile(
            name="x",
            title="X",
            callbacks={"result": Callback("result"), "failed": Callback("failed")},
            rules=[Rule("x-any", ("running",), ANY, "done", "assumed"), late],
            has_turn=False,
            red_lines="assumed",
        )
