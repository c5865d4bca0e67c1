"""Read the event log of the pi coding agent (`--mode json`) as a stream.

Only a few fields of a few events are looked at. Message text and tool arguments never are: they
can say anything, and cut-off arguments are repaired to look whole.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

MAX_LINE = 4 * 1024 * 1024
_TAIL = 64 * 1024
_WORTH_PARSING = re.compile(rb'"(?:agent_start|agent_settled|message_end|auto_retry_end)"')
_ASSISTANT_END = re.compile(
    rb'\s*\{\s*"type":\s*"message_end",\s*"message":\s*\{\s*"role":\s*"assistant"'
)


@dataclass(frozen=True)
class LogFacts:
    """How the agent's last run ended. An earlier run's error never decides."""

    started: bool = False
    settled: bool = False
    aborted: bool = False
    retries_failed: bool = False
    # From the last assistant message:
    stop_reason: str | None = None
    error_message: str | None = None
    line: int | None = None


def read(log: BinaryIO) -> LogFacts:
    facts = LogFacts()
    for number, event in _events(log):
        match event:
            case {"type": "agent_start"}:
                facts = LogFacts(started=True)
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                facts = LogFacts(
                    started=facts.started,
                    stop_reason=_text(message.get("stopReason")),
                    error_message=_text(message.get("errorMessage")),
                    line=number,
                )
            case {"type": "auto_retry_end", "success": False}:
                facts = replace(facts, retries_failed=True)
            case {"type": "agent_settled"}:
                facts = replace(facts, settled=True, aborted=event.get("aborted") is True)
    return facts


def _text(value: object) -> str | None:
    return value[:10_000] if isinstance(value, str) else None


def _events(log: BinaryIO) -> Iterator[tuple[int, Any]]:
    # Read as bytes, so that only LF ends a line: U+2028 appears raw inside strings.
    for number, line in enumerate(iter(lambda: log.readline(MAX_LINE), b""), 1):
        try:
            if len(line) == MAX_LINE and not line.endswith(b"\n"):
                yield number, _giant(line, log)
            elif _WORTH_PARSING.search(line):
                yield number, json.loads(line.decode("utf-8-sig", "replace"), parse_int=float)
        except (ValueError, RecursionError):
            continue  # a runner's own text, or a line that was cut


def _giant(head: bytes, log: BinaryIO) -> dict[str, Any] | None:
    """Skip a line too long to hold. An assistant message says how it ended after its content."""
    tail = head[-_TAIL:]
    while not tail.endswith(b"\n") and (more := log.readline(MAX_LINE)):
        tail = (tail + more)[-_TAIL:]
    if not _ASSISTANT_END.match(head):
        return None
    _, key, rest = tail.decode(errors="replace").rpartition('"stopReason"')
    ending = json.loads('{"message":{' + key + rest)["message"] if key else {}
    return {"type": "message_end", "message": ending | {"role": "assistant"}}
