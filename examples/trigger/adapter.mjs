// A platform with no code that sends a notice. It only changes its tasks table, through psql, and
// the trigger does the rest. check.sh runs this file as an adapter. It needs Node 20 or later.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const { RECEIVERS_OUTBOX_DATABASE, WORKER_PID_FILE } = process.env;
const TASK_STATES = {
  "transition.complete": "done",
  "transition.fail": "failed",
  "transition.cancel": "cancelled",
  // With no transition, the job's end decides. Exit 0 alone is not success.
  "job.succeeded": "failed",
  "job.failed": "failed",
  "job.cancelled": "cancelled",
  "job.lost": "failed",
};
const RUNNER_STATUSES = {
  "job.succeeded": "success",
  "job.failed": "failed",
  "job.cancelled": "cancelled",
  "job.lost": "lost",
};

// Values travel in base64, so none can be read as SQL. PostgreSQL's text cannot hold a NUL.
function literal(value) {
  if (value == null) return "NULL";
  const encoded = Buffer.from(value.replaceAll("\0", "\ufffd")).toString("base64");
  return `convert_from(decode('${encoded}', 'base64'), 'UTF8')`;
}

function sql(parts, ...values) {
  const input = String.raw({ raw: parts }, ...values.map(literal));
  const options = ["-XqAt", "-v", "ON_ERROR_STOP=1", RECEIVERS_OUTBOX_DATABASE];
  return execFileSync("psql", options, { input, encoding: "utf8" }).trim();
}

function start(task, caller) {
  sql`INSERT INTO tasks (id, run_id, callback_url, callback_token, caller_run_id)
      VALUES (${task.task_id}, ${task.run_id}, ${caller.callbacks.platform_terminal},
        ${caller.token}, ${caller.caller_run_id})`;
}

// The first ending stands. The job's end may come later, and then adds only its own status.
function end(id, { event, actor = "platform", summary }) {
  const status = RUNNER_STATUSES[event];
  sql`UPDATE tasks SET runner_status = ${status} WHERE id = ${id} AND state <> 'running';
      UPDATE tasks SET state = ${TASK_STATES[event]}, ended_by = ${actor}, end_event = ${event},
        summary = ${summary}, runner_status = ${status}
      WHERE id = ${id} AND state = 'running'`;
}

// The agent is another program, and posts its own business callbacks.
async function agentPosts(url, token, body) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body), redirect: "manual" };
  for (let attempt = 1; attempt <= 20; attempt++) {
    const signal = AbortSignal.timeout(5000);
    const reply = await fetch(url, { ...request, signal }).catch(() => null);
    await reply?.body?.cancel();
    if (reply?.ok) return;
    await sleep(1000);
  }
}

// Only a test looks into the worker's own tables, to kill it at the right moment.
async function waitForCrashPoint(id, when) {
  const isReached = () =>
    sql`SELECT count(*) FROM callback_queue WHERE task_id = ${id}
        AND attempts > 0 AND (lease IS NULL) = (${when} = 'between-attempts')` !== "0";
  const deadline = Date.now() + 10_000;
  while (Date.now() < deadline && !isReached()) await sleep(50);
  await sleep(200); // By now, a request that the worker has begun has reached the receiver.
}

const { task, caller, story } = await json(process.stdin);
const crash = story.find((step) => step.event === "sender.crash")?.when;
const worker = crash && Number(readFileSync(WORKER_PID_FILE, "utf8"));
const siblings = story.filter((step) => step.event === "sibling.started");

start(task, caller);
if (crash === "before-send") process.kill(worker, "SIGSTOP");
for (const step of story) {
  if (step.event === "agent.callback") {
    await agentPosts(caller.callbacks[step.callback], caller.token, step.body);
  } else if (step.event === "sibling.started") {
    start(step.task, step.caller);
  } else if (step.event === "child.failed") {
    sql`INSERT INTO tasks (id, state) VALUES (gen_random_uuid(), 'failed')`;
  } else if (step.event in TASK_STATES) {
    end(task.task_id, step);
  }
}
for (const sibling of siblings) end(sibling.task.task_id, { event: "transition.complete" });
if (crash && crash !== "before-send") await waitForCrashPoint(task.task_id, crash);
if (crash) process.kill(worker, "SIGKILL"); // check.sh starts it again.
