import random
import re
import tomllib

import msgspec

from receivers.conformance.sender import generated
from tests.conformance.sender.conftest import PLATFORM, check
from tests.helpers import PROFILES, RECEIVERS

GENERATED = dict(generated.scenarios())


def shape(scenario):
    return tuple((step.event, step.role, step.actor) for step in scenario.story)


def test_there_are_600_distinct_cases_and_the_shortest_come_first():
    cases = [
        (p, shape(s)) for s in GENERATED.values() for p in PROFILES if s.applies_to(PROFILES[p])
    ]
    lengths = [len(scenario.story) for scenario in GENERATED.values()]
    assert len(set(cases)) == len(cases) == 600 and lengths == sorted(lengths)


def test_each_story_reads_back_from_its_file():
    for scenario in GENERATED.values():
        assert (
            msgspec.convert(tomllib.loads(generated.as_file(scenario)), type(scenario)) == scenario
        )


def test_the_reference_sender_passes_a_sample():
    only = [f"--only={name}" for name in random.Random(63).sample(sorted(GENERATED), 4)]
    options = ["--exhaustive", "--strict", "--profile=mai", *only]
    done = check(*options, command=[*RECEIVERS, "reference-sender"])
    assert done.returncode == 0 and "4 passed" in done.stdout


def test_a_combination_that_nobody_wrote_is_printed_as_a_file_that_fails_again(tmp_path):
    platform = [*PLATFORM, "quiet-on-user-failure"]
    done = check("--exhaustive", "--only=mb/gen-*user-fail+job-failed", command=platform)
    assert done.returncode == 1
    assert "send-on-task-state was broken in 1 generated case" in done.stdout
    assert "never-suppress was broken in 6 generated cases" in done.stdout

    text = re.search(r"^title = .*?^\]\n", done.stdout, re.M | re.S)[0]
    (tmp_path / "found.toml").write_text(text)
    again = check("--scenarios", tmp_path, command=platform)
    assert again.returncode == 1 and "FAIL  mb/found  user-fail, then job-failed" in again.stdout
