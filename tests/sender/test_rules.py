"""The sender's rules that are pure functions."""

import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from receivers.contract.rules import DIAGNOSTIC_FIELDS
from receivers.sender import Policy, urls
from receivers.sender.connections import MOST_OPEN
from receivers.sender.health import OutboxHealth
from receivers.sender.heartbeat import Worker
from receivers.sender.notifier import encode, is_due, notice
from receivers.sender.places import PER_DESTINATION, Places, room
from receivers.sender.queue import Claim
from receivers.sender.retries import DEFAULT_POLICY, Undelivered, next_wait, read_retry_after
from receivers.support.errors import SetupError
from tests.sender.hosts import TOKEN, failed

DOWN = Undelivered("503", retryable=True)


def sent(token=TOKEN, **fields):
    return json.loads(encode(notice(failed(**fields), "gwr_1", token)))


class TestTheNotice:
    def test_it_is_due_by_the_tasks_state_alone(self):
        assert is_due("failed") and is_due("cancelled") and not is_due("done")

    @pytest.mark.parametrize("state", ["canceled", "FAILED", "running", None])
    def test_an_unknown_state_is_not_taken_for_a_success(self, state):
        with pytest.raises(ValueError, match="done, failed or cancelled"):
            is_due(state)

    @pytest.mark.parametrize("text", [None, "", " \n"])
    def test_a_diagnostic_that_nobody_gave_is_unknown(self, text):
        body = sent(actor=text, event_type=text, summary=text, runner_status=text)
        assert [body[name] for name in DIAGNOSTIC_FIELDS] == ["unknown"] * 4

    @pytest.mark.parametrize("filler", ["x", "失", "😀", "\0", "\n", '"', "\ud83d"], ids=ascii)
    def test_long_diagnostics_keep_both_ends_and_fit(self, filler):
        text = f"START{filler * 300_000}END"
        body = sent(summary=text, actor=text, event_type=text, runner_status=text)
        assert 40_000 < len(encode(body)) < 64 * 1024
        for name in DIAGNOSTIC_FIELDS:
            assert body[name].startswith("START") and body[name].endswith("END")
            assert "the middle was cut" in body[name]

    def test_a_summary_that_fits_is_whole(self):
        assert sent(summary="x" * 57_000)["terminal_summary"] == "x" * 57_000

    def test_nul_and_half_an_emoji_are_replaced(self):
        assert sent(summary="失败\0😀\ud83d")["terminal_summary"] == "失败\ufffd😀\ufffd"

    @pytest.mark.parametrize("token", [TOKEN, "s3cret", "secretword", "a+b/c.d=="])
    def test_no_part_of_the_token_is_left(self, token):
        summary = sent(token, summary=f"Bearer {token}x{token}" * 9000)["terminal_summary"]
        assert summary.startswith("Bearer <token>x<token>") and token[:4] not in summary

    def test_a_name_that_only_looks_like_a_token_is_kept(self):
        name = "cbt_session_notes_for_week_twelve_final.pdf"
        assert sent(summary=name)["terminal_summary"] == name


class TestUrls:
    @pytest.mark.parametrize(
        ("url", "words"),
        [
            ("", "empty"),
            ("ftp://mai.example/", "http://"),
            ("file:///notes", "http://"),
            ("mai.example/runs", "http://"),
            ("http:///runs", "no valid host"),
            ("http://mai.example:0/", "no valid host"),
            ("http://mai.example:99999/", "no valid host"),
            ("http://mai..example/", "no valid host"),
            ("http://[::1/", "no valid host"),
            ("http://mai.example/a b", "a space"),
            ("http://mai.example/\r\nX: y", "control"),
            ("http://mai.example/失败", "ASCII"),
            ("http://me:pw@mai.example/", "password"),
            pytest.param("http://mai.example/" + "x" * 20_000, "longer", id="long"),
            ("http://169.254.0.7/", "link-local"),
            ("http://169.254.0.7./", "link-local"),
            ("http://0xA9FE0007/", "link-local"),
            ("http://2851995655/", "link-local"),
            ("https://[fe80::1%25eth0]/", "link-local"),
            ("http://[::ffff:169.254.0.7]/", "link-local"),
        ],
    )
    def test_what_cannot_be_sent(self, url, words):
        assert words in urls.why_unsendable(url, TOKEN)

    @pytest.mark.parametrize("token", ["", "a\nb", "a b", "令牌"])
    def test_a_token_that_no_header_can_carry(self, token):
        assert urls.why_unsendable("http://mai.example/", token).startswith("the token")

    @pytest.mark.parametrize(
        ("url", "destination"),
        [
            ("HTTPS://Mai.Example/a@b?c=%2f", "mai.example:443"),
            ("http://mai_api:8000", "mai_api:8000"),
            ("http://10.0.0.1/", "10.0.0.1:80"),
            ("http://[::1]:81/", "[::1]:81"),
        ],
    )
    def test_what_can_be_sent(self, url, destination):
        assert (urls.why_unsendable(url, TOKEN), urls.destination(url)) == (None, destination)

    @pytest.mark.parametrize(
        ("pattern", "is_allowed"),
        [
            ("API.mai.example", True),
            ("api.mai.example:443", True),
            ("*.example", True),
            ("*.mai.example:443", True),
            ("api.mai.example:8443", False),
            ("mai.example", False),
            ("*.ai.example", False),
            ("*.api.mai.example", False),
        ],
    )
    def test_allowed_hosts(self, pattern, is_allowed):
        urls.check_pattern(pattern)
        why = urls.why_unsendable("https://api.mai.example/", TOKEN, ["mb.example", pattern])
        assert why == (None if is_allowed else "api.mai.example:443 is not an allowed host")

    @pytest.mark.parametrize("pattern", ["", "*", "https://mai.example", "a.example,b.example"])
    def test_a_pattern_that_can_name_nothing_is_refused(self, pattern):
        with pytest.raises(SetupError, match="is not a host"):
            urls.check_pattern(pattern)

    def test_what_is_shown(self):
        url = f"https://me:pw@mai.example/a@b/{TOKEN}?sig=1#x"
        assert urls.shown(url, TOKEN) == "https://mai.example/a@b/<token>"

    @pytest.mark.parametrize("start", ["https://", "ftp://", ""])
    @pytest.mark.parametrize("password", ["open/sesame", "open?sesame", "open#sesame"])
    def test_a_password_that_breaks_its_url_is_not_shown(self, start, password):
        shown = urls.shown(f"{start}me:{password}@mai.example/hook", TOKEN)
        assert "open" not in shown and "sesame" not in shown

    @settings(max_examples=100)
    @given(
        st.lists(st.sampled_from([*"[]:@/%.?#\\ \0\uff11", "http://", "a", "80", "::1"])).map(
            "".join
        )
    )
    def test_no_text_makes_them_fail(self, rest):
        url = f"http://{rest}"
        assert urls.why_unsendable(url, TOKEN) or urls.destination(url)
        assert urls.shown(url, TOKEN).isprintable()


class TestRetries:
    def test_the_default_schedule(self):
        times = [0]
        while (wait := next_wait(DOWN, len(times), times[-1], DEFAULT_POLICY)) is not None:
            times.append(times[-1] + wait)
            assert 0.75 <= wait <= 900
        assert times[4] <= 15 and times[-1] >= 72 * 3600 and len(times) < 420

    def test_there_is_jitter_even_at_the_cap(self):
        assert len({next_wait(DOWN, 5000, 9999, DEFAULT_POLICY) for _ in range(9)}) > 1

    def test_a_resent_notice_starts_with_short_waits(self):
        assert next_wait(DOWN, 300, 0, DEFAULT_POLICY) <= 1

    def test_a_refusal_is_final(self):
        assert next_wait(Undelivered("422", retry_after=1), 1, 0, DEFAULT_POLICY) is None

    @pytest.mark.parametrize(
        ("header", "seconds"),
        [
            ("120", 120),
            ("9" * 5000, 900),
            (formatdate(time.time() + 86_400, usegmt=True), 900),
            (formatdate(0, usegmt=True), 1),
            (f"Sun, 06 Nov {'9' * 400} 08:49:37 GMT", 1),
            ("soon", 1),
            ("nan", 1),
            ("-1", 1),
        ],
        ids=["seconds", "huge", "date", "past", "huge year", "word", "nan", "negative"],
    )
    def test_retry_after_is_honoured_up_to_the_cap(self, header, seconds):
        failure = Undelivered("429", retryable=True, retry_after=read_retry_after(header))
        assert next_wait(failure, 1, 0, DEFAULT_POLICY) == pytest.approx(seconds, abs=0.25)

    def test_a_policy_that_would_spin_is_refused(self):
        with pytest.raises(ValueError, match="first_wait"):
            Policy(first_wait=0)


def test_over_a_hundred_receivers_must_hang_before_another_has_no_room():
    taken = []
    while places := room(0, sum(taken)):
        taken.append(places)
    assert len(taken) > 150 and taken[0] == PER_DESTINATION and sum(taken) == MOST_OPEN
    assert room(PER_DESTINATION, PER_DESTINATION) == 0


@pytest.mark.parametrize(("was_quick", "wanted"), [(True, 500), (False, 100)])
def test_only_a_quick_destination_gets_claims_ahead_and_never_more_attempts(was_quick, wanted):
    def claim_and_start(count):
        assert places.wanted() == {"mai:80": count}
        places.add(
            [Claim(SimpleNamespace(destination="mai:80"), 1, 0, 0)] * count, {"mai:80": count}
        )
        return list(places.fill())

    places = Places()
    places.due["mai:80"] = None
    for claim in claim_and_start(PER_DESTINATION):
        places.free(claim, was_quick=was_quick)
    assert len(claim_and_start(wanted)) == PER_DESTINATION
    assert len(places.give_up()) == wanted - PER_DESTINATION


WORKING, FAILING = Worker("a", 1, True, "long ago"), Worker("b", 1, False, "disk full")


@pytest.mark.parametrize(
    ("facts", "problem"),
    [
        ({}, None),
        ({"workers": [FAILING, WORKING]}, None),
        ({"workers": []}, "No worker is running"),
        ({"workers": [WORKING._replace(silent_for=60)]}, "No worker has reported for 60 s"),
        ({"workers": [FAILING._replace(silent_for=60)]}, "Its trouble was: disk full"),
        ({"workers": [WORKING._replace(silent_for=-60)]}, "No worker has reported"),
        ({"workers": [FAILING]}, "is running, but fails: disk full"),
        ({"workers": [], "unrecorded_trouble": "read-only"}, "No callback can go out. read-only"),
        ({"overdue": 1}, "Overdue"),
        ({"dead": 1}, "Dead"),
    ],
)
def test_what_needs_attention(facts, problem):
    problems = OutboxHealth(1, 0, 0, 70, [WORKING])._replace(**facts).problems
    assert [problem in each for each in problems] == ([True] if problem else [])
