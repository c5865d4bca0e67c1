"""What both checks share: excusing failures, the summary, and the report files."""

import json
import signal
import subprocess

import junitparser
import pytest

from receivers.cli import check_output
from receivers.conformance import progress, wording
from receivers.conformance.plan import Case, Plan, StopEarly
from receivers.conformance.reports import ReportFiles
from receivers.conformance.results import Finding, HarnessError, NotChecked, Result
from receivers.conformance.suite import Choices, Suite
from receivers.contract.sender_rules import SENDER_RULES
from receivers.support.files import FileMistake
from tests.conformance.receiver.planted import planted
from tests.helpers import RECEIVERS, cli, eventually


def case(name, *broken, happened="It went wrong.", harm=None, skipped=None, timeline=(), **fields):
    findings = [Finding("check", SENDER_RULES[rule], happened, harm) for rule in broken]
    result = Result(findings, checked={"send-on-task-state", "diagnostics"}, skipped=skipped)
    result.timeline += timeline
    return Case("mb", name, "A title", lambda: result, **fields)


@pytest.fixture
def play(tmp_path):
    def play(*cases, known=None, files=None, **choices):
        if known is not None:
            choices["known_failing"] = tmp_path / "known.txt"
            choices["known_failing"].write_text(known)
        suite = Suite("check", Choices(**choices))
        with (files or ReportFiles()).kept_true(suite):
            suite.adopt(Plan(cases, SENDER_RULES))
            list(suite.run(lambda case: "again"))
        return suite

    return play


@pytest.mark.parametrize(
    ("known", "broken", "outcome"),
    [
        ("mb/63e5: diagnostics", ["diagnostics"], (0, "Passed")),
        ("63e5:diagnostics , token  # later", ["diagnostics", "token"], (0, "Passed")),
        ("63e5: diagnostics\n63*: token", ["diagnostics", "token"], (0, "Passed")),
        ("mb/63e5", ["send-on-task-state"], (0, "Passed")),
        ("mb/63e5: diagnostics", ["send-on-task-state"], (1, "Broken contract")),
        ("mb/63e5: diagnostics", ["diagnostics", "token"], (1, "Broken contract")),
        ("mb/63e5: retry-manners", ["retry-manners"], (0, "Passed")),
        ("mb/63e5: diagnostics", [], (1, "The known-failing file is out of date")),
        ("mb/63e5: diagnostics, token", ["token"], (1, "The known-failing file is out of date")),
        ("mb/63e5", [], (1, "The known-failing file is out of date")),
        ("mb/63e5", ["retry-manners"], (1, "The known-failing file is out of date")),
        ("mai/63e5: token", [], (1, "The known-failing file is out of date")),
    ],
)
def test_an_entry_excuses_only_its_rules_and_must_stay_true(play, known, broken, outcome):
    assert play(case("63e5", *broken), known=known).outcome() == outcome


def test_an_entry_is_not_called_stale_when_its_case_fails_earlier(play):
    suite = play(case("63e5", "send-on-task-state"), known="63e5: diagnostics")
    assert suite.stale_entries() == []


def test_an_entry_for_a_case_that_did_not_run_is_not_stale(play):
    gap = NotChecked("Restarts", "Pass --plays restart.")
    cases = case("a"), case("b", left_out=gap), case("c", skipped="77")
    suite = play(*cases, known="b: retry\nc: retry", fail_on_skip=False)
    assert suite.outcome()[0] == 0
    assert "Restarts (1 case). Pass --plays restart." in wording.not_checked(suite)
    assert "Pass --plays restart." in play(*cases, only=["b"]).error()


def test_a_misspelt_rule_is_named(play):
    with pytest.raises(
        FileMistake, match=r'line 2: "diagnostic" is not a rule\. Use .*"diagnostics"'
    ):
        play(case("63e5"), known="\n63e5: diagnostic")
    with pytest.raises(HarnessError, match='--allow "diagnostic" is not a rule'):
        play(case("63e5"), allow=["diagnostic"])


@pytest.mark.parametrize("name", ["63e5", "a: b", "no #1", "[x]*", "任务 "])
def test_recorded_failures_excuse_exactly_what_failed(play, tmp_path, name):
    files = ReportFiles(record_failing=tmp_path / "new/today.txt")
    today = case(name, "diagnostics", "retry-manners"), case("fine")
    assert play(*today, files=files).outcome()[0] == 1
    known = files.record_failing.read_text()
    assert play(*today, known=known).outcome()[0] == 0
    assert play(case(name, "diagnostics", "token"), known=known).outcome()[0] == 1


def test_a_run_with_no_verdict_records_nothing(play, tmp_path):
    play(case("a", skipped="77"), files=ReportFiles(record_failing=tmp_path / "today.txt"))
    assert not (tmp_path / "today.txt").exists()


def test_an_allowed_rule_only_warns_and_hides_no_other(play):
    suite = play(case("a", "diagnostics"), case("b", "diagnostics", "token"), allow=["diagnostics"])
    assert [each.verdict for each in suite.played] == ["warned", "failed"]
    assert "Allowed: diagnostics (agreed)" in wording.explanation(suite, suite.played[0])


def test_a_skip_fails_the_run_unless_that_is_turned_off(play, tmp_path):
    cases, files = (case("a"), case("b", skipped="77")), ReportFiles(junit=tmp_path / "r.xml")
    assert play(*cases, fail_on_skip=False).outcome()[0] == 0
    assert play(*cases, files=files).outcome() == (1, "Some cases were skipped")
    assert junitparser.JUnitXml.fromfile(str(files.junit)).failures == 1


def test_the_tally_tells_kept_from_broken_and_from_not_checked(play):
    cases = case("a", "diagnostics"), case("b", "diagnostics"), case("c", "retry-manners")
    lines = {
        " ".join(line.split()) for line in wording.by_rule(play(*cases, known="a")).splitlines()
    }
    assert lines >= {
        "send-on-task-state kept in 3 cases",
        "diagnostics failed in 1, known to fail in 1 of 3 cases",
        "retry-manners warned in 1 of 1 case",
        "token not checked",
    }


@pytest.mark.parametrize(
    ("rule", "harm", "strict", "verdict"),
    [
        ("retry-manners", None, False, "warned"),
        ("retry-manners", None, True, "failed"),
        ("retry-manners", "lost", False, "failed"),
        ("diagnostics", None, False, "failed"),
    ],
)
def test_a_finding_fails_if_it_is_agreed_or_does_harm(play, rule, harm, strict, verdict):
    assert play(case("a", rule, harm=harm), strict=strict).played[0].verdict == verdict


def test_a_harm_can_be_excused_but_an_excuse_does_not_hide_a_skip(play):
    leak = case("a", "no-secrets", harm="leak")
    assert play(leak, allow=["no-secrets"]).outcome()[0] == 0
    assert play(leak, known="a: no-secrets").outcome()[0] == 0
    partly = case("a", "no-secrets", harm="leak", skipped="77")
    assert play(partly).played[0].verdict == "failed"
    assert play(partly, allow=["no-secrets"]).played[0].verdict == "skipped"


def test_every_report_leads_with_the_harm(play, tmp_path):
    files = ReportFiles(tmp_path / "r.json", tmp_path / "r.xml")
    gap = NotChecked("Restarts", "Pass --restart.")
    suite = play(case("a", "no-secrets", harm="leak"), case("b", left_out=gap), files=files)
    assert wording.explanation(suite, suite.played[0]).startswith(
        "A token leaks. Broken: no-secrets (assumed)."
    )
    assert "A token leaks (leak, in 1 case)." in wording.harms(suite)
    [finding] = json.loads(files.json.read_text())["cases"][0]["findings"]
    assert (finding["harm"], finding["mark"], finding["fails"]) == ("leak", "assumed", True)
    # GitLab shows only an element's text.
    [tests] = junitparser.JUnitXml.fromfile(str(files.junit))
    texts = {each.name: each.result[0].text for each in tests}
    assert texts["mb/a"].startswith("A token leaks: no-secrets") and "went wrong" in texts["mb/a"]
    assert "Restarts. Pass --restart." in texts["not-checked"]


def test_one_cause_is_explained_once_by_its_shortest_case(play):
    suite = play(
        case("warning", "retry-manners"),
        case("long", "token", timeline=["1", "2"]),
        case("short", "token", timeline=["1"]),
        case("two-causes", "token", "state", timeline=["1", "2", "3"]),
    )
    texts = {played.case.scenario: text for played, text in wording.causes(suite)}
    assert list(texts) == ["short", "two-causes", "warning"]
    assert texts["short"].endswith("The same happened in 2 more cases: mb/long, mb/two-causes.")


def test_a_shared_warning_is_told_once_and_is_no_reason_for_a_failure(capsys):
    cases = [case(f"w{n}", "retry-manners") for n in range(5)]
    cases += [case("a", "token", "retry-manners"), case("b", "token"), case("c", "state")]
    suite = Suite("check")
    suite.adopt(Plan(cases, SENDER_RULES))
    check_output.print_cases(suite, suite.run(lambda case: ""))
    badges = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert badges == ["WARN", *["PASS"] * 4, *["FAIL"] * 3]
    texts = {played.case.scenario: text for played, text in wording.causes(suite)}
    assert texts["a"].endswith("The same happened in 1 more case: mb/b.")
    assert [name for name, text in texts.items() if "retry-manners" in text] == ["w0"]
    assert "The same happened in 4 more cases" in texts["w0"]


def test_a_quiet_check_says_what_it_is_waiting_for(monkeypatch, capsys):
    def wait_until_told():
        with progress.waiting_for("a notice"):
            eventually(
                lambda: "Played 1 of 2 cases. Waiting for a notice." in capsys.readouterr().err
            )
        return Result()

    monkeypatch.setattr(check_output, "QUIET_SECONDS", 0.01)
    suite = Suite("check")
    suite.adopt(Plan([case("a"), Case("mb", "b", "Slow", wait_until_told)], SENDER_RULES))
    check_output.print_cases(suite, suite.run(lambda case: ""))
    assert suite.outcome()[0] == 0 and not progress.waits()


def test_generated_failures_are_grouped_under_the_shortest(play):
    cases = [case(f"g{n}", "token", as_file=lambda n=n: f'title = "{n}"') for n in range(3)]
    [text] = wording.generated_breaches(play(*cases))
    assert "token was broken in 3 generated cases" in text and text.endswith('\ntitle = "0"\n')


@pytest.fixture
def earlier_pass(play, tmp_path):
    files = ReportFiles(tmp_path / "r.json", tmp_path / "r.xml")
    play(case("a"), files=files)
    assert json.loads(files.json.read_text())["exit_code"] == 0
    return files


def error_in(files):
    report = json.loads(files.json.read_text())
    assert report["exit_code"] == 2 and junitparser.JUnitXml.fromfile(str(files.junit)).errors == 1
    return report["error"]


def check(url="http://127.0.0.1:1"):
    return "check-receiver", "--url", url, "--profile", "mb", "--settle", "0"


@pytest.mark.parametrize(
    ("arguments", "command", "words"),
    [
        (["--only", "platform", "--only", "typo"], "true", "matches no scenario"),
        (["--only", "platform"], "no-such-driver", "Cannot start"),
        (["--known-failing", "missing.txt"], "true", "missing.txt"),
        (["--config", "missing.toml"], "true", "missing.toml"),
        (["--profile", "may"], "true", '"may"'),
        (["--no-such-flag", "1"], "true", "--no-such-flag"),
    ],
)
def test_after_exit_2_the_reports_say_why(earlier_pass, arguments, command, words):
    reports = ("--json", earlier_pass.json, "--junit", earlier_pass.junit)
    assert cli(*check(), *arguments, *reports, "--", command).returncode == 2
    assert words in error_in(earlier_pass)


def test_a_mistyped_flag_never_touches_the_commands_own_files(tmp_path):
    assert cli("check-sender", "--typo", "adapter", "--json", tmp_path / "theirs").returncode == 2
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "did not finish")]
)
def test_a_check_that_is_stopped_leaves_no_pass(earlier_pass, tmp_path, number, words):
    reports = ("--json", earlier_pass.json, "--junit", earlier_pass.junit)
    driver = ["sh", "-c", "touch started; while [ -e started ]; do sleep 0.1; done"]
    with subprocess.Popen([*RECEIVERS, *check(), *reports, "--", *driver], cwd=tmp_path) as process:
        eventually((tmp_path / "started").exists, 60)
        process.send_signal(number)
    (tmp_path / "started").unlink()
    assert words in error_in(earlier_pass)


def test_listing_plays_nothing(tmp_path):
    done = cli(*check(), "--list", "--", "touch", tmp_path / "started")
    assert done.returncode == 0 and "mb/platform  platform_terminal closes" in done.stdout
    assert "mai/" not in done.stdout and not (tmp_path / "started").exists()


def test_a_team_can_adopt_the_check_before_its_fix(tmp_path):
    known = tmp_path / "known.txt"
    with planted("ignores-notice") as receiver:
        chosen = (*check(receiver.url), "--only", "platform")
        assert cli(*chosen, "--record-failing", known).returncode == 1
        assert cli(*chosen, "--known-failing", known).returncode == 0
        receiver.quirks = []
        fixed = cli(*chosen, "--known-failing", known)
    assert fixed.returncode == 1 and "now passes mb-platform on mb/platform" in fixed.stdout
    assert "Broken contract" not in fixed.stdout


def test_a_plan_can_fail_its_subject_early(play, tmp_path):
    def give_up():
        raise StopEarly("No notice came.")

    files = ReportFiles(tmp_path / "r.json", tmp_path / "r.xml", tmp_path / "known.txt")
    suite = play(Case("mb", "a", "A title", give_up), case("b"), files=files)
    assert (suite.outcome()[0], suite.played) == (1, [])
    assert json.loads(files.json.read_text())["stopped_early"] == "No notice came."
    assert "No notice came." in files.junit.read_text()
    assert not files.record_failing.exists()
