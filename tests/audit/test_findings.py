import random
import time
from datetime import UTC, datetime

import pytest

from receivers.audit.standin import StandIn
from receivers.client import Client
from tests.helpers import post

# fmt: off
STATUSES =       ["open",           "running",        "partial",        "done",         "failed"]
EXPECTED = {
    "failed":    ["left_open",      "left_open",      "left_open",      None,           None],
    "cancelled": ["left_open",      "left_open",      "left_open",      None,           None],
    "done":      ["result_missing", "result_missing", "result_missing", None,           "wrongly_failed"],
    "queued":    [None,             None,             None,             "closed_early", "closed_early"],
    "running":   [None,             None,             None,             "closed_early", "closed_early"],
    "absent":    ["unknown_task",   "unknown_task",   "unknown_task",   None,           None],
}
# fmt: on


def ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).isoformat()


def test_every_state_against_every_status(audit):
    tasks = [f"{state},{state}" for state in EXPECTED if state != "absent"] + ["no-run,failed"]
    runs = [f"{state}-{status},{state},{status}" for state in EXPECTED for status in STATUSES]
    random.Random(1).shuffle(runs)
    result = audit("\n".join(["task_id,state", *tasks]), "\n".join(["id,task_id,status", *runs]))
    assert sorted(result.found) == sorted(
        (finding, f"{state}-{status}", state)
        for state, row in EXPECTED.items()
        for status, finding in zip(STATUSES, row, strict=True)
        if finding
    )
    assert "Not checked: 2 closed runs whose task is not in the export." in result.text
    assert "... and 1 more." in result.text


def test_ids_are_exact_text(audit):
    tasks = "task_id,state\n63e5,failed\n6300000,running\n00042,failed\n42,running\nab,failed\n#1,failed\nNULL,failed\n"
    runs = "id,task_id,status\n01,63e5,open\n1,6300000,open\n02,00042,open\n2,42,open\n3,AB,open\n4,#1,open\n5,NULL,open\n"
    assert audit(tasks, runs).found == [
        ("left_open", "01", "63e5"),
        ("left_open", "02", "00042"),
        ("left_open", "4", "#1"),
        ("left_open", "5", "NULL"),
        ("unknown_task", "3", "AB"),
    ]


def test_an_open_run_with_no_task_id_is_reported(audit):
    runs = "id,task_id,status\nr1,,open\nr2,t2,done\n"
    assert audit(runs=runs).found == [("unknown_task", "r1", None)]


def test_rows_that_repeat_count_once(audit):
    tasks = f"task_id,state,ended_at\nt1,failed,{ago(1)}\nt1, FAILED,{ago(9000)}\n"
    result = audit(tasks, "id,task_id,status\nr1,t1,open\nr1,t1,open\n", grace=3600)
    assert result.found == [("left_open", "r1", "t1")]
    assert result.text.count("Merged 1 repeated row") == 2


@pytest.mark.parametrize(
    ("exports", "words"),
    [
        ({"tasks": "task_id,state\nt1,failed\nt9,done\nt9,running\n"}, 'task "t9" two different values for state: "done" and "running"'),
        ({"runs": "id,task_id,status\nr1,t1,open\nr1,t1,done\n"}, 'run "r1" two different values for status'),
        ({"runs": "id,task_id,status\nr1,t1,done\nr1,,done\n"}, 'run "r1" two different values for task_id'),
        ({"runs": "id,task_id,status\nr1,T1,done\n"}, "No task id matches"),
        ({"runs": "id,task_id,status\nr1,,open\n"}, "No task id matches"),
        ({"tasks": "task_id,state\n"}, "has no tasks"),
        ({"runs": "[]"}, "has no runs"),
        ({"tasks": "task_id,state\nt1,done\n,failed\n"}, "1 row with no task_id"),
        ({"tasks": "task_id,state,note\nt1,done,\n,,lost\n"}, "1 row with no task_id"),
        ({"runs": '[{"id": "r1", "task_id": "t1", "status": "done"}, {"run": "r2"}, 7]'}, "2 rows with no id"),
        ({"tasks": "id,task_id,status\nr1,t1,open\n"}, 'no column "state"'),
        ({"tasks": "t1,failed\nt2,done\n"}, 'no column "task_id" or "state"'),
        ({"tasks": "task_id,state,State\nt1,done,failed\n"}, "more than one column for state"),
    ],
)  # fmt: skip
def test_the_wrong_export_is_never_a_clean_result(refusal, exports, words):
    assert words in refusal(**exports)


def test_grace_leaves_out_and_counts_only_tasks_that_ended_recently(audit):
    rows = {
        "recent": f"failed,{ago(60)}",
        "fast-clock": f"done,{ago(-60)}",
        "old": f"failed,{ago(7300)}",
        "no-time": "failed,",
        "sentinel": "failed,9999-12-31 00:00:00",
        "restarted": f"running,{ago(60)}",
    }
    tasks = "task_id,state,ended_at\n" + "".join(f"{id},{row}\n" for id, row in rows.items())
    runs = "id,task_id,status\n" + "".join(
        f"r-{id},{id},{'done' if id == 'restarted' else 'open'}\n" for id in rows
    )
    result = audit(tasks, runs, grace=3600)
    assert [each.task_id for each in result.findings] == ["old", "sentinel", "no-time", "restarted"]
    assert result.recent == 2 and "Left out 2 tasks" in result.text and "2 hours" in result.text
    assert len(audit(tasks, runs).found) == 6


def test_two_states_are_found_however_far_apart(refusal):
    rows = "".join(f"t{number},done\n" for number in range(150_000))
    assert 'task "t1" two different values' in refusal(f"task_id,state\n{rows}t1,failed\n")


def test_grace_needs_times(refusal):
    assert '--grace needs the column "ended_at"' in refusal(grace=60)


def times(spellings):
    tasks = "".join(f"t{number};failed;{text}\n" for number, text in enumerate(spellings))
    runs = "".join(f"r{number},t{number},open\n" for number in range(len(spellings)))
    return f"task_id;state;ended_at\n{tasks}", f"id,task_id,status\n{runs}"


def test_the_usual_spellings_of_a_time_are_one_instant(audit):
    spellings = [
        *("2026-05-29T10:00:00Z", "2026-05-29 10:00:00+00", "2026-05-29 18:00:00.123456+08"),
        *("2026-05-29T15:30:00+05:30", "2026-05-29 15:30:00 +0530", "2026-05-29T06:00:00-0400"),
        *("2026-05-29 10:00:00", " 2026-05-29 10:00 ", "2026/5/29 10:00", "2026-05-29t10:00:00z"),
        *("2026-05-29 10:00:00 UTC", "2026-05-29 10:00:00 +0000 UTC", "2026-05-29 10:00:00,5"),
        *("20260529T100000Z", "Fri, 29 May 2026 10:00:00 GMT", "1780048800", "1780048800000"),
        *("1780048800000.0", "1780048800123456", "1780048800123456789"),
    ]
    findings = audit(*times(spellings), grace=1).findings
    assert [each.ended_at for each in findings] == ["2026-05-29T10:00:00Z"] * len(spellings)


def test_an_unclear_time_is_never_guessed(audit, refusal):
    unclear = ["05/06/26 10:00", "2026-05-29 10:00:00 CST", "2026-05-29 10:00:00 PM", "infinity", "2026-13-01"]  # fmt: skip
    exports = times([*unclear, "NULL", r"\N", " "])
    result = audit(*exports)
    assert [each.ended_at for each in result.findings] == [None] * 8
    assert "No age for 5 tasks" in result.text
    assert '5 tasks whose ended_at cannot be read, such as "05/06/26' in refusal(*exports, grace=1)


def test_a_stand_ins_journal_shows_each_notice_for_a_done_task(audit, own_server):
    client = Client(own_server.url)
    runs = {
        id: client.create_run("mb", id=id, task_id=f"t-{id}")
        for id in ("clean", "late", "first", "refused", "due")
    }
    for id in ("clean", "late", "refused"):
        post(runs[id], "result")
    for id in ("late", "first", "due"):
        post(runs[id])
    post(runs["refused"], state="done")
    client.create_run("mai", id="unbound", task_id=None)
    tasks = "task_id,state\nt-clean,done\nt-late,done\nt-first,done\nt-refused,done\nt-due,failed\n"
    expected = [
        ("wrongly_failed", "first", "t-first"),
        ("unknown_task", "unbound", None),
        *(("notice_for_done_task", id, f"t-{id}") for id in ("first", "late", "refused")),
    ]
    assert audit(tasks, StandIn(client)).found == expected
    del expected[1]
    assert audit(tasks, StandIn(client), profile="mb").found == expected
