import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from receivers.audit.findings import KINDS
from receivers.audit.standin import StandIn
from receivers.client import Client
from tests.audit.conftest import HOUR, ago
from tests.helpers import post

RUNNING = "task_id,state\nt1,running\n"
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


def test_grace_leaves_out_a_run_that_is_younger_than_the_period(audit, refusal):
    tasks = f"task_id,state,ended_at\nt1,running,\nt2,failed,{ago(48 * HOUR)}\n"
    rows = ["unbound,,open", "early,t1,done", "again,t2,open", "working,t1,open"]

    def runs(created_at):
        return "id,task_id,status,created_at\n" + "".join(f"{row},{created_at}\n" for row in rows)

    result = audit(tasks, runs(ago(60)), grace=600)
    assert result.found == [] and "Left out 3 runs opened within the grace period" in result.text
    for created_at in (ago(700), "", "9999-12-31T00:00:00Z"):
        assert len(audit(tasks, runs(created_at), grace=600).found) == 3
    assert "--timezone" in refusal(tasks, runs(on_the_wall(60, "UTC")), grace=600)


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
        *(
            "May 29, 2026, 10:00 AM",
            "29 May 2026 10:00",
            "Fri, 29-May-2026 10:00:00",
            "2026.05.29 10:00",
        ),
        *("May 29, 2026 at 10:00:00\u202fAM", "Friday, May 29th, 2026, 6:00 p.m. GMT+8"),
        *(
            "Fri May 29 2026 18:00:00 GMT+0800 (China Standard Time)",
            "Fri May 29 10:00:00 UTC 2026",
        ),
        *(
            "5/29/2026 10:00",
            "29.05.2026 10:00",
            "2026-05-29 18:00:00 +0800 CST",
            "2026-05-29T18:00+08:00",
        ),
        *("2026年5月29日 10:00", "May 29, 2026 @ 10:00:00.000", "May-29-2026 10 AM"),
        *("1780048800000.0", "1780048800123456", "1780048800123456789"),
    ]
    findings = audit(*times(spellings), grace=1).findings
    assert [each.ended_at for each in findings] == ["2026-05-29T10:00:00Z"] * len(spellings)


def test_a_time_keeps_its_own_offset_beside_times_in_the_given_zone(audit):
    spellings = ["29 May 2026 15:30 +0530", "May 29, 2026, 6:00 PM", "2026-05-29 06:00:00-04", "2026-05-29 18:00:00", "1780048800"]  # fmt: skip
    findings = audit(*times(spellings), timezone="Asia/Shanghai").findings
    assert [each.ended_at for each in findings] == ["2026-05-29T10:00:00Z"] * 5


def on_the_wall(seconds_ago, zone):
    return f"{datetime.fromisoformat(ago(seconds_ago)).astimezone(ZoneInfo(zone)):%F %T}"


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])  # the two extremes
def test_a_zone_is_needed_where_it_decides_a_finding(audit, refusal, zone):
    exports = times([on_the_wall(8 * HOUR, zone), on_the_wall(60, zone)])
    assert "--timezone" in refusal(*exports, grace=600)
    result = audit(*exports, grace=600, timezone=zone)
    assert (result.found, result.recent) == ([("left_open", "r0", "t0")], 1)

    runs = f"id,task_id,status,created_at\nr1,t1,open,{on_the_wall(24.5 * HOUR, zone)}\n"
    assert "--timezone" in refusal(RUNNING, runs)
    assert audit(RUNNING, runs, timezone=zone).found == [("stuck", "r1", "t1")]


def test_a_zone_is_not_needed_where_it_decides_nothing(audit):
    now, old = on_the_wall(0, "UTC"), on_the_wall(48 * HOUR, "UTC")
    tasks = f"task_id,state,ended_at\nt1,failed,{old}\nt2,done,{now}\nt3,running,\n"
    runs = f"id,task_id,status,created_at\nr1,t1,open,{now}\nr2,t2,done,\nr3,t3,open,{now}\nr4,t3,open,{old}\n"
    result = audit(tasks, runs, grace=600)
    assert result.found == [("left_open", "r1", "t1"), ("stuck", "r4", "t3")]
    assert "Read 2 times with no offset as UTC" in result.text
    assert audit(*times([now])).found == [("left_open", "r0", "t0")]


@pytest.mark.parametrize("zone", ["CST", "Asia/Shangai", ""])
def test_an_unclear_zone_is_refused(refusal, zone):
    assert "like Asia/Shanghai" in refusal(timezone=zone)


def test_only_an_old_open_run_of_an_unfinished_task_is_stuck(audit):
    tasks = "task_id,state\nt1,running\nt2,queued\nt3,failed\n"
    rows = [("t1,open", 216), ("t2,partial", 25), ("t1,open", 23), ("t3,open", 99), ("t3,done", 99)]
    runs = "id,task_id,status,created_at\n" + "".join(
        f"r{number},{row},{ago(hours * HOUR)}\n" for number, (row, hours) in enumerate(rows)
    )
    result = audit(tasks, runs)
    assert result.found == [("left_open", "r3", "t3"), ("stuck", "r0", "t1"), ("stuck", "r1", "t2")]
    assert (result.findings[1].age_seconds // HOUR, result.findings[1].ended_at) == (216, None)
    assert "stuck" not in result.not_checked and "Rule task-ends (assumed)" in result.text
    assert len(audit(tasks, runs, stuck_after=HOUR).found) == 4


def test_a_run_of_unknown_age_is_never_passed_as_young(audit, refusal):
    dated = f"id,task_id,status,created_at\nr1,t1,open,{ago(99 * HOUR)}\n"
    result = audit(RUNNING, [dated, "id,task_id,status\nr2,t1,open\n"])
    assert result.found == [("stuck", "r1", "t1")] and "1, and some runs not checked" in result.text
    undated = "r2,t1,open,\nr3,t1,open,9999-12-31T00:00:00Z\n"
    assert "needs a past created_at for 2 open runs" in audit(RUNNING, dated + undated).text
    assert "created_at cannot be read" in refusal(RUNNING, dated + "r2,t1,open,05/06/26\n")


def test_every_source_is_read_and_two_services_may_share_a_run_id(audit, tmp_path):
    tasks = ["task_id,state\nt1,failed\nt2,done\n", '{"task_id": "t3", "state": "failed"} {"task_id": "t1", "state": "failed"}']  # fmt: skip
    runs = [f"id,task_id,status\nr1,{row}\n" for row in ("t1,open", "t2,done", "t3,open")]
    result = audit(tasks, runs)
    assert result.tasks == 3
    assert [(each.task_id, each.source) for each in result.findings] == [
        ("t1", str(tmp_path / "runs1")),
        ("t3", str(tmp_path / "runs3")),
    ]


def test_a_good_source_does_not_cover_for_a_wrong_one(refusal):
    good = "id,task_id,status\nr1,t1,done\n"
    assert "runs2 (such as" in refusal(runs=[good, good.replace("t1", "elsewhere")])
    assert "runs2 has no runs" in refusal(runs=[good, "id,task_id,status\n"])
    assert "two different values" in refusal([RUNNING, "task_id,state\nt1,done\n"], good)
    assert "tasks2 does not have" in refusal(["task_id,state,ended_at\nt1,failed,\n", "task_id,state\nt2,done\n"], good, grace=1)  # fmt: skip


def test_a_known_run_is_counted_and_silences_no_other_services_run(audit, tmp_path):
    tasks = "task_id,state\nt1,failed\nt2,failed\nt3,done\n"
    runs = ["id,task_id,status\nr1,t1,open\nr3,t3,open\n", "id,task_id,status\nr1,t2,open\n"]
    result = audit(tasks, runs, known=["r1", "r3", "gone"])
    assert (len(result.found), result.known) == (2, 1) and "Not counted as known" in result.text
    result = audit(tasks, runs, known=[f"{tmp_path}/runs1: r1", "r3"])
    assert (result.found, result.known) == ([("left_open", "r1", "t2")], 2)


def test_only_a_breach_of_an_agreed_rule_is_marked_agreed():
    agreed = {kind.name: kind.rule.id for kind in KINDS if kind.rule.mark == "agreed"}
    assert agreed == {
        "left_open": "send-on-task-state",
        "wrongly_failed": "silent-on-success",
        "notice_for_done_task": "silent-on-success",
    }


def test_an_unclear_time_is_never_guessed(audit, refusal):
    unclear = ["05/06/26 10:00", "2026-05-29 10:00:00 CST", "5/6/2026 10:00", "infinity", "2026-13-01", "2026115"]  # fmt: skip
    exports = times([*unclear, "NULL", r"\N", " ", "NaT"])
    result = audit(*exports)
    assert [each.ended_at for each in result.findings] == [None] * 10
    assert "No age for 6 runs" in result.text
    assert '6 tasks whose ended_at cannot be read, such as "05/06/26' in refusal(*exports, grace=1)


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
    assert audit(tasks, StandIn(client, "mb")).found == expected
