"""The rules as pure functions: no socket, and no clock."""

import json

import pytest

from receivers.conformance.receiver import judging, requests, steps, texts
from receivers.conformance.receiver.scenario import CallbackStep, ReceiverScenario
from receivers.conformance.receiver.trace import (
    Delivery,
    Exchange,
    OpenedRun,
    RunTrace,
    Snapshot,
    Trace,
)
from tests.helpers import PROFILES

OPEN, FAILED = Snapshot("running", "open", {}), Snapshot("failed", "failed", {})
SENT = "internal_error: 任务失败 at step 2\nTraceback (most recent call last)"


def judged(profile, *recorded, task_id="12345678-abcd-4000-8000-000000000000"):
    """Each entry is a notice to a new run: the step's keys, the reply's status, and the run."""
    trace = Trace(PROFILES[profile])
    for keys, status, after in recorded:
        scenario = ReceiverScenario("A title", steps=[CallbackStep(role="notice", **keys)])
        [step] = steps.scripts(scenario, trace.profile)[0].steps
        run = OpenedRun("run", {}, token="Tk-own", task_id=task_id)
        body = requests.sample(trace.profile, step.callback, run)
        delivery = Delivery(step, requests.build(step, "url", body, run, None), status)
        trace.runs.append(RunTrace(run, [], OPEN, [Exchange([delivery], OPEN, [after])]))
    return {(f.clause.id, f.harm) for found in judging.judge(trace) for f in found}


@pytest.mark.parametrize(
    ("keys", "status", "after", "harms"),
    [
        ({"token": "none"}, 401, OPEN, set()),
        ({"token": "none"}, 403, OPEN, set()),
        ({"token": "none"}, 200, OPEN, set()),
        ({"token": "none"}, 200, FAILED, {"stranger"}),
        ({"token": "none"}, 401, FAILED, {"stranger"}),
        ({"task_id": "job"}, 200, FAILED, set()),
        ({"task_id": "job"}, 409, FAILED, {"wrong"}),
        ({}, 422, FAILED, {"wrong"}),
        ({}, 500, OPEN, {"lost"}),
        ({"pad": {"terminal_summary": 65_536}}, 413, OPEN, {"lost"}),
        ({"pad": {"terminal_summary": 65_537}}, 413, OPEN, set()),
        ({"pad": {"terminal_summary": 65_537}}, 200, OPEN, {"lost"}),
        ({"body": {"unknown": "x"}}, 422, OPEN, set()),
        ({"content_type": "text/plain"}, 415, OPEN, set()),
    ],
)
def test_the_harm_is_what_happened_to_the_run(keys, status, after, harms):
    assert {harm for _, harm in judged("mai", (keys, status, after))} - {None} == harms


def test_a_loose_comparison_gives_the_same_findings_whichever_id_was_drawn():
    # A receiver that compares 8 characters accepts another letter case only if they are digits.
    loose, other_case = ({"task_id": "other-end"}, 200, FAILED), {"task_id": "other-case"}
    with_digits = judged("mb", loose, (other_case, 200, FAILED))
    assert with_digits == judged("mb", loose, (other_case, 409, OPEN)) == {("task-id", None)}


@pytest.mark.parametrize(
    "kept",
    [
        SENT,
        SENT[:19],
        SENT[-30:],
        f"{SENT[:19]}…",
        f"{SENT[:19]}... 40 more characters",
        f"{SENT[:19]} [truncated] {SENT[-20:]}",
        f"Failed with «{SENT}»",
        " ".join(SENT.split()),
    ],
)
def test_text_may_be_shortened(kept):
    assert texts.is_faithful(SENT, kept)


@pytest.mark.parametrize(
    "kept",
    [
        SENT.replace("失", "\ufffd\ufffd"),
        SENT.replace("失", ""),
        SENT.encode("ascii", "ignore").decode(),
        SENT.encode("ascii", "replace").decode(),
        SENT.encode("ascii", "backslashreplace").decode(),
        SENT.encode().decode("latin-1"),
        SENT.encode()[:20].decode(errors="replace"),
    ],
)
def test_text_may_not_be_garbled_under_any_name(kept):
    assert not texts.is_faithful(SENT, kept)
    assert list(texts.garbled_copies([SENT], {"log": [json.dumps({"why": kept})]}))
    assert not list(texts.garbled_copies([SENT], {"log": [json.dumps({"why": SENT}), "other"]}))


@pytest.mark.parametrize("note", ["\n--- truncated ---", "... <9 bytes>", "【已截断】", " ✂"])
@pytest.mark.parametrize("tail", ["", SENT])
def test_a_cut_may_have_a_note_in_any_words(note, tail):
    assert texts.is_faithful(SENT * 50, SENT * 5 + note + tail)
    assert not texts.is_faithful(SENT * 50, SENT * 5 + "\ufffd" + note + tail)
    assert not texts.is_faithful(SENT * 50, (SENT * 5 + note).encode().decode("latin-1") + tail)


def test_a_cut_may_split_an_emoji_but_none_may_be_broken_before_the_cut():
    sent = "error " + "💥" * 9
    assert texts.is_faithful(sent, "error 💥💥\ud83d…") and texts.is_faithful(
        sent, "error 💥\ufffd"
    )
    assert not texts.is_faithful(sent, "error 💥\ufffd💥")
    assert not texts.is_faithful(sent, "error ????")


@pytest.mark.parametrize("stand_in", ["", " ", "\ufffd", "\\u0000", "\\0"])
def test_a_nul_may_be_dropped_or_replaced(stand_in):
    assert texts.is_faithful("read \0 failed", f"read {stand_in} failed")
