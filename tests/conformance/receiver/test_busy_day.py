"""The busy day finds mistakes that need two runs, and blames no right receiver."""

import pytest

from receivers.conformance.receiver.day import drawing, playing, sending
from receivers.conformance.receiver.day.history import DayRun
from receivers.conformance.receiver.trace import OpenedRun, Snapshot
from tests.conformance.receiver.planted import FIELDS, planted
from tests.conformance.receiver.test_receiver_rules import crash, play, verdict

ROLES = ("update", "result", "failed", "notice")


@pytest.mark.parametrize(
    ("quirk", "profile", "broken"),
    [
        ("cache:connection", "mb", "business-token:stranger"),
        ("cache:run", "mb", "business-token:stranger"),
        ("dedup:run_id", "mb", "mb-platform:lost"),
        ("dedup:kind", "mai", "mai-update:lost"),
        ("pins-run-id", "mai", "mai-platform:lost"),
        ("closes-the-newest-turn", "mb", "other-runs:wrong"),
        ("keeps-first-text", "mai", "mai-result:lost"),
        ("drops-long-results", "mb", "mb-result:lost"),
        ("shared-body", "mb", "other-runs:wrong"),
        ("cuts-bytes", "mb", "text-kept:wrong"),
    ],
)
def test_a_mistake_that_one_tidy_run_hides_is_found(quirk, profile, broken):
    with planted(quirk) as receiver:
        code, found = verdict(play(receiver.url, f"{profile}/busy-day"))
    assert code == 1 and broken in found


def test_a_failure_shows_its_run_and_the_one_whose_token_was_used():
    with planted("cache:token") as receiver:
        [played] = play(receiver.url, "mai/busy-day").played
    assert {each.harm for each in played.result.findings} == {"stranger", None}
    lender = next(line for line in played.result.timeline if "another run's token: 200" in line)
    number = lender.removesuffix(".").split()[-1]
    assert any(
        line.startswith(f"The other run is run {number} (") for line in played.result.timeline
    )
    assert len(played.result.timeline) < 40 and played.case.is_seeded


@pytest.mark.parametrize(
    ("quirk", "offers", "warnings"),
    [
        ("one-url+finds-by-task-id+cuts-utf-16+repeat-unrecorded", FIELDS, ""),
        ("commits-later+stores-updates+says-open", ("result",), "read-after-reply"),
        ("task:any+state:any+403+records-then-409", FIELDS, "task-id state token late-business closed-runs-too"),
    ],
)  # fmt: skip
def test_a_right_receiver_passes(quirk, offers, warnings):
    with planted(quirk, offers) as receiver:
        code, found = verdict(play(receiver.url, "mai/busy-day", settle=0.1, seed=2))
    assert code == 0 and found <= set(warnings.split())


@pytest.mark.parametrize(
    ("quirk", "what", "broken"),
    [
        ("", "crash-database", set()),
        ("swallows-errors", "crash-database", {"kept-after-crash:lost"}),
        ("404-on-errors", "crash-database", {"kept-after-crash:lost"}),
        ("dedup:request", "crash-database", {"kept-after-crash:lost"}),
        ("fails-open-runs", "crash", {"kept-after-crash:wrong"}),
    ],
)
def test_callbacks_are_sent_while_each_restart_command_runs(quirk, what, broken, monkeypatch):
    monkeypatch.setattr(drawing, "RUNS", 5)
    monkeypatch.setattr(playing, "RUNS_IN_A_CRASH", 26)
    with planted(quirk) as receiver:
        commands = ["true"] * (quirk == "swallows-errors") + [crash(receiver, what)]
        suite = play(receiver.url, "mb/busy-day", restart=commands)
    code, found = verdict(suite)
    assert code == bool(broken) and found >= broken


def first_round(seed):
    new = Snapshot("running", "open", {})
    runs = [DayRun(number, OpenedRun(number, {}), new) for number in range(drawing.RUNS)]
    drawn = drawing.Dealer(seed, ROLES, ROLES, shares_urls=False).ordinary_round(runs, 1)
    return [(each.run.number, each.written, each.lender and each.lender.number) for each in drawn]


def test_the_seed_alone_decides_the_day():
    assert first_round(7) == first_round(7) != first_round(8)


def test_callbacks_gather_around_the_crash_once_its_time_is_known():
    unknown, known = (sending.crash_delays(34, at) for at in (None, sending.CrashTime(0.4, 0.5)))
    assert unknown[0] == known[0] == 0 and unknown[-1] > 5
    assert sum(0.3 <= delay <= 0.7 for delay in known) == 20
