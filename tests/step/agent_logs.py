"""Small event logs in the pi coding agent's format."""

import io
import json

from receivers.step import eventlog
from receivers.step.deliverables import Found
from receivers.step.judge import Evidence, judge

OUTPUT = "tasks/01_draft/output.md"
THERE, MISSING = Found(OUTPUT, None, 5, "digest"), Found(OUTPUT, "missing")
START, SETTLED = {"type": "agent_start"}, {"type": "agent_settled"}
SESSION = {"type": "session", "version": 3}


def assistant(stop_reason, error=None, text="ok"):
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    message |= {"stopReason": stop_reason} | ({"errorMessage": error} if error else {})
    return {"type": "message_end", "message": message}


def reply(*content):
    return {"type": "message_end", "message": {"role": "assistant", "content": content, "stopReason": "stop"}}  # fmt: skip


def calling(tools):
    event = assistant("toolUse")
    event["message"]["content"] += [{"type": "toolCall"}] * tools
    return event


def tool_end(terminate=True, is_error=False, text="ok"):
    result = {"content": [{"type": "text", "text": text}], "terminate": terminate}
    return {"type": "tool_execution_end", "result": result, "isError": is_error}


def judged(events, exit_code=0, found=THERE):
    facts = None if events is None else eventlog.read(io.BytesIO(events))
    judgement = judge(Evidence(exit_code, [found], facts))
    return f"{judgement.verdict} {judgement.code}"


def log(*events):
    lines = (
        each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in events
    )
    return "".join(f"{line}\n" for line in lines).encode()


def failing(error):
    return log(SESSION, START, assistant("error", error), SETTLED)


GOOD = log(SESSION, START, assistant("toolUse"), assistant("stop"), SETTLED)
INCIDENT = log(
    *(SESSION, START, assistant("error", "terminated")),
    *[{"type": "auto_retry_start"}, START, assistant("error", "Connection error.")] * 3,
    *({"type": "auto_retry_end", "success": False}, SETTLED),
)
