"""The output of the pi coding agent with `--mode json`.

Only a few fields of a few events are used. Message text and tool arguments never are: they can say
anything, and the agent repairs arguments that were cut short so that they look whole.
"""

import re
from typing import Any

from receivers.step.agents.reader import LogFacts, Reader
from receivers.step.loglines import Fragment, LoggedEvent, UnreadableLog

_MESSAGE_END = re.compile(r'"type"\s*:\s*"message_end(?!.{0,30}"role"\s*:\s*"(?!assis))')
_WRAPPING = re.compile(r"^(?:[\w -]+ failed: )+")


class PiReader(Reader):
    AGENT = "pi"
    MENTION = re.compile(r'"type\\?"\s*:\s*\\?"agent_(start|end|settled)')

    def __init__(self, token: str | None) -> None:
        super().__init__(token)
        self._failed_prompt: str | None = None
        self._emits_settled = False
        self._running_tools = 0

    def take(self, event: LoggedEvent) -> None:
        if _only_pi_prints(event.fields):
            self.events += 1
            # Other programs print a `session` too, and pi's own has a version.
            is_doubtful = event.fields["type"] == "session" and "version" not in event.fields
            self._is_log |= not (event.prefix or is_doubtful)
        if not (event.prefix and self._is_quotation(event)):
            self._take(event)

    def take_fragment(self, fragment: Fragment) -> None:
        super().take_fragment(fragment)
        if not fragment.is_wrapped and _MESSAGE_END.search(fragment.text):
            self.events += 1
            if not self.facts.finished:
                self.facts = LogFacts(started=self.facts.started, line=fragment.line, damaged=True)

    def conclude(self) -> LogFacts:
        facts = super().conclude()
        if not facts.started and facts.stop_reason not in (None, "error"):
            raise UnreadableLog(
                f"the log has a message in line {facts.line} and no agent_start, "
                "so its beginning is missing. Use the whole log"
            )
        facts.failed_prompt = self._failed_prompt
        return facts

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
                    self._failed_prompt = self._failed_prompt or facts.failure(event.line)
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

    def _is_quotation(self, event: LoggedEvent) -> bool:
        match event.fields:
            case {"type": "agent_start"}:
                self._check_container(event)
            case {"message": {"stopReason": "error" | "aborted"}} | {"aborted": True}:
                return False
            # After a good ending, only a new turn shows that the agent really ran again.
            case {"type": "turn_start"} if self.facts.ended_well:
                self._prefix = event.prefix
        decided = self.facts.finished or self.facts.stop_reason in ("error", "aborted")
        return decided and self._has_unusual_prefix(event)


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
