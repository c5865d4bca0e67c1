import bz2
import gzip
import io
import itertools
import json
import lzma
import tracemalloc

import pytest

from receivers.step import eventlog, loglines
from tests.helpers import cli
from tests.step.agent_logs import (
    GOOD,
    INCIDENT,
    SESSION,
    SETTLED,
    START,
    assistant,
    calling,
    failing,
    judged,
    log,
    tool_end,
)

AROUND = {
    "notification": ("\x1b]9;done\x07", ""),
    "notification with JSON": ('\x1b]777;notify;{"type":"agent_start"}\x1b\\', ""),
    "colour": ("\x1b[1;31m", "\x1b[0m"),
    "cursor": ("\x1b[?25l\x1b[2K\x1b(B\r", "\x1b[?25h\r"),
    "cut escape": ("\x1b]0;title", ""),
    "progress bar": ("10%\r50% {eta}\r", ""),
    "NUL bytes": ("\0\0\0", ""),
    "a cut event": ('{"type":"message_update","delta":"ab', ""),
    "a whole event": ('{"type":"message_update"}', ""),
    "text after": ("", " (node:7) Warning"),
    "kubectl": ("2026-09-13T08:00:0#.12345678#Z ", ""),
    "kubectl --prefix": ("[pod/agent-7f9/main] 2026-09-13T08:00:0#Z ", ""),
    "compose": ("agent-1  | ", ""),
    "compose with colour and time": ("\x1b[36magent-1  | \x1b[0m2026-09-13T08:00:0#Z ", ""),
    "CRI": ("2026-09-13T08:00:0#.1+08:00 stdout F ", ""),
    "journal": ("Sep 13 08:00:0# host agent[41]: ", ""),
}  # fmt: skip


@pytest.mark.parametrize("case", AROUND)
def test_an_event_is_read_whatever_is_around_it(case):
    before, after = (part.encode() for part in AROUND[case])

    def dressed(events, only=None):
        return b"".join(
            (before.replace(b"#", b"%d" % (n % 10)) + line + after if only in (None, n) else line) + b"\n"
            for n, line in enumerate(events.splitlines())
        )  # fmt: skip

    stop_then_error = log(START, assistant("stop"), assistant("error", "terminated"), SETTLED)
    for only in (None, 0, 1, 2, 3, 4):
        assert judged(dressed(GOOD, only)) == "success delivered"
        assert judged(dressed(stop_then_error, only)) == "transient provider_error"
    assert judged(dressed(INCIDENT + GOOD)) == "success delivered"
    assert judged(dressed(INCIDENT + failing("401"))) == "permanent unauthorized"


@pytest.mark.parametrize("damage", [b"", b"Warning: low memory\n", b'{"type":"turn_end"}'])
def test_a_last_message_that_cannot_be_read_is_no_success(damage):
    error = log(assistant("error", "terminated"))
    events = log(START, assistant("stop")) + error[:60] + damage + b"\n" + log(SETTLED)
    assert judged(events) == "transient cut_log"


def test_a_line_that_quotes_an_event_does_not_undo_the_ending():
    quoted = [f"[runner] expected {json.dumps(each)}" for each in (START, assistant("stop"), SETTLED)]  # fmt: skip
    assert judged(INCIDENT + log(*quoted)) == "transient provider_error"
    assert judged(GOOD + log(quoted[0])) == "success delivered"


def prefixed(prefix, events):
    return b"".join(prefix + line for line in events.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("first", "second"),
    [(b"Sep 30 23:59:59 pi: ", b"Oct  1 00:00:01 pi: "), (b"/ working\r", b"- working\r")],
)
def test_a_retry_counts_although_its_prefix_has_changed(first, second):
    assert judged(prefixed(first, INCIDENT) + prefixed(second, GOOD)) == "success delivered"


def test_a_later_run_behind_another_prefix_is_not_hidden_by_a_success():
    later = prefixed(b"review: ", log(SESSION, START, {"type": "turn_start"}))
    assert judged(prefixed(b"draft: ", GOOD) + later) == "transient cut_log"


UNREADABLE = {
    "gzip": gzip.compress(GOOD),
    "a part that is compressed": GOOD + gzip.compress(INCIDENT),
    "bzip2": bz2.compress(GOOD),
    "xz": lzma.compress(GOOD),
    "UTF-16": GOOD.decode().encode("utf-16"),
    "UTF-16 or": GOOD + INCIDENT.decode().encode("utf-16-be"),
    "UTF-32": GOOD.decode().encode("utf-32"),
    "line 2 of": prefixed(b"12:00:01 ", json.dumps(START, indent=2).encode()),
    "on one line": log(*({"log": line} for line in GOOD.decode().splitlines())),
    "beginning is missing": log(assistant("stop"), SETTLED),
    "no event that we can read": log(
        "Reading the prompt", {"type": "item.completed"}, {"type": "message_end", "id": 1}
    ),
    "one container": prefixed(b"agent-1  | ", INCIDENT) + prefixed(b"agent-2  | ", GOOD),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_log_that_cannot_be_read_gets_no_verdict(cause):
    assert cause in eventlog.read(io.BytesIO(UNREADABLE[cause])).unreadable


@pytest.mark.parametrize(
    ("output", "is_log"),
    [
        (INCIDENT, True),
        (log(SESSION), True),
        (log(START), True),
        (b"installing\n" * 100_000 + prefixed(b"12:00:01 ", INCIDENT), True),
        ("\n".join(json.dumps(each, indent=2) for each in (START, SETTLED)).encode(), True),
        (UNREADABLE["on one line"], True),
        (UNREADABLE["a part that is compressed"], True),
        (b"", False),
        (UNREADABLE["no event that we can read"], False),
        (log({"type": "session", "user": "ci"}, {"type": "turn_start"}), False),
        (log(f"expected {json.dumps(START)}"), False),
        (b'docs.md:7: "type": "agent_start"\n', False),
        (log({"type": "tool_result", "content": INCIDENT.decode()}), False),
        (gzip.compress(b"an archive"), False),
        ('{"type": "text"}'.encode("utf-16"), False),
    ],
    ids=itertools.count(),
)
def test_which_output_is_taken_for_a_log(output, is_log):
    assert (eventlog.read_if_log(io.BytesIO(output)) is not None) == is_log


def test_the_command_names_the_cause_and_exits_2(tmp_path):
    (tmp_path / "log.gz").write_bytes(UNREADABLE["gzip"])
    done = cli("judge", "--log", "log.gz", "--exit-code", 0, "--workspace", ".", "--deliverable", "log.gz", cwd=tmp_path)  # fmt: skip
    assert (done.returncode, done.stdout) == (2, "") and "gzip -dc" in done.stderr


@pytest.mark.parametrize("prefix", [b"", b"agent-1  | "])
def test_a_huge_tool_result_and_a_huge_agent_end_still_finish_a_run(prefix):
    text = "x" * (loglines.MAX_LINE + 1_000_000)
    end = {"type": "agent_end", "messages": [assistant("stop", text=text)], "willRetry": False}
    events = prefixed(prefix, log(START, calling(1), tool_end(text=text), end))
    assert judged(events) == "success delivered"
    assert judged(events[:-100]) == "transient cut_log"


@pytest.mark.parametrize(
    "dress",
    [
        lambda events: b"Outcome: SUCCESS\n\n" + events + b'Outcome: FAILED "agent_start"\n',
        lambda events: b"\xef\xbb\xbf" + events.replace(b"\n", b"\r\n"),
        lambda events: events.rstrip(),
        lambda events: events + b'{"type": "message_end", "message": {"role": "assis',
        lambda events: events + b"\xff\xfe\0\n" + b'["agent_start"]\n' + b'"agent_start"' + b"[" * 9999,
        lambda events: events + log({"type": "new", "inner": START}, {"type": "message_end", "message": 1}),
        lambda events: events + log({"type": "message_end", "message": {"role": "toolResult", "stopReason": "stop"}}),
    ],
    ids=["header", "windows", "no last newline", "cut line", "rubbish", "odd events", "tool result"],
)  # fmt: skip
def test_what_surrounds_the_events_does_not_mislead(dress):
    assert judged(dress(GOOD)) == "success delivered"
    assert judged(dress(INCIDENT)) == "transient provider_error"


def test_a_messages_own_words_do_not_mislead():
    text = f"Connection error.\u2028{json.dumps(START)}\u2029\x85 terminated"
    assert judged(log(START, assistant("stop", text=text), SETTLED)) == "success delivered"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [(["stop"], ("stop", None)), (["error", "terminated"], ("error", "terminated"))],
)
def test_a_huge_log_with_a_huge_line_is_read_in_constant_memory(tmp_path, ending, expected):
    filler = log({"type": "message_update", "delta": "x" * 1000}) * 30_000
    giant = assistant(*ending, text='"stopReason": "length", ' * 2_000_000)
    (tmp_path / "log").write_bytes(log(START) + filler + log(giant, SETTLED))
    tracemalloc.start()
    with (tmp_path / "log").open("rb") as file:
        facts = eventlog.read(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (facts.stop_reason, facts.error_message, facts.line, facts.settled) == (
        *expected,
        30_002,
        True,
    )
    assert peak < 25_000_000
