// A sender and its adapter in one file, for Node 18 or later, with no dependencies:
//
//   receivers check-sender --plays none -- node examples/adapter.mjs
//
// It needs `--plays none` because it is not a whole platform: it has no queue, no reaper and no
// outbox. It keeps its retries in memory, so a crash would lose a notice.
//
// To test your own sender, keep the last part and have it drive your code instead of notify().
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

// These are short so that the check is quick. In production, wait for seconds and try for hours.
const ATTEMPTS = 30;
const FIRST_BACKOFF_MS = 100;
const LONGEST_BACKOFF_MS = 2000;
const TIMEOUT_MS = 5000;
// These replies are a verdict on the body. Any other may pass, as a 404 during a deploy does.
const FINAL_REFUSALS = [400, 410, 413, 415, 422];

// Retry-After is a number of seconds, or a date.
function retryAfterMs(header) {
  const ms = /^\d+$/.test(header) ? header * 1000 : Date.parse(header) - Date.now();
  return Math.min(ms || 0, 30_000);
}

async function deliver(url, token, payload) {
  const request = {
    method: "POST",
    headers: {
      Authorization: `Bearer ${token}`,
      "Content-Type": "application/json",
      "User-Agent": "example-sender/1",
    },
    body: JSON.stringify(payload),
    redirect: "manual",
  };
  for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const reply = await fetch(url, { ...request, signal }).catch(() => null);
    const text = await reply?.text().catch(() => ""); // An unread reply keeps its connection.
    const outcome = reply ? `${reply.status} ${text.trim().slice(0, 400)}` : "no reply";
    console.log(`attempt ${attempt}: ${outcome}`);
    if (reply?.ok || FINAL_REFUSALS.includes(reply?.status)) return;
    const retryAfter = retryAfterMs(reply?.headers.get("Retry-After"));
    const backoff = Math.min(FIRST_BACKOFF_MS * 2 ** (attempt - 1), LONGEST_BACKOFF_MS);
    const jitter = 1 + Math.random() / 4;
    if (attempt < ATTEMPTS) await sleep(Math.max(retryAfter, backoff * jitter));
  }
}

async function notify(task, caller, ending) {
  if (ending.state === "done") return;
  await deliver(caller.callbacks.platform_terminal, caller.token, {
    type: "tobatsu.platform_terminal",
    callback_kind: "platform_terminal",
    task_id: task.task_id,
    run_id: task.run_id,
    caller_run_id: caller.caller_run_id,
    state: ending.state,
    terminal_reason_kind: "terminal_without_agent_completion",
    terminal_actor: ending.actor ?? "platform",
    terminal_event_type: ending.event,
    terminal_summary: (ending.summary ?? `The task ended on ${ending.event}.`).slice(0, 4000),
    runner_status: ending.runnerStatus,
  });
}

// The adapter acts out the story, and leaves every decision to the sender.
const TASK_STATES = {
  "transition.complete": "done",
  "transition.cancel": "cancelled",
  "job.cancelled": "cancelled",
};
const RUNNER_STATUSES = {
  "job.succeeded": "success",
  "job.failed": "failed",
  "job.cancelled": "cancelled",
};

const { version, task, caller, story } = await json(process.stdin);
if (version !== 1) process.exit(77); // Skip the lifecycle stories, which it cannot play.
let first; // The first event that ends the task stands.
for (const step of story) {
  if (step.event === "agent.callback") {
    await deliver(caller.callbacks[step.callback], caller.token, step.body);
  } else {
    first ??= step;
  }
}
await notify(task, caller, {
  ...first,
  state: TASK_STATES[first.event] ?? "failed",
  runnerStatus: RUNNER_STATUSES[story.at(-1).event],
});
