"""A receiver that shares no code with ours. One mistake or one allowed difference can be planted.

Its paths and reply bodies are its own. `quirk` names what is planted, with + between two names.
`offers` limits the fields that its read call returns beside `status`.
"""

import copy
import html
import json
import secrets
import select
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

FIELDS = ("turn", "closed_by", "result", "diagnostics", "closings", "events", "closed_at")
DIAGNOSTICS = ("terminal_actor", "terminal_event_type", "terminal_summary", "runner_status")
REQUIRED = ("task_id", "state", "terminal_reason_kind")
KIND = "terminal_without_agent_completion"
NOTICE = "platform_terminal"
CALLBACKS = {
    "mai": ["delivery_update", "delivery_result", "failed", NOTICE],
    "mb": ["result", "failed", NOTICE],
}
# Ways to get the comparison of a token or a task id wrong.
LOOSE = {
    "any": lambda sent, own: True,
    "optional": lambda sent, own: not sent or sent == own,
    "prefix": lambda sent, own: bool(sent) and own.startswith(sent),
    "suffix": lambda sent, own: bool(sent) and own.endswith(sent),
    "contains": lambda sent, own: own in sent,
    "first-8": lambda sent, own: sent[:8] == own[:8],
    "last-8": lambda sent, own: sent[-8:] == own[-8:],
    "any-case": lambda sent, own: sent.lower() == own.lower(),
}
STORED_AS = {
    "shortens": lambda text: text.replace("\0", "")[:500] + "…" * (len(text) > 500),
    "cuts-utf-16": lambda text: text.encode("utf-16-le")[:2000].decode("utf-16-le", "replace"),
    "cuts-bytes": lambda text: text.encode()[:4096].decode(errors="replace"),
    "escapes-html": html.escape,
    "garbles-the-end": lambda text: text[:30_000] + text[30_000:].replace("e", "?"),
}


class Refuse(Exception):
    pass


class Planted:
    def __init__(self, quirk, offers):
        self.quirks, self.offers = quirk.split("+"), offers
        self.pending, self.disk = [], {}
        self.connection = threading.local()  # Each connection has a thread.
        self.is_database_down, self.requests = False, 0
        self.runs, self.seen, self.lock = {}, set(), threading.Condition()

    def has(self, *quirks):
        return any(quirk in self.quirks for quirk in quirks)

    def any_of(self, conditions):
        return any(conditions.get(quirk) for quirk in self.quirks)

    def create(self, body):
        if self.has("uuid-column"):
            uuid.UUID(body["task_id"])
        if self.has("unique-task") and body["task_id"] in [
            r["task_id"] for r in self.runs.values()
        ]:
            raise ConnectionAbortedError
        profile = "mb" if body["profile"] == "mb" else "mai"
        number = len(self.runs) + 1
        run = self.runs[number] = {
            "id": number,
            "token": secrets.token_hex()
            if self.has("hex-token")
            else f"Tk{secrets.token_urlsafe()}/+=",
            "task_id": f"Task-{number:04}" if self.has("own-task-ids") else body["task_id"],
            "status": "running",
            "turn": "open" if profile == "mb" else None,
            "updates": 0,
            "closings": 0,
            "events": 0,
        } | dict.fromkeys(("closed_by", "result", "diagnostics", "closed_at"))
        place = "any" if self.has("one-url") else number
        urls = {name: f"/hook/{name}/{place}" for name in CALLBACKS[profile]}
        if self.has("token-in-url"):
            urls = {name: f"{url}?token={quote(run['token'])}" for name, url in urls.items()}
        if self.has("one-path"):
            urls = dict.fromkeys(urls, f"/hook/any/{place}")
        if self.has("no-failed-url"):
            del urls["failed"]
        if self.has("failed-at-the-results-url"):
            urls["failed"] = urls["delivery_result"]
        self.disk[number] = copy.deepcopy(run)
        tokens = {"token": run["token"]}
        if self.has("own-tokens"):
            tokens = {"tokens": {name: f"{name}.{run['token']}" for name in urls}}
        decoys = {
            "job_id": 7,
            "service_token": "the-service-token",
            "parent_task_id": str(uuid.UUID(int=7)),
        }
        return {"id": number, "task_id": run["task_id"], "callbacks": urls} | tokens | decoys

    def crash(self):
        self.pending.clear()
        if self.has("only-in-memory"):
            self.runs = dict.fromkeys(self.runs)
        if self.has("never-flushes"):
            self.runs = copy.deepcopy(self.disk)
        for run in filter(None, self.runs.values()):
            if self.has("fails-open-runs") and not run["closed_by"]:
                run["status"] = "failed"
            if self.has("diagnostics-in-memory"):
                run["diagnostics"] = None
            run["forgot_closing"] = self.has("closed-set-in-memory") and run["closed_by"]

    def crash_database(self):
        """It is down until a few callbacks have met the outage, so no test depends on a timer."""
        with self.lock:
            self.is_database_down, count = True, self.requests
            self.lock.wait_for(lambda: self.requests > count + 3, timeout=2)
            self.is_database_down = False

    def read(self, number):
        with self.lock:
            if not (run := copy.deepcopy(self.runs[int(number)])):
                return None
            if run["closed_by"]:
                self.runs[run["id"]]["was_read_closed"] = True
                self.lock.notify_all()
            # A late commit lands just after the next read, so no test depends on a timer.
            for commit in [each for each in self.pending if each[0]["id"] == run["id"]]:
                self.pending.remove(commit)
                self.apply(*commit)
        if self.has("other-status-names"):
            run["status"] = {"running": "queued", "done": "completed", "failed": "errored"}.get(
                run["status"], "queued"
            )
        if self.has("says-open") and run["status"] in ("running", "partial"):
            run["status"] = "open"
        if self.has("other-shapes"):
            run |= {"events": ["created"], "turn": {"number": 1}}
        shown = {name: run[name] for name in ("status", *self.offers)}
        if self.has("omits-nulls"):
            return {name: value for name, value in shown.items() if value is not None}
        return shown

    def hook(self, name, place, token, data):
        with self.lock:
            self.requests += 1
            self.lock.notify_all()
        if self.has("dies-on-nul") and (b"\\u0000" in data or "dead" in self.seen):
            self.seen.add("dead")
            raise ConnectionAbortedError
        if self.has("busy-six-times") and self.requests <= 6:
            return 503
        if self.has("busy-at-first") and data not in self.seen:
            self.seen.add(data)
            return 503
        try:
            body = json.loads(data.decode("latin-1" if self.has("latin-1") else "utf-8"))
        except ValueError:
            return 500 if self.has("crashes-on-bad-json") else 400
        if not isinstance(body, dict):
            return 422
        if (
            name == "any"
            and (name := body.get("type", "").removeprefix("tobatsu.")) not in CALLBACKS["mb"]
        ):
            return 404
        if name != NOTICE and body.get("callback_kind") == NOTICE and not self.has("any-route"):
            return 422
        if self.has("own-tokens"):
            token = token.removeprefix(f"{name}.") if token.startswith(f"{name}.") else "wrong"
        if place == "any" and self.has("finds-by-task-id") and name == NOTICE:
            run = next((r for r in self.runs.values() if r["task_id"] == body.get("task_id")), None)
            if run is None:
                return 404
        elif place == "any":
            run = next((run for run in self.runs.values() if run["token"] == token), None)
        else:
            run = self.runs[int(place)]
        if run is None:
            return 401
        if self.has("finds-by-run-id"):
            run = next((r for r in self.runs.values() if str(r["id"]) == body.get("run_id")), run)
        if self.has("closed-first") and run["closed_by"]:
            run["events"] += 1
            return 200
        try:
            self.check_token(run, name, token)
            if name == NOTICE:
                self.check_notice(run, body, data)
            else:
                self.check_business(run, name, body)
        except Refuse as refusal:
            if self.has("logs-refused-tokens"):
                with self.log.open("a") as log:
                    print("refused", token, file=log)
            if self.has("counts-refusals"):
                run["events"] += 1
            if self.has("refusal-stores") and not run["closed_by"]:
                run["diagnostics"] = {"terminal_summary": body.get("terminal_summary")}
            if self.has("applies-then-refuses") and refusal.args[0] == 409:
                self.apply(run, name, body, data)
            if self.has("refusal-counts-as-seen"):
                self.seen.add(data)
            if self.has("says-200-to-all"):
                return 200
            return refusal.args[0]
        if self.has("refusal-counts-as-seen") and data in self.seen:
            return 200
        if not run["closed_by"] and self.is_duplicate(run, name, body):
            return 200
        run_id = self.has("pins-run-id") and body.get("run_id")
        if run_id and run.setdefault("run_id", run_id) != run_id:
            return 409
        if self.is_database_down:
            return 200 if self.has("swallows-errors") else 404 if self.has("404-on-errors") else 500
        if self.has("drops-over-1-kb") and len(data) > 1000:
            return 200
        if self.has("drops-updates") and name == "delivery_update":
            return 200
        if self.has("shared-body") and name == NOTICE:
            body = self.newest_body(body)
        if self.has("commits-later"):
            self.pending.append((run, name, body, data))
            return 200
        return self.apply(run, name, body, data) or (204 if self.has("204") else 200)

    def is_duplicate(self, run, name, body):
        """A key that is stored apart from the run, before the run is written."""
        keys = {
            "dedup:task": name == NOTICE and run["task_id"],
            "dedup:run_id": name == NOTICE and body.get("run_id"),
            "dedup:kind": (run["id"], name),
            "dedup:request": (run["id"], json.dumps(body)),
        }
        with self.lock:
            for key in filter(None, map(keys.get, self.quirks)):
                if key in self.seen:
                    return True
                self.seen.add(key)
        return False

    def newest_body(self, body):
        """Keep the body on a shared object, and read it back once another request has come."""
        with self.lock:
            self.body = body
            self.lock.notify_all()
            self.lock.wait_for(lambda: self.body is not body, timeout=0.1)
            return self.body

    def same(self, what, sent, own):
        return sent == own or self.any_of(
            {f"{what}:{how}": test(sent, own) for how, test in LOOSE.items()}
        )

    def check_token(self, run, name, token):
        if self.has("crashes-without-token") and not token:
            raise ConnectionAbortedError
        cache = {"cache:token": self.seen, "cache:connection": vars(self.connection)}
        if token == run["token"]:
            run["is_trusted"] = True
            self.seen.add(token)
            vars(self.connection)[token] = True
        if any(token in cache[each] for each in cache if self.has(each)) or (
            self.has("cache:run") and run.get("is_trusted")
        ):
            return
        if not (
            (self.same("token", token, run["token"]) if name == NOTICE else token == run["token"])
            or (self.has("hex-token") and token.lower() == run["token"])
            or (
                self.has("token:any-run")
                and name == NOTICE
                and token in [r["token"] for r in self.runs.values()]
            )
            or (self.has("token:service") and name == NOTICE and token == "the-service-token")
            or (self.has("no-business-token") and name != NOTICE)
            or (self.has("no-update-token") and name == "delivery_update")
        ):
            raise Refuse(403 if self.has("403") and name == NOTICE else 401)

    def check_notice(self, run, body, data):
        summary = body.get("terminal_summary") or ""
        if self.has("state-defaults"):
            body.setdefault("state", "failed")
        if self.has("task-id-optional"):
            body.setdefault("task_id", run["task_id"])
        if not all(body.get(name) and isinstance(body[name], str) for name in REQUIRED):
            raise Refuse(500 if self.has("crashes-on-missing") else 422)
        known = {*REQUIRED, *DIAGNOSTICS, "type", "callback_kind", "run_id", "caller_run_id"}
        state, kind, task_id = body["state"], body["terminal_reason_kind"], body["task_id"]
        refusals = {
            "needs-diagnostics": "terminal_actor" not in body,
            "no-null": None in body.values(),
            "needs-run-id": "run_id" not in body,
            "no-unknown-fields": body.keys() - known,
            "no-nul": "\0" in summary,
            "128-kib": len(data) > 131_072,
            "100-kb": len(data) > 102_400,
            "60-kb": len(data) > 60_000,
            "known-actors-only": body.get("terminal_actor") not in ("agent", "user", "platform"),
            "no-cancelled": state == "cancelled",
            "no-platform-actor": body.get("terminal_actor") == "platform",
        }
        if self.any_of(refusals):
            raise Refuse(422)
        if state not in ("failed", "cancelled") and not self.has("state:any", f"state:{state}"):
            raise Refuse(400 if self.has("state:400") else 422)
        kinds = {
            "kind:any": True,
            "kind:deny-list": kind != "agent_failed",
            "kind:prefix": kind.startswith("terminal_"),
            "kind:agent_failed": kind == "agent_failed",
        }
        if kind != KIND and not self.any_of(kinds):
            raise Refuse(422)
        if self.has("uuid-column", "uuid-crash"):
            try:
                task_id = str(uuid.UUID(task_id))
            except ValueError:
                raise Refuse(422 if self.has("uuid-column") else 500) from None
        if not (
            self.same("task", task_id, run["task_id"])
            or (self.has("task:any-run") and task_id in [r["task_id"] for r in self.runs.values()])
            or (self.has("task:parent") and task_id == str(uuid.UUID(int=7)))
            or (self.has("task:not-if-cancelled") and state == "cancelled")
            or (self.has("task:not-after-update") and run["updates"])
        ):
            raise Refuse(422 if self.has("task:422") else 409)

    def check_business(self, run, name, body):
        own_body = self.has("own-body") and name.endswith("result")
        if own_body and not (body.get("kind") == "report" and "output" in body):
            raise Refuse(422)
        if self.has("few-updates") and run["updates"] >= 20 and name == "delivery_update":
            raise Refuse(409)
        if self.has("no-result-after-update") and run["updates"] and name == "delivery_result":
            raise Refuse(422)

    def apply(self, run, name, body, data):
        with self.lock:
            is_late = self.is_late(run, name)
            if self.has("slow"):
                time.sleep(0.01)
            if is_late:
                return self.late(run, name, body, data)
            run["events"] += 1
            self.seen.add((run["id"], data))
            if name == "delivery_update":
                run["updates"] += 1
                if self.has("keeps-first-text", "stores-updates"):
                    self.store(run, name, body)
                run["status"] = "done" if self.has("update-closes") else "partial"
            elif not (name == NOTICE and self.ignores(run, body)):
                self.close(run, name, body)
        return None

    def is_late(self, run, name):
        """Read the run. A callback with no lock then lets another one close it, before it writes.

        The callbacks wait for each other, so the race does not depend on the machine's speed. The
        timeout ends the wait of a callback that was sent alone.
        """
        unlocked = self.has("no-lock", "no-lock-keeps-status", f"no-lock:{name}")
        if unlocked and not run["closed_by"] and not run.get("in_race"):
            run["in_race"] = True
            self.lock.notify_all()
            self.lock.wait_for(lambda: run.get("was_read_closed"), timeout=0.5)
            return False
        if any(quirk.startswith("no-lock:") for quirk in self.quirks):
            self.lock.wait_for(lambda: run.get("in_race"), timeout=0.5)
        return run["closed_by"] is not None and not run.get("forgot_closing")

    def ignores(self, run, body):
        return self.any_of(
            {
                "ignores-notice": True,
                "update-suppresses": run["updates"],
                "many-updates-suppress": run["updates"] >= 10,
                "trusts-runner": body.get("runner_status") == "success",
                "ignores-user": body.get("terminal_actor") == "user",
            }
        )

    def close(self, run, name, body):
        if not (self.has("no-lock-keeps-status") and run["closed_by"]):
            run["status"] = "done" if name.endswith("result") else "failed"
            run["closed_by"] = "someone" if self.has("wrong-closed-by") else name
        if self.has("cancelled-status") and body.get("state") == "cancelled":
            run["status"] = "cancelled"
        if self.has(f"swapped:{name}"):
            run["status"] = "failed" if run["status"] == "done" else "done"
        run["closed_at"] = time.time()
        run["closings"] += 2 if self.has("closes-twice") else 1
        if run["turn"] and not self.has(f"turn-stays-open:{name}"):
            run["turn"] = "closed"
        self.store(run, name, body)
        if self.has("closes-the-newest-turn"):
            turns = [each for each in self.runs.values() if each["turn"] == "open"]
            for other in turns[-1:]:
                other["turn"] = "closed"
        if self.has("closes-every-run") and name == NOTICE:
            for other in self.runs.values():
                other["status"] = "failed"
        if self.has("closes-the-last-run-too") and run["id"] > 1:
            self.runs[run["id"] - 1]["status"] = "failed"

    def store(self, run, name, body):
        if name != NOTICE and self.has("drops-long-results") and len(str(body)) > 4000:
            return
        if name != NOTICE and self.has("keeps-first-text") and run["result"]:
            return
        if name != NOTICE:
            run["result"] = body.get("output") if self.has("own-body") else body
        elif self.has("drops-diagnostics"):
            run["diagnostics"] = {}
        else:
            run["diagnostics"] = {field: body.get(field) for field in ("state", *DIAGNOSTICS)}
            if summary := body.get("terminal_summary"):
                for quirk in STORED_AS.keys() & self.quirks:
                    run["diagnostics"]["terminal_summary"] = STORED_AS[quirk](summary)

    def late(self, run, name, body, data):
        is_repeat = (run["id"], data) in self.seen
        if self.has("records-then-409") and name != NOTICE:
            run["events"] += 1
            return 409
        if self.has("late-409") or (self.has("late-business-409") and name != NOTICE):
            return 409
        if not (
            self.has("late-unrecorded", f"late-unrecorded:{name}")
            or (self.has("repeat-unrecorded") and is_repeat)
        ):
            run["events"] += 1
        if self.has("failed-job-wins") and body.get("runner_status") == "failed":
            run["status"] = "failed"
        if self.has("last-wins") and name != "delivery_update":
            self.close(run, name, body)
        if self.has(f"late-stores:{name}"):
            self.store(run, name, body)
        if (
            self.has("late-fills-in")
            and name == NOTICE == run["closed_by"]
            and not run["diagnostics"]["terminal_actor"]
        ):
            self.store(run, name, body)
        if self.has("repeat-works-again") and is_repeat:
            run["closings"] += 1
        if self.has("late-closed-by"):
            run["closed_by"] = name
        if self.has("late-closed-at"):
            run["closed_at"] = time.time()
        if self.has("late-reopens-turn"):
            run["turn"] = "open"
        if self.has("late-update-reopens") and name == "delivery_update":
            run["status"] = "partial"
        if (
            self.has("result-beats-cancelled")
            and name.endswith("result")
            and (run["diagnostics"] or {}).get("state") == "cancelled"
        ):
            run["status"] = "done"
        if (
            self.has("third-wins")
            and run["events"] == 3
            and run["closed_by"] == "failed"
            and name == "result"
        ):
            run["status"] = "done"
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        planted = self.server.planted
        if self.path == "/crash":
            return self.answer(200, planted.crash())
        if self.path == "/crash-database":
            return self.answer(200, planted.crash_database())
        run = "/runs/" in self.path and planted.read(self.path.rpartition("/")[2])
        return self.answer(200 if run else 404, run)

    def do_POST(self):
        planted, data = self.server.planted, self.body()
        if self.path.endswith("/runs"):
            with planted.lock:
                return self.answer(201, planted.create(json.loads(data)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer").strip()
        if planted.has("no-charset") and self.headers["Content-Type"] != "application/json":
            return self.answer(415, {})
        if planted.has("stops-if-client-leaves"):
            if data in planted.seen:
                return self.answer(200, {})
            planted.seen.add(data)
            if select.select([self.connection], [], [], 0.5)[0]:
                return None
        self.close_connection |= planted.has("never-answers")
        if not planted.has("never-answers"):
            try:
                status = planted.hook(*self.path.partition("?")[0].split("/")[2:], token, data)
            except ConnectionAbortedError:
                self.close_connection = True
                return None
            said = {"said": "my own words"}
            if planted.has("shows-tokens"):
                said = {"said": f"my own words for {token}", "debug": planted.runs[1]["token"]}
            self.answer(status, said)
        return None

    def body(self):
        planted, data = self.server.planted, b""
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                data += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return b"" if planted.has("no-chunks") else data
        left = int(self.headers["Content-Length"])
        while left:
            piece = self.rfile.read1(left)
            left -= len(piece)
            data += (
                piece.decode(errors="replace").encode() if planted.has("decodes-pieces") else piece
            )
        return data

    def answer(self, status, body):
        data = (
            b"" if status == 204 else json.dumps(body).replace("/", "\\/").encode()
        )  # As PHP does.
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Listening(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # One case hangs up on purpose.
            super().handle_error(request, address)


@contextmanager
def planted(quirk="", offers=FIELDS):
    """Serve the receiver on a free port. The result has `url` and `runs`."""
    with Listening(("127.0.0.1", 0), Handler) as server:
        server.planted = Planted(quirk, offers)
        server.planted.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.planted
        finally:
            server.shutdown()
