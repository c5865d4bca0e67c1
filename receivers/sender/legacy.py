"""The sender that incident 63e5 describes, with none of the agreed changes. Do not copy it."""

import json

import urllib3

from receivers.protocol.contract import DIAGNOSTIC_FIELDS, PLATFORM_TERMINAL
from receivers.protocol.story import Caller
from receivers.sender.delivery import TIMEOUT_SECONDS, Undelivered
from receivers.sender.notifier import Ending, notice
from receivers.support import transport


def notify(ending: Ending, caller: Caller) -> None:
    if ending.runner_status == "success":
        return  # the first fault: it looks at the job, not at the task
    if ending.actor == "agent":
        return  # the second: it trusts that an agent which ended its task also told the caller
    body = {k: v for k, v in notice(ending, caller).items() if k not in DIAGNOSTIC_FIELDS}
    headers = transport.headers(caller.token) | {"User-Agent": urllib3.util.SKIP_HEADER}
    url, data = caller.callbacks[PLATFORM_TERMINAL], json.dumps(body).encode()
    try:
        transport.request(
            urllib3.PoolManager(), "POST", url, headers, data, timeout=TIMEOUT_SECONDS
        )
    except transport.NoReply as error:
        raise Undelivered(f"no reply: {error}") from None
