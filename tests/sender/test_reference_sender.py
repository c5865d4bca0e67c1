import pytest

from receivers.protocol.story import Caller
from receivers.sender.delivery import Undelivered, deliver
from receivers.sender.notifier import Ending, notify
from tests.helpers import free_port


def test_a_summary_larger_than_any_body_is_cut_and_delivered(run, client):
    ending = Ending(
        run.task_id, "run_1", "failed", "agent", "transition.fail", "x" * 20_000_000, "success"
    )
    notify(ending, Caller(caller_run_id=run.id, token=run.token, callbacks=run.callbacks))
    summary = client.get_run(run.id).diagnostics["terminal_summary"]
    assert summary == "x" * 4000 + "… (20,000,000 characters)"


@pytest.mark.parametrize(
    ("fault", "attempts"), [({"status": 502}, 4), ({"status": 413, "retry_after": 0}, 1)]
)
def test_retries_are_bounded_and_only_for_what_may_pass(new_run, client, fault, attempts):
    run = new_run(faults=[fault | {"times": 99}])
    with pytest.raises(Undelivered, match=str(fault["status"])):
        deliver(run.callbacks["failed"], run.token, {}, backoff=0)
    assert len(client.events(run.id)) == attempts


def test_an_absent_receiver_is_named():
    with pytest.raises(Undelivered, match="Connection refused"):
        deliver(f"http://127.0.0.1:{free_port()}/", "token", {}, backoff=0)
