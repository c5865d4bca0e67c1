"""Commands whose output cannot be written."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import RECEIVERS

STEP = ["--workspace", ".", "--deliverable", "out.md"]
CHECK = ["check-sender", "--only", "mb/63e5", "--settle", "0", "--", *RECEIVERS, "reference-sender"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["judge", *STEP, "--exit-code", "75"], 75),
        (["judge", *STEP], 2),
        (["run-step", *STEP, "--", "sh", "-c", "echo draft | tee out.md"], 0),
        (CHECK, 0),
        ([*CHECK, "--legacy"], 1),
    ],
)
def test_a_reader_that_left_does_not_change_the_exit_code(tmp_path, arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        done = subprocess.run(
            [*RECEIVERS, *arguments], cwd=tmp_path, stdout=pipe, stderr=pipe, timeout=60
        )
    assert done.returncode == code


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line_and_no_verdict(tmp_path):
    command = [*RECEIVERS, "judge", *STEP, "--exit-code", "0", "--json"]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 74
    assert done.stderr == "Error: Standard output cannot be written: No space left on device.\n"
