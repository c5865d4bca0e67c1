"""Small event logs in the pi coding agent's format."""

import json

START, SETTLED = {"type": "agent_start"}, {"type": "agent_settled"}
SESSION = {"type": "session", "version": 3}


def assistant(stop_reason, error=None, text="ok"):
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    message |= {"stopReason": stop_reason} | ({"errorMessage": error} if error else {})
    return {"type": "message_end", "message": message}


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
