"""Each mistake is caught under its own rule, and no allowed difference fails."""

import pytest

from receivers import profiles
from receivers.conformance.receiver import racing, rules
from receivers.conformance.receiver.planning import plan
from receivers.conformance.suite import Choices, Suite
from tests.conformance.receiver.planted import FIELDS, planted
from tests.helpers import PROFILES

OWN_BODY = '[profiles.mb.callbacks.result]\nbody = { kind = "report", output = "x" }\n'
OWN_STATUSES = (
    '[profiles.mb]\nstatuses = { queued = "open", completed = "done", errored = "failed" }\n'
)


def play(url, only, *, config=PROFILES, strict=False, **given):
    """Play the cases that match these PROFILE/GLOB patterns, with no process to start."""
    patterns = only.split()
    chosen = list({pattern.partition("/")[0] for pattern in patterns})
    suite = Suite("check-receiver", Choices(profile=chosen, only=patterns, strict=strict))
    options = dict(folder=None, exhaustive=False, driver=(), admin_token=None, timeout=60, settle=0)
    with plan(config, chosen=chosen, url=url, **options | given) as made:
        suite.adopt(made)
        list(suite.run(lambda case: ""))
    return suite


def verdict(suite):
    """The exit code, and the ids of the broken rules."""
    return suite.outcome()[0], {rule for each in suite.played for rule in each.result.broken()}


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


# The mistake, the case that catches it, and the rule that it breaks.
AGREED = [
    ("update-closes", "mai/update-then-platform", "mai-update"),
    ("few-updates", "mai/many-updates-then-platform", "mai-update"),
    ("swapped:delivery_result", "mai/result", "mai-result"),
    ("no-result-after-update", "mai/updates-then-result", "mai-result"),
    ("swapped:failed", "mai/failed", "mai-failed"),
    ("swapped:result", "mb/result", "mb-result"),
    ("swapped:failed", "mb/failed", "mb-failed"),
    ("ignores-notice", "mb/platform", "mb-platform"),
    ("update-suppresses", "mai/update-then-platform", "mai-platform"),
    ("many-updates-suppress", "mai/many-updates-then-platform", "mai-platform"),
    ("trusts-runner", "mai/platform", "mai-platform"),
    ("ignores-user", "mb/platform-any-actor", "mb-platform"),
    ("no-platform-actor", "mb/platform-any-actor", "mb-platform"),
    ("no-cancelled", "mb/platform-cancelled", "mb-platform"),
    ("cancelled-status", "mai/platform-cancelled", "mai-platform"),
    ("turn-stays-open:platform_terminal", "mb/platform mb/run-id", "mb-platform"),
    ("closes-twice", "mb/platform", "mb-platform"),
    ("last-wins", "mai/late-after-result", "mai-late"),
    ("late-409", "mb/late-after-failed", "mb-late"),
    ("late-stores:result", "mb/late-after-result", "mb-late"),
    ("late-stores:failed", "mb/late-after-failed", "mb-late"),
    ("late-stores:delivery_update", "mai/late-after-result", "mai-late"),
    ("late-stores:platform_terminal", "mb/late-after-platform", "mb-late"),
    ("late-fills-in", "mb/platform-no-diagnostics", "mb-late"),
    ("late-closed-by", "mb/late-after-failed", "mb-late"),
    ("late-closed-at", "mb/late-after-platform", "mb-late"),
    ("late-reopens-turn", "mb/late-after-result", "mb-late"),
    ("late-update-reopens", "mai/late-after-platform", "mai-late"),
    ("late-unrecorded", "mb/late-after-result", "mb-late"),
    ("late-unrecorded:delivery_update", "mai/late-after-failed", "mai-late"),
    ("repeat-unrecorded", "mb/late-after-platform", "mb-late"),
    ("repeat-works-again", "mb/late-after-platform", "mb-late"),
    ("result-beats-cancelled", "mb/late-after-cancelled", "mb-late"),
    ("failed-job-wins", "mb/late-after-result", "mb-late"),
    ("no-lock", "mb/race-repeats", "one-winner"),
    ("no-lock:result", "mb/race-result-and-platform", "one-winner"),
    ("no-lock:delivery_update", "mai/race-update-and-platform", "one-winner"),
    ("finds-by-run-id", "mai/run-id", "run-id"),
    ("other-status-names", "mb/result", "status"),
    *[(f"token:{how}", "mb/red-line-token", "token") for how in ("any", "optional", "prefix", "suffix", "contains", "first-8", "last-8", "any-case", "any-run", "service")],
    ("403", "mb/red-line-token", "token"),
    ("crashes-without-token", "mb/red-line-token", "token"),
    *[(f"task:{how}", "mb/red-line-task-id", "task-id") for how in ("prefix", "suffix", "contains", "first-8", "last-8", "any-run", "parent", "not-if-cancelled", "422")],
    ("applies-then-refuses", "mb/red-line-task-id", "task-id letter-case"),
    *[(f"state:{how}", "mb/red-line-state", "state") for how in ("any", "done", "succeeded", "canceled", "400")],
    ("kind:agent_failed", "mb/red-line-reason-kind", "reason-kind"),
    ("kind:any", "mb/red-line-reason-kind", "reason-kind invented-kinds"),
]  # fmt: skip
ASSUMED = [
    ("token:any", "mai/red-line-token", "token"),
    ("kind:agent_failed", "mai/red-line-reason-kind", "reason-kind"),
    ("task:not-after-update", "mai/red-lines-after-update", "task-id"),
    ("kind:deny-list", "mb/red-line-reason-kind", "invented-kinds"),
    ("kind:prefix", "mb/red-line-reason-kind", "invented-kinds"),
    ("no-business-token", "mb/business-token", "business-token"),
    ("closed-first", "mb/red-line-*", "closed-runs-too"),
    ("task:any-case", "mb/red-line-task-id", "letter-case"),
    ("hex-token", "mb/red-line-token", "letter-case"),
    ("uuid-column", "mb/red-line-task-id", "letter-case"),
    ("uuid-crash", "mb/red-line-task-id", "letter-case first-attempt"),
    ("state-defaults", "mb/required-fields", "required-fields"),
    ("task-id-optional", "mb/required-fields", "required-fields"),
    ("crashes-on-missing", "mb/required-fields", "required-fields"),
    ("crashes-on-bad-json", "mb/not-an-object", "json-object"),
    ("refusal-stores", "mb/red-line-state", "refusal-changes-nothing"),
    ("needs-diagnostics", "mai/platform-no-diagnostics", "optional-fields"),
    ("no-null", "mb/platform-null-diagnostics", "optional-fields"),
    ("needs-run-id", "mb/platform-required-only", "optional-fields"),
    ("no-unknown-fields", "mb/platform-unknown-fields", "unknown-fields"),
    ("no-nul", "mb/summary-nul", "any-text"),
    ("100-kb", "mb/summary-long", "any-text"),
    ("latin-1", "mb/summary-chinese", "diagnostics-kept"),
    ("drops-diagnostics", "mb/platform", "diagnostics-kept"),
    ("own-body", "mb/result mb/late-after-platform mb/race-all", "business-body"),
    ("wrong-closed-by", "mb/result", "closing-record"),
    ("turn-stays-open:result", "mb/result", "business-turn"),
    ("closes-the-last-run-too", "mb/other-runs mb/run-id", "other-runs"),
    ("204", "mb/late-after-result", "accepted-200"),
    ("busy-at-first", "mb/platform", "first-attempt"),
]


@pytest.mark.parametrize(("quirk", "only", "broken"), AGREED)
def test_a_breach_of_an_agreed_rule_fails(quirk, only, broken):
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only)) == (1, set(broken.split()))


@pytest.mark.parametrize(("quirk", "only", "broken"), ASSUMED)
def test_a_breach_of_an_assumed_rule_is_a_warning(quirk, only, broken):
    with planted(quirk) as receiver:
        suite = play(receiver.url, only)
    assert verdict(suite) == (0, set(broken.split()))
    assert any(each.result.verdict(strict=True) == "failed" for each in suite.played)


def test_every_rule_has_a_mistake_that_breaks_it():
    shown = {rule for _, _, broken in AGREED + ASSUMED for rule in broken.split()}
    every = {rule for profile in PROFILES.values() for rule in rules.clauses(profile)}
    assert every - shown == {"read-after-reply"}  # It needs time to settle, and is tested below.


def test_a_correct_receiver_keeps_every_rule_and_leaves_no_gap():
    with planted() as receiver:
        suite = play(receiver.url, "mai/* mb/*", strict=True)
    assert verdict(suite) == (0, set())
    assert all(count.checked for count in suite.by_rule().values())
    assert gaps(suite) == "Every sequence of up to 3 callbacks. Add --exhaustive."


@pytest.mark.parametrize(
    ("quirk", "only"),
    [
        ("own-task-ids", "mb/red-line-task-id"),
        ("counts-refusals", "mb/red-line-token"),
        ("one-url", "mb/*token mb/red-line-task-id mb/run-id"),
        ("slow", "mb/race-result-and-platform"),
        ("omits-nulls", "mb/late-after-result mb/late-after-platform"),
        ("other-shapes", "mb/late-after-result"),
    ],
)
def test_an_allowed_difference_is_not_even_a_warning(quirk, only):
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only)) == (0, set())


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
        assert verdict(play(receiver.url, only)) == (1, {"one-winner"})


@pytest.mark.parametrize("read_seconds", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("looks_at", [0.7, 0.8, 0.9, 0.99])
def test_in_some_round_a_slow_read_looks_between_two_replies(read_seconds, looks_at):
    reply_seconds = 0.05
    rounds = [racing.delays(2, number, reply_seconds, read_seconds) for number in range(20)]
    assert any(first < looks_at * read_seconds - reply_seconds < last for first, last in rounds)


def test_a_test_build_that_was_made_for_the_first_release_passes():
    quirks = "own-task-ids+kind:deny-list+crashes-on-missing+crashes-on-bad-json+100-kb"
    with planted(quirks, offers=()) as receiver:
        assert verdict(play(receiver.url, "mb/*"))[0] == 0


def test_a_commit_after_the_reply_is_a_warning():
    only = "mb/failed mb/late-after-result mb/platform mb/race-repeats"
    with planted("commits-later") as receiver:
        assert verdict(play(receiver.url, only, settle=60)) == (0, {"read-after-reply"})


def test_a_wrong_change_that_is_committed_after_the_reply_is_still_caught():
    with planted("commits-later+late-stores:result", offers=("result",)) as receiver:
        suite = play(receiver.url, "mb/late-after-result", settle=60)
    assert verdict(suite) == (1, {"read-after-reply", "mb-late"})


def test_only_a_callback_that_we_assume_may_lack_a_url():
    with planted("no-failed-url") as receiver:
        suite = play(receiver.url, "mai/*failed mai/late-after-result mai/race-all", strict=True)
        assert verdict(play(receiver.url, "mb/failed"))[0] == 2
    assert verdict(suite) == (0, set())
    skipped = {
        each.case.scenario: each.result.skipped for each in suite.played if each.result.skipped
    }
    assert list(skipped) == [
        "failed",
        "late-after-failed",
        "race-result-and-failed",
        "update-then-failed",
    ]
    assert "no URL" in skipped["failed"]


def test_a_business_body_comes_from_the_config(configured):
    with planted("own-body") as receiver:
        guessed = play(receiver.url, "mb/result")
        assert "business callback result was refused with 422" in said(guessed)
        assert guessed.by_rule()["mb-result"].checked == 0 and "--config" in gaps(guessed)
        only = "mb/late-after-result mb/race-all"
        assert verdict(play(receiver.url, only, config=configured(OWN_BODY))) == (0, set())
        wrong = play(receiver.url, "mb/result", config=configured(OWN_BODY.replace("report", "r")))
    assert verdict(wrong) == (1, {"mb-result"}) and "refused a business callback" in said(wrong)


def test_a_configured_body_still_shows_an_overwritten_result(configured):
    with planted("own-body+late-stores:result") as receiver:
        suite = play(receiver.url, "mb/late-after-result", config=configured(OWN_BODY))
    assert verdict(suite) == (1, {"mb-late"})


@pytest.mark.parametrize(
    ("quirk", "config", "only"),
    [
        ("other-status-names", OWN_STATUSES, "mb/late-after-result mb/platform"),
        ("204", "[profiles.mb]\naccepted_status = 204\n", "mb/late-after-result"),
        ("kind:agent_failed", '[profiles.mb]\nreason_kinds = ["agent_failed"]\n', "mb/red-line-reason-kind"),
        ("", '[profiles.zeta]\nlike = "mai"\n', "zeta/update-then-platform"),
    ],
)  # fmt: skip
def test_a_difference_that_the_config_names_is_no_breach(configured, quirk, config, only):
    with planted(quirk) as receiver:
        assert verdict(play(receiver.url, only, config=configured(config))) == (0, set())


def test_one_mistake_does_not_hide_the_next():
    with planted("task:any-case+task:not-if-cancelled") as receiver:
        assert verdict(play(receiver.url, "mb/red-line-task-id")) == (1, {"letter-case", "task-id"})


def test_exhaustive_finds_what_no_written_case_does(tmp_path):
    with planted("third-wins") as receiver:
        assert verdict(play(receiver.url, "mb/late-after-*")) == (0, set())
        suite = play(receiver.url, "mb/sequence-failed-*", exhaustive=True)
        assert verdict(suite) == (1, {"mb-late"}) and len(suite.played) == 4 + 16
        first = next(each.case for each in suite.played if each.verdict == "failed")
        (tmp_path / "saved.toml").write_text(first.as_file())
        assert verdict(play(receiver.url, "mb/saved", folder=tmp_path)) == (1, {"mb-late"})
