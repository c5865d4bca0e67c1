"""Work out how the agent ended, from the event log of the pi coding agent (`--mode json`).

Only a few fields of a few events are used. Message text and tool arguments never are: they can say
anything, and the agent repairs arguments that were cut short so that they look whole.
"""

import re
from dataclasses import dataclass
from typing import Any, BinaryIO

from receivers.step import loglines
from receivers.step.loglines import DAMAGED_MESSAGE, DAMAGED_RUN, LoggedEvent, UnreadableLog
from receivers.support.text import quote
from receivers.support.tokens import redact_json

FIRST_LINE = re.compile(rb'(?m)^\{"type": ?"(session", ?"version|agent_start)"')

# The parts of a prefix that differ from line to line: a timestamp, or a progress bar before a CR.
_VARYING = re.compile(
    r"^.*\r|[\d\s.,+\[\]\x00-\x1f\ufeff\ufffd]+"
    r"|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M)\b"
)
# As `docker compose logs` and `kubectl logs --prefix` name a container.
_CONTAINER = re.compile(r"\ufeff?(?:([\w.-]+) +\| |\[(pod/\S+)\] )")
_WRAPPING = re.compile(r"^(?:[\w -]+ failed: )+")


@dataclass
class LogFacts:
    """How the agent's last invocation ended. An earlier invocation never decides."""

    unreadable: str | None = None  # why the log allows no verdict
    failed_prompt: str | None = None  # how an earlier prompt of this invocation failed
    # About the last prompt:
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
    empty: bool = False  # it has neither text nor a tool call
    ended_by_tool: bool = False  # each tool that it called asked the agent to stop
    # After a context overflow, the agent summarises the conversation and goes on:
    recovering: bool = False
    recovery_error: str | None = None

    @property
    def ended_well(self) -> bool:
        """The last message is one with which a run can succeed."""
        return (self.stop_reason == "stop" and not self.empty) or self.ended_by_tool


def read(log: BinaryIO, token: str | None = None) -> LogFacts:
    """An error may quote the run's `token`. It is masked here, before anything cuts or shows it."""
    return _Reader(token).read(log)


def read_if_log(output: BinaryIO, token: str | None = None) -> LogFacts | None:
    """None for the output of another program, even if one of its lines quotes an event."""
    reader = _Reader(token)
    facts = reader.read(output)
    return facts if reader.has_bare_event or reader.events > 1 else None


class _Reader:
    def __init__(self, token: str | None) -> None:
        self._token = token
        self.facts = LogFacts()
        self.events = 0  # those that only pi prints
        self.has_bare_event = False  # one of them has nothing in front of it
        self._has_output = False
        self._damaged_line: int | None = None
        self._failed_prompt: str | None = None
        self._prefix = ""  # that of the run's agent_start
        self._container: str | None = None
        self._emits_settled = False
        self._running_tools = 0

    def read(self, log: BinaryIO) -> LogFacts:
        try:
            for event in loglines.events(log):
                self._count(event)
                if not (event.prefix and self._is_quotation(event)):
                    self._take(event)
            self._check_beginning()
        except UnreadableLog as error:
            return LogFacts(unreadable=str(error))
        self.facts.failed_prompt = self._failed_prompt
        return self.facts

    def _count(self, event: LoggedEvent) -> None:
        kind = event.fields.get("type")
        if kind in (DAMAGED_RUN, DAMAGED_MESSAGE):
            self.events += 1
        elif _only_pi_prints(event.fields):
            self.events += 1
            # Other programs print a `session` too, and pi's own has a version.
            is_doubtful = kind == "session" and "version" not in event.fields
            self.has_bare_event |= not (event.prefix or is_doubtful)

    def _check_beginning(self) -> None:
        facts = self.facts
        if self._has_output and not self.events:
            raise UnreadableLog(
                "this is not a pi log: it has output, but none of the events that "
                "`pi --mode json` prints"
            )
        if not facts.started and self._damaged_line:
            raise UnreadableLog(
                f"line {self._damaged_line} of the log has an event that cannot be read. "
                "Each event must be one JSON object on one line, as the agent prints it"
            )
        if not facts.started and facts.stop_reason not in (None, "error"):
            raise UnreadableLog(
                f"the log has a message in line {facts.line} and no agent_start, "
                "so its beginning is missing. Use the whole log"
            )

    def _take(self, event: LoggedEvent) -> None:
        facts = self.facts
        match event.fields:
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._take_message(message, event.line)
            case {"type": "turn_start"}:
                self.facts = LogFacts(started=facts.started)
            case {"type": "agent_start"}:
                # A retry starts before the run has finished. So this is another prompt.
                if facts.finished and (facts.aborted or not facts.ended_well):
                    self._failed_prompt = self._failed_prompt or _failure(facts, event.line)
                self.facts, self._prefix = LogFacts(started=True), event.prefix
            case {"type": "session"} if _only_pi_prints(event.fields):
                self.facts, self._failed_prompt = LogFacts(), None
            case {"type": "tool_execution_end", "result": {"terminate": True}}:
                # A call that was blocked can also end the run, and it has `isError`.
                self._running_tools -= not event.fields.get("isError")
                facts.ended_by_tool = facts.stop_reason == "toolUse" and self._running_tools <= 0
            case {"type": "agent_end"}:
                facts.finished = not (self._emits_settled or event.fields.get("willRetry"))
            case {"type": "agent_settled"}:
                facts.settled = facts.finished = self._emits_settled = True
                facts.aborted, facts.recovering = event.fields.get("aborted") is True, False
            case {"type": loglines.DAMAGED_MESSAGE} if not facts.finished:
                self.facts = LogFacts(started=facts.started, line=event.line, damaged=True)
            case {"type": loglines.DAMAGED_RUN}:
                self._damaged_line = self._damaged_line or event.line
            case {"type": loglines.OUTPUT}:
                self._has_output = True
            case _:
                self._take_recovery(event.fields)

    def _take_message(self, message: dict[str, Any], line: int) -> None:
        content = message.get("content")  # a very long message has lost its content
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        self.facts = LogFacts(
            started=self.facts.started,
            stop_reason=self._text(message.get("stopReason")),
            error_message=self._text(message.get("errorMessage")),
            line=line,
            empty="content" in message and all(map(_says_nothing, parts)),
        )
        self._running_tools = sum(
            isinstance(part, dict) and part.get("type") == "toolCall" for part in parts
        )

    def _take_recovery(self, fields: dict[str, Any]) -> None:
        """Take an event about what the agent does by itself after a run: retry, or summarise."""
        facts = self.facts
        match fields:
            case {"type": "auto_retry_start"} | {"type": "compaction_end", "willRetry": True}:
                facts.finished = facts.settled
            case {"type": "auto_retry_end", "success": False}:
                facts.retries_failed = True
            case {"type": "compaction_start", "reason": "overflow"} if facts.stop_reason != "stop":
                facts.recovering, facts.finished = not facts.settled, facts.settled
            case {"type": "compaction_end"} if facts.recovering:
                facts.recovering, facts.finished = False, not self._emits_settled
                if error := self._text(fields.get("errorMessage")):
                    facts.recovery_error = _WRAPPING.sub("", error)

    def _text(self, value: object) -> str | None:
        return redact_json(value, self._token)[:10_000] if isinstance(value, str) else None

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


def _only_pi_prints(fields: dict[str, Any]) -> bool:
    match fields:
        case {"type": "session"}:  # the first line of an invocation, and a common word
            return "version" in fields or fields.keys() <= {"type", "id", "timestamp", "cwd"}
        case {"type": "message_end", "message": {"stopReason": _}}:
            return True
    return fields.get("type") in ("agent_start", "agent_end", "agent_settled")


def _says_nothing(part: object) -> bool:
    match part:
        case {"type": "text", "text": str(text)}:
            return not text.strip()
        case {"type": "text", "text": None} | {"type": "thinking"}:
            return True
    return False


def _failure(facts: LogFacts, next_start: int) -> str:
    how = quote(facts.error_message, 300) if facts.error_message else "it got no full answer"
    return f"log line {facts.line or next_start}: {how}"
