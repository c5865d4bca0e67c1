import random
import re
import tomllib

import msgspec

from receivers.conformance.sender import exhaustive
from receivers.conformance.sender.scenario import SHIPPED, load
from tests.conformance.sender.conftest import PLATFORM
from tests.helpers import PROFILES, RECEIVERS, cli

GENERATED = dict(exhaustive.scenarios())


def shape(scenario):
    return tuple((step.event, step.role, step.actor) for step in scenario.story)


def test_there_are_600_distinct_cases_and_the_shortest_come_first():
    cases = [
        (p, shape(s)) for s in GENERATED.values() for p in PROFILES if s.applies_to(PROFILES[p])
    ]
    lengths = [len(scenario.story) for scenario in GENERATED.values()]
    assert len(set(cases)) == len(cases) == 600 and lengths == sorted(lengths)


def test_the_table_agrees_with_every_written_scenario_within_its_bound():
    by_shape = {shape(scenario): scenario.expect for scenario in GENERATED.values()}
    compared = 0
    for name, written in load(SHIPPED, PROFILES).items():
        if not written.all_faults and shape(written) in by_shape:
            if written.expect.notice == "accepted":
                written.expect.due_by = written.expect.due_by or ["send-on-task-state"]
            assert written.expect == by_shape[shape(written)], name
            compared += 1
    assert compared >= 15


def test_each_story_reads_back_from_its_file():
    for scenario in GENERATED.values():
        assert (
            msgspec.convert(tomllib.loads(exhaustive.as_file(scenario)), type(scenario)) == scenario
        )


def test_the_reference_sender_passes_a_sample():
    only = [f"--only={name}" for name in random.Random(63).sample(sorted(GENERATED), 8)]
    options = ["--exhaustive", "--strict", "--profile=mai", "--quiet-period=0", *only]
    done = cli("check-sender", *options, "--", *RECEIVERS, "reference-sender")
    assert done.returncode == 0 and "8 passed" in done.stdout


def test_a_combination_that_nobody_wrote_is_printed_as_a_file_that_fails_again(tmp_path):
    platform = ["--profile=mb", "--", *PLATFORM, "quiet-on-user-failure"]
    done = cli("check-sender", "--exhaustive", "--only=gen-*user-fail+job-failed", *platform)
    assert done.returncode == 1
    assert "send-on-task-state was broken in 1 generated case" in done.stdout
    assert "never-suppress was broken in 6 generated cases" in done.stdout

    text = re.search(r"^title = .*?^runner_status = .*?\n", done.stdout, re.M | re.S)[0]
    (tmp_path / "found.toml").write_text(text)
    again = cli("check-sender", "--scenarios", tmp_path, *platform)
    assert again.returncode == 1 and "FAIL  mb/found  user-fail, then job-failed" in again.stdout
