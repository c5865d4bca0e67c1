"""`receivers spec --json`, read as a port in another language would read it."""

import base64
import json
import re
import shutil
import subprocess
from functools import cache

import pytest

from receivers import profiles
from receivers.contract import RunView
from receivers.contract.rules import REJECTIONS, WARNINGS
from tests.helpers import ROOT, invoke

KEPT = ROOT / "docs/spec.json"
CONFIG = """
[profiles.mai.callbacks]
delivery_update = { path = "/hooks/delivery?run={run}", match = { type = "update" } }
delivery_result = { path = "/hooks/delivery?run={run}", match = { type = "result", ok = true } }
platform_terminal = { path = "/hooks/end/", requires = ["tenant"], match = { callback_kind = "platform_terminal" } }

[profiles.mb]
reason_kinds = ["agent_failed"]
accepted_status = 204
callbacks.result = { body = { output = "任務" }, requires = ["output"] }

[profiles.zeta]
like = "mb"
callbacks.result = { path = "/zeta", match = { callback_kind = "outcome" } }
callbacks.platform_terminal = { path = "/zeta/", match = { callback_kind = "platform_terminal" } }
"""
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


@cache
def load(file):
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    (folder / "receivers.toml").write_text(CONFIG, encoding="utf-8")
    invoke(
        "spec", "--json", "--config", folder / "receivers.toml", "--output", folder / "spec.json"
    )
    return folder / "spec.json"


def expected(file, profile, description):
    [vector] = [
        each
        for each in load(file)["vectors"]
        if (each["profile"], each["description"]) == (profile, description)
    ]
    return vector["expect"]


def test_the_kept_file_is_up_to_date():
    is_current = invoke("spec", "--json").stdout == KEPT.read_text()
    assert is_current, "docs/spec.json is out of date. Run `make spec`."


@pytest.mark.parametrize("with_config", [False, True])
def test_the_vectors_cover_every_state_rule_rejection_and_warning(with_config, configured):
    spec = load(configured if with_config else KEPT)
    assert [each["code"] for each in spec["rejections"]] == list(REJECTIONS)
    for name, profile in spec["profiles"].items():
        vectors = [each for each in spec["vectors"] if each["profile"] == name]
        assert len({each["description"] for each in vectors}) == len(vectors)
        accepted = [each for each in vectors if each["expect"]["effect"] != "rejected"]
        assert {each["expect"]["rule"] for each in accepted} == {r["id"] for r in profile["rules"]}
        assert {(each["run"]["status"], each["callback"]) for each in accepted} == {
            (status, callback)
            for status in profile["statuses"]
            for callback in profile["callbacks"]
        }
        assert {each["expect"]["code"] for each in vectors} == {None, *REJECTIONS}
        assert {code for each in accepted for code in each["expect"]["warnings"]} == set(WARNINGS)


@pytest.mark.parametrize(
    ("within", "beyond", "code"),
    [
        ("a body of exactly the size limit", "a body of one byte more", "body_too_large"),
        ("exactly the most values", "one value more", "body_too_large"),
        ("the deepest nesting", "one level deeper", "malformed_json"),
    ],
)
def test_each_limit_has_a_vector_on_either_side(within, beyond, code):
    assert [expected(KEPT, "mb", each)["code"] for each in (within, beyond)] == [None, code]


def test_the_vectors_follow_the_config(configured):
    reason = 'a notice whose terminal_reason_kind is "agent_failed"'
    assert expected(KEPT, "mb", reason)["http_status"] == 422
    assert expected(configured, "mb", reason)["http_status"] == 204
    assert expected(configured, "zeta", reason)["http_status"] == 422
    assert expected(configured, "mb", "result without the required output")["http_status"] == 422
    other_type = "delivery_update with another value in the match field type"
    assert expected(configured, "mai", other_type)["code"] == "invalid_payload"


def test_the_file_alone_is_enough_to_repeat_each_decision():
    built_in = profiles.load()
    for vector in load(KEPT)["vectors"]:
        text, fill = vector["body"], vector["fill"]
        text = text.replace("<fill>", fill["text"] * fill["times"]) if fill else text
        body = base64.b64decode(text) if vector["body_encoding"] == "base64" else text.encode()
        run = vector["run"] and RunView(**vector["run"])
        outcome = built_in[vector["profile"]].decide(
            run, vector["callback"], vector["headers"], body
        )
        for name in ("effect", "status", "http_status", "rule", "mark"):
            assert getattr(outcome, name) == vector["expect"][name], vector["description"]


def node_test(folder, *arguments):
    """The result, with the names of the vectors that failed as `failures`."""
    command = ["node", folder / "receiver.test.mjs", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    done.failures = re.findall(r"^ *(?:not ok|✖) .*", done.stdout, re.MULTILINE)
    return done


def without_huge_bodies(file, folder):
    """They take most of the time, and one test of them is enough."""
    small = [vector for vector in load(file)["vectors"] if not vector["fill"]]
    (folder / "small.json").write_text(json.dumps(load(file) | {"vectors": small}))
    return folder / "small.json"


@needs_node
def test_the_node_example_passes_every_vector(configured, tmp_path):
    for file, *flags in [[KEPT], [without_huge_bodies(configured, tmp_path), "--configured"]]:
        done = node_test(ROOT / "examples", file, *flags)
        assert done.returncode == 0, done.failures or done.stderr
        assert f"pass {len(load(file)['vectors'])}\n" in done.stdout


@needs_node
def test_a_copy_of_the_first_part_fails_only_the_vectors_of_its_mistake(tmp_path):
    shutil.copy(ROOT / "examples/receiver.test.mjs", tmp_path)
    first_part = (ROOT / "examples/receiver.mjs").read_text().partition("// Part 2:")[0]
    (tmp_path / "receiver.mjs").write_text(first_part.replace("fatal: true", "fatal: false"))
    done = node_test(tmp_path, without_huge_bodies(KEPT, tmp_path))
    assert done.returncode == 1 and "fail 2\n" in done.stdout, done.failures
