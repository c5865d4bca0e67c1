"""A small task platform with a queue, workers, a reaper and an outbox, and mistakes to plant in it.

It shares no code with the reference sender, so that the check is not graded by its own author.

    task_platform.py [MISTAKE ...] [NAME=VALUE ...]    play the story on standard input
    task_platform.py serve [MISTAKE ...]               print a URL, and play each story posted to it
"""

import json
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urljoin, urlsplit

HAS = {word for word in sys.argv[1:] if "=" not in word}.__contains__
SET = {"backoff": "0.1,0.4,1.6", "timeout": "10", "lag": "0"}
SET |= dict(word.split("=") for word in sys.argv[1:] if "=" in word)
BACKOFF = [float(wait) for wait in SET["backoff"].split(",") if wait]
WORKERS = threading.Semaphore(int(SET.get("workers", 1000)))
# What the tasks of a service share.
KEPT_CONNECTIONS, TOKEN_OF_HOST, CALLER_OF_RUN, NEWEST_SUMMARY = {}, {}, {}, {}
NOTIFIED_RUNS, DISABLED_HOSTS = set(), set()
FAILURES_IN_A_ROW, UNREAD_PAGES, RETRIES = Counter(), Counter(), Counter()
QUEUE_OF_HOST = defaultdict(threading.Lock)


def pick(usual, **by_mistake):
    """`usual`, or the value of a planted mistake. A keyword has _ where the mistake has -."""
    return next((v for name, v in by_mistake.items() if HAS(name.replace("_", "-"))), usual)


def http(method, url, token, data):
    headers = {"Content-Type": pick("application/json", plain_text="text/plain")}
    parts = urlsplit(url)
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if not HAS("no-agent"):
        headers["User-Agent"] = pick("platform/1", library_agent="python-requests/2.32")
    kept = KEPT_CONNECTIONS.pop(parts.netloc, None)
    timeout = pick(float(SET["timeout"]), no_timeout=None)
    connection = kept or HTTPConnection(parts.netloc, timeout=timeout)
    try:
        query = parts.query
        query = pick(query, no_query="", decodes_query=unquote(query), recodes_query=query.replace("%2F", "/"))  # fmt: skip
        target = parts.path + (f"?{query}" if query else "")
        connection.request(method, target, iter([data]) if HAS("chunked") else data, headers)
        reply = connection.getresponse()
        page = reply.read()
        UNREAD_PAGES[parts.netloc] += len(page) > 65_536
        if not page.startswith(b"{") and HAS("expects-json"):
            return 400, {}  # The parser's error is taken for a permanent one.
        if HAS("keeps-alive") and not reply.will_close:
            KEPT_CONNECTIONS[parts.netloc] = connection
        return reply.status, reply.headers
    except ConnectionRefusedError:
        return "refused", {}
    except TimeoutError:
        return "timeout", {}
    except (OSError, HTTPException):
        return "stale" if kept else "lost", {}
    finally:
        if KEPT_CONNECTIONS.get(parts.netloc) is not connection:
            connection.close()


def should_retry(status):
    no_reply = isinstance(status, str)
    usual = no_reply or (status >= 300 and status not in (400, 410, 413, 415, 422))
    return pick(
        usual,
        only_503=status == 503,
        only_500_503=usual and status not in (502, 504, 520),
        only_standard_5xx=usual and status != 520,
        no_retry_on_drop=usual and status != "lost",
        no_retry_on_stale=usual and status != "stale",
        no_retry_on_refusal=usual and status != "refused",
        no_retry_on_timeout=usual and status != "timeout",
        no_429=usual and status != 429,
        retries_4xx=no_reply or status >= 400,
        retries_422=usual or status == 422,
        stops_on_4xx=no_reply or status >= 500 or status in (408, 429),
        only_200=no_reply or status != 200,
        never_marks_sent=True,
    )


def asked_wait(status, header):
    if not header or HAS("ignores-retry-after") or (HAS("retry-after-429-only") and status != 429):
        return 0
    if header.isdigit() or HAS("int-retry-after"):
        return int(header)
    return 0 if HAS("ignores-date") else parsedate_to_datetime(header).timestamp() - time.time()


class Letter:
    """A callback that waits in the outbox."""

    def __init__(self, url, token, body):
        self.url, self.token, self.body, self.attempts = url, token, body, 0
        Letter.newest = self

    def attempt(self):
        """The seconds until the next attempt, or None."""
        self.attempts += 1
        body = self.body | pick({}, changing_body={"attempt": self.attempts})
        data = json.dumps(body, sort_keys=HAS("reorders-keys") and self.attempts > 1).encode()
        if HAS("cuts-bytes") and "terminal_summary" in body:
            cut = body["terminal_summary"].encode(errors="replace")[:1001].decode("latin-1")
            data = json.dumps(body | {"terminal_summary": cut}, ensure_ascii=False).encode(
                "latin-1"
            )
        host = urlsplit(self.url).netloc
        if self.is_held_back(host):
            return None
        data = pick(data, cut_json=data[:-1], spent_stream=data * (self.attempts == 1))
        print("sending with", self.token, flush=True)
        with nullcontext() if HAS("sleeps-in-worker") else WORKERS:
            time.sleep(float(SET.get("work", 0)))
            status, headers = http(pick("POST", puts="PUT"), self.url, self.token, data)
        FAILURES_IN_A_ROW[host] = 0 if status == 200 else FAILURES_IN_A_ROW[host] + 1
        if status == 410:
            DISABLED_HOSTS.add(host)
        if "Location" in headers and HAS(f"follows-{status}"):
            url = urljoin(self.url, headers["Location"])
            http(*(("POST", url, self.token, data) if status == 307 else ("GET", url, None, b"")))
        if status == 413 and HAS("cuts-after-413"):
            self.body["terminal_summary"] = self.body["terminal_summary"][:1000]
            return 0
        if HAS("hangs") and self.attempts == 2:
            time.sleep(300)
        if not should_retry(status) or (self.attempts > len(BACKOFF) and not HAS("endless")):
            return None
        backoff = BACKOFF[min(self.attempts, len(BACKOFF)) - 1]
        return max(backoff, asked_wait(status, headers.get("Retry-After")))

    def is_held_back(self, host):
        RETRIES["all"] += self.attempts > 1
        return pick(
            False,
            breaker=FAILURES_IN_A_ROW[host] >= 8,
            leaks_connections=UNREAD_PAGES[host] >= 32,
            retry_budget=self.attempts > 1 and RETRIES["all"] > 30,
            disables_host=host in DISABLED_HOSTS,
            refuses_nul="\0" in self.body.get("terminal_summary", ""),
        )

    def deliver(self):
        queue = QUEUE_OF_HOST[urlsplit(self.url).netloc]
        with pick(nullcontext(), sleeps_in_worker=WORKERS, one_queue_per_host=queue):
            while (wait := self.attempt()) is not None:
                time.sleep(wait)
                if HAS("one-cursor") and Letter.newest is not self:
                    return  # The newest letter's success has moved the cursor past this one.


class Task:
    def __init__(self, ids, caller):
        self.ids, self.caller = ids, caller
        self.state, self.cause, self.has_called_back = None, None, False

    def end(self, state, cause):
        overrides = pick(False, last_transition=True, failure_wins=state == "failed", cancel_wins=state == "cancelled", completion_wins=state == "done")  # fmt: skip
        if not self.state or (overrides and cause["event"].startswith("transition.")):
            self.state, self.cause = state, cause


class Platform:
    def __init__(self, script):
        self.service_token = script["service_token"]
        self.task = self.latest = Task(script["task"], script["caller"])
        self.outbox = []
        if HAS("own-ids") or HAS("own-ids-unannounced"):
            self.task.ids = {
                "task_id": "minted",
                "job_id": "j9",
                "parent_task_id": "p",
                "run_id": "r9",
            }
        if HAS("own-ids"):
            patch = {"task_id": "minted", "decoys": {"job_id": "j9"}}
            http("PATCH", script["caller"]["control_url"], None, json.dumps(patch).encode())

    def play(self, story):
        time.sleep(float(SET["lag"]))
        for step in story:
            getattr(self, step["event"].split(".")[0])(step)
        if not any(step["event"].startswith("job.") for step in story) and not HAS(
            "quiet-in-queue"
        ):
            self.notify(self.task, "not_started")
        for letter in self.outbox:
            letter.deliver()
        self.afterthoughts()

    def agent(self, step):
        self.task.has_called_back = True
        if not HAS("no-agent-callbacks"):
            caller = self.task.caller
            body = step["body"] | pick({}, token_in_business={"auth": caller["token"]})
            Letter(caller["callbacks"][step["callback"]], caller["token"], body).deliver()

    def transition(self, step):
        states = {"complete": "done", "fail": "failed", "cancel": "cancelled"}
        self.task.end(states[step["event"].split(".")[1]], step)

    def job(self, step):
        task, how = self.task, step["event"].split(".")[1]
        if how == "retried":
            self.was_retried = True
            if HAS("notifies-each-attempt"):
                self.notify_early(task.ids, {"event": "job.failed"})
        elif how == "lost":
            self.reap()
        else:
            if HAS("job-cancel-wins") and how == "cancelled":
                task.state = "cancelled"
                task.cause = task.cause or step
            task.end("cancelled" if how == "cancelled" else "failed", step)
            if not (HAS("quiet-after-retry") and hasattr(self, "was_retried")):
                self.notify(task, {"succeeded": "success"}.get(how, how))

    def reap(self):
        if self.task.state and HAS("reaps-only-running"):
            return
        if HAS("reaps-done-tasks"):
            self.task.state = None
        self.task.end("failed", {"event": "lease.expired", "actor": "reaper"})
        if not HAS("silent-reaper"):
            self.notify(self.task, pick("unknown", reaper_has_no_status=None))

    def child(self, step):
        caller = self.task.caller
        if HAS("child-notifies"):
            self.notify_early(self.task.ids, {"event": "job.failed"})
        if HAS("child-notifies-as-itself"):
            self.notify_early(self.task.ids | {"task_id": "child"}, {"event": "job.failed"})
        if HAS("child-posts-failed"):
            Letter(caller["callbacks"]["failed"], caller["token"], {}).deliver()

    def sibling(self, step):
        self.latest = Task(step["task"], step["caller"])

    def sender(self, step):
        """A crash loses whatever is only in memory."""
        if step["when"] != "before-send":
            self.outbox[0].attempt()
        loses = {
            "before-send": "two-transactions",
            "during-send": "claims-for-ever",
            "between-attempts": "retries-in-memory",
        }
        if HAS(loses[step["when"]]):
            self.outbox.clear()

    def notify_early(self, ids, cause):
        early = Task(ids, self.task.caller)
        early.end("failed", cause)
        self.letter(early, "failed").deliver()

    def notify(self, task, runner_status):
        by_agent, ended_badly = task.cause.get("actor") == "agent", task.state != "done"
        self.runner_status = runner_status
        is_first = task.caller["caller_run_id"] not in NOTIFIED_RUNS
        NOTIFIED_RUNS.add(task.caller["caller_run_id"])
        if pick(
            ended_badly,
            job_triggered=runner_status != "success",
            suppresses_agent=ended_badly and not by_agent,
            suppresses_business=ended_badly and not task.has_called_back,
            quiet_on_agent_cancel=ended_badly and not (by_agent and task.state == "cancelled"),
            quiet_on_user_failure=ended_badly and (task.state, task.cause.get("actor")) != ("failed", "user"),
            ignores_cancel=task.state == "failed",
            once_per_run_id=ended_badly and is_first,
            always=True,
        ):  # fmt: skip
            if HAS("falls-back"):
                self.letter(task, runner_status, terminal_reason_kind="agent_failed").attempt()
            self.outbox.append(self.letter(task, runner_status))
            if HAS("notifies-every-run"):
                self.notify_sibling()

    def notify_sibling(self):
        self.latest.end("failed", self.task.cause)
        self.outbox.append(self.letter(self.latest, "failed"))

    def afterthoughts(self):
        if HAS("contradicts") or HAS("late-notice") or HAS("sends-twice"):
            time.sleep(float(SET.get("after", 0)))
            changes = pick({}, contradicts={"state": "cancelled"})
            self.letter(self.task, self.runner_status, **changes).deliver()

    def letter(self, task, runner_status, **changes):
        ids, summary = task.ids, task.cause.get("summary", "it ended")
        summary = pick(summary[:4000], whole_summary=summary, cuts_characters=summary[:900_000])
        if "summary" in task.cause:
            NEWEST_SUMMARY["any"] = summary
        summary = pick(summary, stale_summary=NEWEST_SUMMARY.get("any", summary))
        first = CALLER_OF_RUN.setdefault(task.caller["caller_run_id"], task.caller)
        caller = pick(task.caller, one_caller_variable=self.latest.caller)
        caller = pick(caller, caller_per_run_id=first)
        body = {
            "type": pick("tobatsu.platform_terminal", no_type=None),
            "callback_kind": pick("platform_terminal", wrong_kind="business_terminal"),
            "task_id": pick(ids["task_id"], job_id=ids["job_id"], parent_id=ids["parent_task_id"], lower_case_id=ids["task_id"].lower(), null_id=None),
            "run_id": pick(ids["run_id"], no_run_id=None, job_as_run=ids["job_id"], task_as_run=ids["task_id"], caller_as_run=caller["caller_run_id"]),
            "caller_run_id": pick(caller["caller_run_id"], wrong_caller=ids["run_id"]),
            "state": pick("failed" if task.state == "done" else task.state, canceled="canceled", always_failed="failed"),
            "terminal_reason_kind": pick("terminal_without_agent_completion", agent_failed="agent_failed"),
            "terminal_actor": pick(task.cause.get("actor", "platform"), no_actor=None, own_words=pick("worker", always_agent="agent") if task.cause.get("actor") != "agent" else "agent"),
            "terminal_event_type": pick(task.cause["event"], job_as_event="job.succeeded", always_transition_fail="transition.fail"),
            "terminal_summary": pick(
                summary,
                canned_summary="something went wrong",
                blank_summary=" ",
                ascii_summary=summary.encode("ascii", "replace").decode(),
                latin_summary=summary.encode(errors="replace").decode("latin-1"),
                mends_emoji=summary.replace("\ud83d", "\ufffd"),
                replaces_nul=summary.replace("\0", "\ufffd"),
                drops_nul=summary.replace("\0", ""),
                ends_at_nul=summary.partition("\0")[0],
                keeps_tail="…" + summary[-1000:],
                token_in_summary=f"{summary} (Bearer {caller['token']})",
            ),
            "runner_status": pick(runner_status, runner_from_task=task.state, always_success="success", sends_at_transition="running", own_status="finished"),
            "config": pick(None, dumps_config={"auth": self.service_token}),
        }  # fmt: skip
        body = {name: value for name, value in (body | changes).items() if value is not None}
        url = caller["callbacks"]["platform_terminal"]
        url = pick(url, wrong_url=url.replace("_terminal", "-terminal"), trailing_slash=url + "/")
        url = pick(url, token_in_url=f"{url}?token={caller['token']}")
        url = pick(url, short_url_column=url[:255])
        url = pick(url, wrong_route=caller["callbacks"]["failed"])
        token = pick(caller["token"], service_token=self.service_token, short_token_column=caller["token"][:1024])  # fmt: skip
        token = pick(token, token_per_host=TOKEN_OF_HOST.setdefault(urlsplit(url).netloc, token))
        return Letter(url, token, body)


def serve():
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Intake(BaseHTTPRequestHandler):
        def do_POST(self):
            script = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            threading.Thread(target=Platform(script).play, args=[script["story"]]).start()
            self.send_response_only(202)
            self.end_headers()

    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Intake)
    print(f"http://127.0.0.1:{server.server_port}/stories", flush=True)
    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    server.serve_forever()


if HAS("serve"):
    serve()
else:
    story = json.load(sys.stdin)
    if not (HAS("background") and os.fork()):
        Platform(story).play(story["story"])
