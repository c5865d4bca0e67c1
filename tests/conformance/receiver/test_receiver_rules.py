"""Each planted mistake is caught under its own rule and harm, and no allowed difference fails."""

import sys

import pytest

from receivers import profiles
from receivers.conformance.receiver import network, playing, subject
from receivers.conformance.receiver.planning import Setup, plan
from receivers.conformance.suite import Choices, Suite
from receivers.contract import receiver_rules
from tests.conformance.receiver.planted import FIELDS, planted
from tests.helpers import PROFILES

OWN_BODY = '[profiles.mb.callbacks.result]\nbody = { kind = "report", output = "x" }\n'
OWN_STATUSES = (
    '[profiles.mb]\nstatuses = { queued = "open", completed = "done", errored = "failed" }\n'
)
OWN_KIND = '[profiles.mb]\nreason_kinds = ["agent_failed"]\n'
ONE_PATH = "".join(
    f'[profiles.mb.callbacks.{name}]\npath = "/hook"\nmatch = {{ type = "tobatsu.{name}" }}\n'
    for name in PROFILES["mb"].callbacks
)


def play(url, only, *, config=PROFILES, strict=False, **given):
    """Play the cases that match these PROFILE/GLOB patterns, with no process to start."""
    patterns = only.split()
    chosen = list({pattern.partition("/")[0] for pattern in patterns})
    suite = Suite("check-receiver", Choices(profile=chosen, only=patterns, strict=strict))
    with plan(config, Setup(url, chosen, **{"timeout": 60, "settle": 0} | given)) as made:
        suite.adopt(made)
        list(suite.run(lambda case: ""))
    return suite


def verdict(suite):
    """The exit code, and each broken rule as RULE, or as RULE:HARM if the breach did harm."""
    findings = [finding for each in suite.played for finding in each.result.findings]
    harmful = {f"{each.clause.id}:{each.harm}" for each in findings if each.harm}
    harmless = {each.clause.id for each in findings} - {each.split(":")[0] for each in harmful}
    return suite.outcome()[0], harmful | harmless


def said(suite):
    return "\n".join(f.happened for each in suite.played for f in each.result.findings)


def gaps(suite):
    return "\n".join(f"{gap.what}. {gap.how}" for gap in suite.not_checked())


@pytest.fixture
def configured(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_text(text)
        return profiles.load(tmp_path / "config.toml")

    return load


# The mistake, the case that catches it, and what it breaks.
FAILURES = [
    ("update-closes", "mai/update-then-platform", "mai-update:wrong"),
    ("few-updates", "mai/many-updates-then-platform", "mai-update:lost"),
    ("drops-updates", "mai/update-then-platform", "mai-update:lost"),
    ("swapped:delivery_result", "mai/result", "mai-result:wrong"),
    ("no-result-after-update", "mai/updates-then-result", "mai-result:lost"),
    ("swapped:failed", "mai/failed", "mai-failed:wrong"),
    ("swapped:result", "mb/result", "mb-result:wrong"),
    ("swapped:failed", "mb/failed", "mb-failed:wrong"),
    ("ignores-notice", "mb/platform mb/summary-* mb/platform-required-only", "mb-platform:lost"),
    ("update-suppresses", "mai/update-then-platform", "mai-platform:lost"),
    ("many-updates-suppress", "mai/many-updates-then-platform", "mai-platform:lost"),
    ("trusts-runner", "mai/platform", "mai-platform:lost"),
    ("ignores-user", "mb/platform-any-actor", "mb-platform:lost"),
    ("no-platform-actor", "mb/platform-any-actor", "mb-platform:lost"),
    ("known-actors-only", "mb/platform-any-actor", "mb-platform:lost"),
    ("no-cancelled", "mb/platform-cancelled", "mb-platform:lost"),
    ("refusal-counts-as-seen", "mai/red-line-token", "mai-platform:lost"),
    ("cancelled-status", "mai/platform-cancelled", "mai-platform"),
    ("turn-stays-open:platform_terminal", "mb/platform mb/run-id", "mb-platform"),
    ("closes-twice", "mb/platform", "closing-record:wrong"),
    ("last-wins", "mai/late-after-result", "mai-late:wrong"),
    ("late-409", "mb/late-after-failed", "mb-late late-business late-recorded"),
    ("late-business-409", "mai/late-after-failed", "mai-late late-business"),
    ("task-id-optional", "mb/required-fields", "task-id required-fields"),
    ("dedup:task", "mb/same-task", "same-task:lost"),
    ("late-stores:result", "mb/late-after-result", "mb-late:wrong"),
    ("late-stores:failed", "mb/late-after-failed", "mb-late:wrong"),
    ("late-stores:delivery_update", "mai/late-after-result", "mai-late:wrong"),
    ("late-stores:platform_terminal", "mb/late-after-platform", "mb-late:wrong"),
    ("late-fills-in", "mb/platform-no-diagnostics", "mb-late:wrong"),
    ("late-closed-by", "mb/late-after-failed", "mb-late:wrong"),
    ("late-closed-at", "mb/late-after-platform", "mb-late:wrong"),
    ("late-reopens-turn", "mb/late-after-result", "mb-late:wrong"),
    ("late-update-reopens", "mai/late-after-platform", "mai-late:wrong"),
    ("late-unrecorded", "mai/late-after-result", "mai-late"),
    ("late-unrecorded:delivery_update", "mai/late-after-failed", "mai-late"),
    ("repeat-works-again", "mb/late-after-platform", "mb-late:wrong"),
    ("result-beats-cancelled", "mb/late-after-cancelled", "mb-late:wrong"),
    ("failed-job-wins", "mb/late-after-result", "mb-late:wrong"),
    ("no-lock", "mb/race-repeats", "one-winner:wrong"),
    ("no-lock:result", "mb/race-result-and-platform", "one-winner:wrong"),
    ("no-lock:delivery_update", "mai/race-update-and-platform", "one-winner:wrong"),
    ("finds-by-run-id+token:any+task:any", "mai/run-id", "run-id:lost run-id:wrong"),
    ("closes-the-last-run-too", "mb/other-runs mb/run-id", "other-runs:wrong"),
    ("closes-every-run", "mai/other-runs", "other-runs:wrong"),
    *[(f"token:{how}", "mai/red-line-token", "token:stranger") for how in ("any", "optional", "prefix", "suffix", "contains", "first-8", "last-8", "any-case", "any-run", "service")],
    ("own-tokens+token:any", "mai/red-line-token", "token:stranger"),
    ("one-url+finds-by-task-id+token:any-run", "mai/red-line-token", "token:stranger"),
    ("no-business-token", "mb/business-token", "business-token:stranger"),
    ("no-update-token", "mai/business-token", "business-token:stranger"),
    ("no-update-token+says-open", "mai/business-token", "business-token:stranger"),
    ("shows-tokens", "mai/platform", "no-token-in-reply:leak"),
    ("403", "mb/red-line-token", "token"),
    ("crashes-without-token", "mb/red-line-token", "token"),
    *[(f"task:{how}", "mb/red-line-task-id", "task-id") for how in ("prefix", "suffix", "contains", "first-8", "last-8", "any-run", "parent", "not-if-cancelled", "422")],
    ("one-url+task:any", "mb/red-line-task-id", "task-id"),
    *[(f"state:{how}", "mb/red-line-state", "state") for how in ("any", "done", "succeeded", "canceled", "400")],
    ("kind:agent_failed", "mb/red-line-reason-kind", "reason-kind"),
    ("kind:any", "mb/red-line-reason-kind", "reason-kind invented-kinds"),
    ("applies-then-refuses", "mai/red-line-task-id", "refusal-changes-nothing:wrong"),
    ("refusal-stores", "mb/red-line-state", "refusal-changes-nothing:wrong"),
    ("needs-diagnostics", "mai/platform-no-diagnostics", "optional-fields:lost"),
    ("no-null", "mb/platform-null-diagnostics", "optional-fields:lost"),
    ("no-nul", "mb/summary-nul", "any-text:lost"),
    ("60-kb", "mb/summary-64-kib", "any-text:lost"),
    ("100-kb", "mb/summary-64-kib", "any-text:lost"),
    ("drops-over-1-kb", "mb/summary-long", "any-text:lost"),
    ("stops-if-client-leaves", "mb/retry-after-hang-up", "mb-platform:lost"),
    ("no-chunks", "mb/body-chunked", "any-framing:lost"),
    ("no-charset", "mb/body-charset", "any-framing:lost"),
    ("decodes-pieces", "mb/body-split", "text-kept:wrong"),
    ("latin-1", "mb/summary-chinese", "text-kept:wrong"),
    ("escapes-html", "mb/summary-any-text", "text-kept:wrong"),
    ("garbles-the-end", "mb/summary-64-kib", "text-kept:wrong"),
]  # fmt: skip
WARNINGS = [
    ("403", "mai/red-line-token", "token"),
    ("says-200-to-all", "mai/red-line-token", "token"),
    ("kind:agent_failed", "mai/red-line-reason-kind", "reason-kind"),
    ("state:any", "mai/red-line-state", "state"),
    ("task:not-after-update", "mai/red-lines-after-update", "task-id"),
    ("one-url+task:any", "mai/red-line-token mai/red-line-task-id", "token task-id"),
    ("late-business-409", "mb/late-after-* mb/race-all", "late-business late-recorded"),
    ("records-then-409", "mai/late-after-* mai/race-all", "late-business"),
    ("any-route", "mb/notice-on-business-route", "notice_on_business_route"),
    ("late-unrecorded", "mb/late-after-result mb/race-all", "late-recorded"),
    ("kind:deny-list", "mb/red-line-reason-kind", "invented-kinds"),
    ("kind:prefix", "mb/red-line-reason-kind", "invented-kinds"),
    ("closed-first", "mb/red-line-*", "closed-runs-too"),
    ("task:any-case", "mb/red-line-task-id", "letter-case"),
    ("hex-token", "mb/red-line-token", "letter-case"),
    ("uuid-column", "mb/red-line-task-id", "letter-case"),
    ("uuid-crash", "mb/red-line-task-id", "letter-case first-attempt"),
    ("state-defaults", "mb/required-fields", "required-fields"),
    ("task-id-optional", "mai/required-fields", "required-fields"),
    ("crashes-on-missing", "mb/required-fields", "required-fields"),
    ("crashes-on-bad-json", "mb/not-an-object", "json-object"),
    ("needs-run-id", "mb/platform-required-only", "optional-fields"),
    ("no-unknown-fields", "mb/platform-unknown-fields", "unknown-fields"),
    ("128-kib", "mb/summary-*", "any-text"),
    ("drops-diagnostics", "mb/platform", "diagnostics-kept"),
    ("wrong-closed-by", "mb/result", "closing-record"),
    ("turn-stays-open:result", "mb/result", "business-turn"),
    ("busy-at-first", "mb/platform", "first-attempt"),
]


@pytest.mark.parametrize(("quirk", "only", "broken"), FAILURES)
def test_harm_or_a_breach_of_an_agreed_rule_fails(quirk, only, broken, monkeypatch):
    if quirk in ("decodes-pieces", "stops-if-client-leaves"):  # The first part must come alone.
        monkeypatch.setattr(network, "BETWEEN_PIECES", 0.4)
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only)) == (1, set(broken.split()))


@pytest.mark.parametrize(("quirk", "only", "broken"), WARNINGS)
def test_a_harmless_breach_of_an_assumed_rule_is_a_warning(quirk, only, broken):
    with planted(quirk) as receiver:
        suite = play(receiver.url, only)
    assert verdict(suite) == (0, set(broken.split()))
    assert any(each.result.verdict(strict=True) == "failed" for each in suite.played)


def test_every_rule_has_a_mistake_that_breaks_it():
    shown = {rule.split(":")[0] for *_, broken in FAILURES + WARNINGS for rule in broken.split()}
    every = {
        *receiver_rules.ASSUMED,
        *(rule for each in PROFILES.values() for rule in each.clauses()),
    }
    tested_below = {"read-after-reply", "business-body", "configured-kinds", "kept-after-crash"}
    tested_below |= {"accepted-200", "no-token-in-log"}
    assert every - shown == tested_below


def test_only_the_profiles_own_rules_are_agreed():
    for profile in PROFILES.values():
        agreed = {
            id for id, each in receiver_rules.clauses(profile).items() if each.mark == "agreed"
        }
        assert agreed <= profile.clauses().keys()


def test_a_correct_receiver_keeps_every_rule_and_leaves_no_gap():
    with planted() as receiver:
        suite = play(receiver.url, "mai/* mb/*", strict=True, restart=[crash(receiver)])
    assert verdict(suite) == (0, set())
    assert [rule for rule, count in suite.by_rule().items() if not count.checked] == [
        "no-token-in-log"
    ]
    assert [gap.how.split()[1] for gap in suite.not_checked()] == ["--exhaustive.", "--log"]


@pytest.mark.parametrize(
    ("quirk", "only"),
    [
        ("own-task-ids", "mb/red-line-task-id"),
        ("own-tokens", "mb/*token mb/late-after-result"),
        ("counts-refusals", "mai/*token"),
        ("one-url", "mb/*token mb/red-line-task-id mb/run-id mb/other-runs"),
        ("one-url+finds-by-task-id", "mb/*token mb/red-line-task-id mb/required-fields"),
        ("204", "mb/late-after-result"),
        ("unique-task", "mb/same-task"),
        ("slow", "mb/race-repeats"),
        ("omits-nulls", "mb/late-after-result mb/late-after-platform"),
        ("other-shapes", "mb/late-after-result"),
        ("repeat-unrecorded", "mai/late-after-platform mai/late-after-result mai/race-repeats"),
        ("shortens", "mb/summary-*"),
        ("says-open", "mai/update*"),
    ],
)
def test_an_allowed_difference_is_not_even_a_warning(quirk, only):
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only)) == (0, set())


def crash(receiver, what="crash"):
    """A --restart command."""
    connect = (
        f"import socket; s = socket.create_connection(('127.0.0.1', {receiver.url.split(':')[2]}))"
    )
    return f"""{sys.executable} -S -c "{connect}; s.send(b'GET /{what} HTTP/1.0\\r\\n\\r\\n'); s.recv(1)" """


@pytest.mark.parametrize(
    ("quirk", "broken"),
    [
        ("only-in-memory", "kept-after-crash:lost"),
        ("never-flushes", "kept-after-crash:lost late-recorded"),
        ("diagnostics-in-memory", "kept-after-crash:lost diagnostics-kept"),
        ("closed-set-in-memory", "mb-late:wrong"),
    ],
)
def test_a_restart_shows_what_was_only_in_memory(quirk, broken):
    with planted(quirk) as receiver:
        without = play(receiver.url, "mb/platform mb/restart")
        suite = play(receiver.url, "mb/restart mb/run-id", restart=[crash(receiver)])
    assert verdict(without) == (0, set()) and "Add --restart" in gaps(without)
    assert verdict(suite) == (1, set(broken.split()))


def test_a_receiver_that_shows_only_the_status_passes_with_the_rest_not_checked():
    with planted("late-stores:result", offers=()) as receiver:
        suite = play(receiver.url, "mb/late-after-* mb/race-all", strict=True)
    assert verdict(suite) == (0, set())
    assert all(f"return `{field}`" in gaps(suite) for field in FIELDS if field != "closed_at")
    assert suite.by_rule()["diagnostics-kept"].checked == 0 and "mai-late" not in suite.by_rule()


@pytest.mark.parametrize(
    ("quirk", "offers", "only"),
    [
        ("no-lock", (), "mb/race-result-and-platform"),
        ("no-lock:failed", (), "mb/race-result-and-failed"),
        ("no-lock-keeps-status", ("result", "diagnostics"), "mb/race-result-and-platform"),
    ],
)
def test_a_missing_lock_is_caught_without_a_count_of_closings(quirk, offers, only):
    with planted(quirk, offers) as receiver:
        assert verdict(play(receiver.url, only)) == (1, {"one-winner:wrong"})


@pytest.mark.parametrize("read_seconds", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("looks_at", [0.7, 0.8, 0.9, 0.99])
def test_in_some_round_a_slow_read_looks_between_two_replies(read_seconds, looks_at):
    reply_seconds = 0.05
    rounds = [playing.race_delays(2, number, reply_seconds, read_seconds) for number in range(20)]
    assert any(first < looks_at * read_seconds - reply_seconds < last for first, last in rounds)


def test_a_commit_after_the_reply_is_a_warning():
    only = "mb/failed mb/late-after-result mb/platform mb/race-repeats"
    with planted("commits-later") as receiver:
        assert verdict(play(receiver.url, only, settle=0.1)) == (0, {"read-after-reply"})


def test_a_wrong_change_that_is_committed_after_the_reply_is_still_caught():
    with planted("commits-later+late-stores:result", offers=("result",)) as receiver:
        suite = play(receiver.url, "mb/late-after-result", settle=0.1)
    assert verdict(suite) == (1, {"read-after-reply", "mb-late:wrong"})


def test_a_strangers_change_that_is_committed_after_the_reply_is_still_caught():
    with planted("commits-later+token:optional") as receiver:
        suite = play(receiver.url, "mai/red-line-token", settle=0.1)
    assert verdict(suite) == (1, {"read-after-reply", "token:stranger"})


@pytest.mark.parametrize("quirk", ["no-failed-url", "failed-at-the-results-url"])
def test_a_case_that_cannot_apply_is_not_a_skip(quirk):
    with planted(quirk) as receiver:
        suite = play(receiver.url, "mai/*failed mai/late-after-result mai/race-all", strict=True)
        assert verdict(play(receiver.url, "mai/failed"))[0] == 2
    assert verdict(suite) == (0, set())
    assert [each.case.scenario for each in suite.played] == ["late-after-result", "race-all"]
    assert "Mai's failed callback. It has no URL of its own" in gaps(suite)


def test_a_missing_url_that_is_agreed_or_an_unknown_status_is_a_harness_error():
    for quirk, words in (
        ("no-failed-url", "no URL for failed"),
        ("other-status-names", "`statuses`"),
    ):
        with planted(quirk) as receiver:
            suite = play(receiver.url, "mb/failed")
        assert verdict(suite)[0] == 2 and words in suite.played[0].result.error


def test_a_refused_guess_at_a_business_body_is_no_pass(configured):
    with planted("own-body") as receiver:
        guessed = play(receiver.url, "mb/result mb/late-after-platform mb/platform")
        assert verdict(guessed) == (1, {"business-body"})
        assert [each.verdict for each in guessed.played] == ["skipped", "passed", "skipped"]
        assert "[profiles.mb.callbacks.result]" in gaps(guessed)
        assert "--config" in guessed.refused_skips()
        only = "mb/late-after-result mb/race-all"
        assert verdict(play(receiver.url, only, config=configured(OWN_BODY))) == (0, set())
        wrong = play(receiver.url, "mb/result", config=configured(OWN_BODY.replace("report", "r")))
    assert verdict(wrong) == (1, {"mb-result:lost"}) and "refused a business callback" in said(
        wrong
    )


def test_each_reason_kind_from_the_config_is_sent(configured):
    with planted() as receiver:
        suite = play(receiver.url, "mb/configured-*", config=configured(OWN_KIND))
    assert verdict(suite) == (1, {"configured-kinds:lost"})


def test_a_configured_body_still_shows_an_overwritten_result(configured):
    with planted("own-body+late-stores:result") as receiver:
        suite = play(receiver.url, "mb/late-after-result", config=configured(OWN_BODY))
    assert verdict(suite) == (1, {"mb-late:wrong"})


@pytest.mark.parametrize(
    ("quirk", "config", "only"),
    [
        ("other-status-names", OWN_STATUSES, "mb/late-after-result mb/platform"),
        ("204", "[profiles.mb]\naccepted_status = 204\n", "mb/late-after-result"),
        ("kind:agent_failed", OWN_KIND, "mb/*reason-kind*"),
        ("one-path+one-url", ONE_PATH, "mb/platform-required-only mb/late-after-result mb/business-token mb/required-fields"),
        ("", '[profiles.zeta]\nlike = "mai"\n', "zeta/update-then-platform"),
    ],
)  # fmt: skip
def test_a_difference_that_the_config_names_is_no_breach(configured, quirk, config, only):
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only, config=configured(config))) == (0, set())


def test_the_status_code_that_the_config_names_is_expected(configured):
    with planted() as receiver:
        config = configured("[profiles.mb]\naccepted_status = 202\n")
        assert verdict(play(receiver.url, "mb/platform", config=config)) == (0, {"accepted-200"})


def test_the_usual_cause_is_named_when_only_a_chunked_body_fails():
    for quirk, is_named in ("no-chunks", True), ("ignores-notice", False):
        with planted(quirk) as receiver:
            assert ("Django" in said(play(receiver.url, "mb/body-chunked"))) == is_named


def test_a_receiver_that_a_callback_brings_down_fails():
    with planted("dies-on-nul") as receiver:
        suite = play(receiver.url, "mb/platform mb/summary-nul")
    assert suite.outcome()[0] == 1 and "stopped answering" in suite.gave_up


def test_a_busy_receiver_is_given_more_attempts(monkeypatch):
    monkeypatch.setattr(subject, "RETRY_SECONDS", 60)
    with planted("busy-six-times") as receiver:
        assert verdict(play(receiver.url, "mb/platform")) == (0, {"first-attempt"})


def test_one_mistake_does_not_hide_the_next():
    with planted("kind:any") as receiver:
        suite = play(receiver.url, "mb/red-line-reason-kind")
    assert "agent_failed" in said(suite) and "no_such_kind" in said(suite)


def test_exhaustive_finds_what_no_written_case_does(tmp_path):
    with planted("third-wins") as receiver:
        assert verdict(play(receiver.url, "mb/late-after-*")) == (0, set())
        suite = play(receiver.url, "mb/sequence-failed-*", exhaustive=True)
        assert verdict(suite) == (1, {"mb-late:wrong"}) and len(suite.played) == 4 + 16
        first = next(each.case for each in suite.played if each.verdict == "failed")
        (tmp_path / "saved.toml").write_text(first.as_file())
        assert verdict(play(receiver.url, "mb/saved", folder=tmp_path)) == (1, {"mb-late:wrong"})
