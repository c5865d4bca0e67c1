"""An adapter around a small sender that has the one flaw named on its command line.

It shares no code with the reference sender, so that the suite is not graded by its own author.
"""

import json
import sys
import time
from http.client import HTTPConnection, HTTPException
from urllib.parse import urljoin, urlsplit

FLAW = sys.argv[1]
script = json.load(sys.stdin)
task, caller, story = script["task"], script["caller"], script["story"]


def once(url, body, method="POST"):
    token = script["service_token"] if FLAW == "service-token" else caller["token"]
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "text/plain" if FLAW == "plain-text" else "application/json",
        "User-Agent": "python-requests/2.32" if FLAW == "library-agent" else "flawed/1",
    }
    if FLAW == "no-agent":
        del headers["User-Agent"]
    print("sending with", token)
    connection = HTTPConnection(urlsplit(url).netloc)
    data = json.dumps(body)[:-1] if FLAW == "cut-json" else json.dumps(body)
    try:
        connection.request(method, urlsplit(url).path, data, headers)
        reply = connection.getresponse()
        return reply.status, reply.headers
    except (OSError, HTTPException):
        return None, {}


def deliver(url, body):
    for attempt in range(
        {"no-retry": 1, "one-retry": 2, "endless": 99, "patient": 99}.get(FLAW, 3)
    ):
        if FLAW == "changing-body":
            body["attempt"] = attempt
        status, headers = once(url, body)
        if status == 307 and FLAW == "follows-redirect":
            once(urljoin(url, headers["Location"]), body)
        again = status is None or status >= 500 or status in (408, 429)
        again = {
            "no-retry-on-drop": again and status is not None,
            "only-503": status == 503,
            "no-429": again and status != 429,
            "retries-4xx": status != 200,
        }.get(FLAW, again)
        if not again:
            return
        asked = 0 if FLAW == "ignores-retry-after" else int(headers.get("Retry-After", 0))
        time.sleep({"no-backoff": 0, "patient": 0.5}.get(FLAW, max(asked, 0.05)))


if FLAW in ("own-ids", "own-ids-unannounced"):
    task["task_id"] = "minted-by-the-sender"
    if FLAW == "own-ids":
        once(caller["control_url"], {"task_id": task["task_id"]}, "PATCH")

posted = [step for step in story if step["event"] == "agent.callback"]
for step in [] if FLAW == "no-agent-callbacks" else posted:
    deliver(caller["callbacks"][step["callback"]], step["body"])

endings = [step for step in story if step not in posted]
first, job = endings[-2 if FLAW == "last-transition" else 0], story[-1]["event"]
state = {"complete": "done", "cancel": "cancelled", "cancelled": "cancelled"}.get(
    first["event"].split(".")[1], "failed"
)
if FLAW == "job-cancel-wins" and job == "job.cancelled":
    state = "cancelled"
if FLAW == "failure-wins" and any(step["event"] == "transition.fail" for step in endings):
    state = "failed"
due = {
    "quiet-on-agent-cancel": state == "failed" or first.get("actor") != "agent",
    "job-triggered": job != "job.succeeded",
    "suppresses-agent": state != "done" and first.get("actor") != "agent",
    "suppresses-business": state != "done" and not posted,
    "ignores-cancel": state == "failed",
    "always": True,
}.get(FLAW, state != "done")

summary = first.get("summary", "it ended")
notice = {
    "task_id": task["task_id"],
    "caller_run_id": caller["caller_run_id"],
    "state": "failed" if state == "done" else state,
    "terminal_reason_kind": "terminal_without_agent_completion",
    "terminal_actor": first.get("actor", "platform"),
    "terminal_event_type": first["event"],
    "terminal_summary": summary,
    "runner_status": {"job.succeeded": "success"}.get(job, job.split(".")[1]),
}
notice |= {
    "job-id": {"task_id": task["job_id"]},
    "parent-id": {"task_id": task["parent_task_id"]},
    "lower-case-id": {"task_id": task["task_id"].lower()},
    "null-id": {"task_id": None},
    "canceled": {"state": "canceled"},
    "always-failed": {"state": "failed"},
    "agent-failed": {"terminal_reason_kind": "agent_failed"},
    "wrong-caller": {"caller_run_id": task["run_id"]},
    "no-actor": {"terminal_actor": None},
    "runner-from-task": {"runner_status": state},
    "canned-summary": {"terminal_summary": "something went wrong"},
    "blank-summary": {"terminal_summary": " "},
    "ascii-summary": {"terminal_summary": summary.encode("ascii", "replace").decode()},
    "mends-emoji": {"terminal_summary": summary.replace("\ud83d", "\ufffd")},
    "keeps-tail": {"terminal_summary": "…" + summary[-1000:]},
}.get(FLAW, {})

url = caller["callbacks"]["platform_terminal"]
if due:
    if FLAW == "falls-back":
        once(url, notice | {"terminal_reason_kind": "agent_failed"})
    deliver(url.replace("_terminal", "-terminal") if FLAW == "wrong-url" else url, notice)
