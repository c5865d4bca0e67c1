"""The sender that incident 63e5 describes, with none of the agreed changes. Do not copy it."""

import urllib3

from receivers.contract.notice import Ending
from receivers.contract.rules import DIAGNOSTIC_FIELDS, PLATFORM_TERMINAL
from receivers.contract.story import Caller
from receivers.sender.notifier import encode, notice
from receivers.sender.retries import DEFAULT_POLICY, Undelivered
from receivers.support import transport


def notify(ending: Ending, caller: Caller) -> None:
    if ending.runner_status not in ("failed", "cancelled"):
        return  # The first mistake: it looks at the job, and not at the task.
    if ending.actor == "agent":
        return  # The second: it trusts that an agent which ended its task also told the caller.
    fields = notice(ending, caller.caller_run_id, caller.token)
    body = encode({k: v for k, v in fields.items() if k not in DIAGNOSTIC_FIELDS}).encode()
    headers = transport.headers(caller.token) | {"User-Agent": urllib3.util.SKIP_HEADER}
    url, timeout = caller.callbacks[PLATFORM_TERMINAL], DEFAULT_POLICY.timeout
    try:
        transport.request(urllib3.PoolManager(), "POST", url, headers, body, timeout=timeout)
    except transport.NoReply as error:
        raise Undelivered(f"no reply: {error}") from None
