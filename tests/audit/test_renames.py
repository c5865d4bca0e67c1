import re
import shlex

import pytest

from receivers import profiles

MB = '[profiles.mb.statuses]\nWaiting = "open"\nerrored = "failed"\n'
LEFT_OPEN = [("left_open", "r1", "t1")]


def test_columns_and_values_are_renamed_on_the_side_where_they_make_sense(audit):
    tasks = "id,Status\nt1,cancelled\nt2,Completed\nt3,queued\n"
    runs = "id,task_id,state\nr1,t1,queued\nr2,t2,completed\nr3,t3,cancelled\n"
    maps = ["id=task_id", "status=state,state=status", "completed=done", "queued=open", "cancelled=failed"]  # fmt: skip
    result = audit(tasks, runs, maps=maps)
    assert result.found == [*LEFT_OPEN, ("closed_early", "r3", "t3")]
    assert result.findings[0].task_state == "cancelled"


def test_a_rename_outranks_our_own_name(audit):
    runs = "id,task_id,Tobatsu's task,status\nr1,t2,t1,done\n"
    maps = ["runs:tobatsu's task=task_id", "runs:done=open"]
    assert audit(runs=runs, maps=maps).found == LEFT_OPEN


@pytest.mark.parametrize("value", ["Errored", "it's'); DROP TABLE tasks; --", "a=b,c", "失败", ""])
def test_an_unknown_value_is_refused_with_the_map_that_fixes_it(audit, refusal, value):
    tasks = f'task_id,state\nt1,"{value}"\nt2,done\nt3," {value.upper()}"\n'
    message = refusal(tasks)
    [flag] = re.findall(r"in 2 rows: add (.*)", message)
    assert value.upper() in message.upper()
    option, argument = shlex.split(flag.replace("STATE", "failed"))
    assert option == "--map" and audit(tasks, maps=[argument]).found == LEFT_OPEN


def test_a_profiles_status_names_apply_to_runs_only_and_yield_to_a_map(audit, refusal, tmp_path):
    (file := tmp_path / "config.toml").write_text(MB)
    runs, config = "id,task_id,status\nr1,t1,WAITING\n", profiles.load(file)
    assert audit(runs=runs, profiles=config).found == LEFT_OPEN
    assert audit(runs=runs, profiles=config, maps=["waiting=failed"]).found == []
    assert '"errored" in 1 row' in refusal("task_id,state\nt1,errored\n", profiles=config)
    assert '"WAITING" in 1 row' in refusal(runs=runs, profiles=config, profile="mai")
    assert 'no profile "bm"' in refusal(profiles=config, profile="bm")


def test_profiles_that_disagree_on_a_status_need_a_choice(audit, refusal, tmp_path):
    (file := tmp_path / "config.toml").write_text(MB + '[profiles.mai.statuses]\nwaiting = "done"')
    runs, config = "id,task_id,status\nr1,t1,waiting\n", profiles.load(file)
    assert "--profile" in refusal(runs=runs, profiles=config)
    assert audit(runs=runs, profiles=config, profile="mb").found == LEFT_OPEN
    assert audit(runs=runs, profiles=config, profile="mai").found == []


@pytest.mark.parametrize(
    ("maps", "words"),
    [
        (["errored"], "THEIRS=OURS"),
        (["failed=errored"], "After the = comes our name"),
        (["runs:x=cancelled"], "After the = comes our name"),
        (["failed=done"], "--map tasks:failed=done or --map runs:failed=done"),
        (["x=done", "X=failed"], "contradicts"),
        (["finshed=ended_at"], "no such column"),
    ],
)
def test_a_wrong_map_is_named(refusal, maps, words):
    assert words in refusal(maps=maps)
