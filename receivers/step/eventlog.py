"""Work out how the last run ended, from the event log of the pi coding agent (`--mode json`).

Only a few fields of a few events are used. Message text and tool arguments never are: they can say
anything, and the agent repairs arguments that were cut short so that they look whole.
"""

import re
from dataclasses import dataclass
from typing import Any, BinaryIO

from receivers.step import loglines
from receivers.step.loglines import DAMAGED_MESSAGE, DAMAGED_START, LoggedEvent, UnreadableLog
from receivers.support.text import quote

# The parts of a prefix that differ from line to line: a timestamp, or a progress bar before a CR.
_VARYING = re.compile(
    r"^.*\r|[\d\s.,+\[\]\x00-\x1f\ufeff\ufffd]+"
    r"|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M)\b"
)
# As `docker compose logs` and `kubectl logs --prefix` name a container.
_CONTAINER = re.compile(r"\ufeff?(?:([\w.-]+) +\| |\[(pod/\S+)\] )")
_REQUEST_ID = re.compile(r"(?a)[\w-]{12,}|\d+")
_WRAPPING = re.compile(r"^(?:[\w -]+ failed: )+")


@dataclass
class LogFacts:
    """How the agent's last run ended. An earlier run's error never decides."""

    started: bool = False
    settled: bool = False  # the log has `agent_settled`
    finished: bool = False  # it settled, or it ended and the agent is too old to emit that event
    aborted: bool = False
    retries_failed: bool = False
    # About the last assistant message:
    stop_reason: str | None = None
    error_message: str | None = None
    line: int | None = None
    damaged: bool = False  # its line cannot be parsed
    retried: bool = False  # the agent itself retried this error
    ended_by_tool: bool = False  # each tool that it called asked the agent to stop
    # After a context overflow, the agent summarises the conversation and goes on:
    recovering: bool = False
    recovery_error: str | None = None

    @property
    def ended_well(self) -> bool:
        """The last message is one with which a run can succeed."""
        return self.stop_reason == "stop" or self.ended_by_tool


def read(log: BinaryIO) -> LogFacts:
    """Raises `UnreadableLog` for a log that allows no verdict."""
    reader = _Reader()
    for event in loglines.events(log):
        reader.take(event)
    facts = reader.facts
    if not facts.started and reader.damaged_start:
        raise UnreadableLog(
            f"line {reader.damaged_start} of the log has an agent_start that cannot be read. "
            "Each event must be one JSON object on one line, as the agent prints it"
        )
    if not facts.started and facts.stop_reason not in (None, "error"):
        raise UnreadableLog(
            f"the log has a message in line {facts.line} and no agent_start, "
            "so its beginning is missing. Use the whole log"
        )
    return facts


class _Reader:
    def __init__(self) -> None:
        self.facts = LogFacts()
        self.damaged_start: int | None = None
        self._prefix = ""  # that of the run's agent_start
        self._container: str | None = None
        self._emits_settled = False
        self._running_tools = 0
        self._retried_error: str | None = None
        self._max_retries: object = None

    def take(self, event: LoggedEvent) -> None:
        if event.prefix and self._is_quotation(event):
            return
        facts = self.facts
        match event.fields:
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._take_message(message, event.line)
            case {"type": "turn_start"}:
                self.facts = LogFacts(started=facts.started)
            case {"type": "agent_start"}:
                self.facts, self._prefix = LogFacts(started=True), event.prefix
            case {"type": "session", "version": _}:
                self.facts, self._retried_error = LogFacts(), None
            case {"type": "tool_execution_end", "result": {"terminate": True}}:
                # A call that was blocked can also end the run, and it has `isError`.
                self._running_tools -= not event.fields.get("isError")
                facts.ended_by_tool = facts.stop_reason == "toolUse" and self._running_tools <= 0
            case {"type": "agent_end"}:
                facts.finished = not (self._emits_settled or event.fields.get("willRetry"))
                facts.retried |= event.fields.get("willRetry") is True
            case {"type": "agent_settled"}:
                facts.settled = facts.finished = self._emits_settled = True
                facts.aborted, facts.recovering = event.fields.get("aborted") is True, False
                self._retried_error = None
            case {"type": str(kind)} if kind == DAMAGED_MESSAGE and not facts.finished:
                self.facts = LogFacts(started=facts.started, line=event.line, damaged=True)
            case {"type": str(kind)} if kind == DAMAGED_START:
                self.damaged_start = self.damaged_start or event.line
            case _:
                self._take_recovery(event.fields)

    def _take_message(self, message: dict[str, Any], line: int) -> None:
        error = _text(message.get("errorMessage"))
        self.facts = LogFacts(
            started=self.facts.started,
            stop_reason=_text(message.get("stopReason")),
            error_message=error,
            line=line,
            retried=error is not None and _gist(error) == self._retried_error,
        )
        content = message.get("content")
        self._running_tools = sum(
            isinstance(part, dict) and part.get("type") == "toolCall"
            for part in (content if isinstance(content, list) else [])
        )

    def _take_recovery(self, fields: dict[str, Any]) -> None:
        """Take an event about what the agent does by itself after a run: retry, or summarise."""
        facts = self.facts
        match fields:
            case {"type": "auto_retry_start"}:
                facts.retried, facts.finished = True, facts.settled
                self._retried_error = _gist(facts.error_message or "")
                self._max_retries = fields.get("maxAttempts")
            case {"type": "auto_retry_end", "success": False}:
                # Retries that stop early met an error which the agent does not retry.
                ran_out = self._max_retries and fields.get("attempt") == self._max_retries
                facts.retries_failed = True
                facts.retried |= bool(ran_out) or self._retried_error is None
            case {"type": "compaction_start", "reason": "overflow"} if facts.stop_reason != "stop":
                facts.recovering, facts.finished = not facts.settled, facts.settled
            case {"type": "summarization_retry_scheduled"} if facts.recovering:
                facts.retried = True
            case {"type": "compaction_end"} if facts.recovering and not fields.get("willRetry"):
                facts.recovering, facts.finished = False, not self._emits_settled
                if error := _text(fields.get("errorMessage")):
                    facts.recovery_error = _WRAPPING.sub("", error)

    def _is_quotation(self, event: LoggedEvent) -> bool:
        """Tell a line such as `expected {"type": ...}` from an event behind other output.

        They look alike, and a false success is the worse mistake. So an event whose prefix is
        unlike that of its run can report a failure, but cannot undo one. After a good ending,
        only a new turn shows that the agent really ran again.
        """
        match event.fields:
            case {"type": "agent_start"} if named := _CONTAINER.match(event.prefix):
                self._check_container(named[1] or named[2])
            case {"message": {"stopReason": "error" | "aborted"}} | {"aborted": True}:
                return False
            case {"type": "turn_start"} if self.facts.ended_well:
                self._prefix = event.prefix
        decided = self.facts.finished or self.facts.stop_reason in ("error", "aborted")
        usual = ("", _VARYING.sub("", self._prefix))
        return decided and _VARYING.sub("", event.prefix) not in usual

    def _check_container(self, name: str) -> None:
        if self._container not in (None, name):
            raise UnreadableLog(
                f"the log mixes the agents of {quote(self._container)} and {quote(name)}. "
                "Use the log of one container"
            )
        self._container = name


def _text(value: object) -> str | None:
    return value[:10_000] if isinstance(value, str) else None


def _gist(error: str) -> str:
    """The error without the ids and numbers that differ each time it occurs."""
    return _REQUEST_ID.sub("", error)
