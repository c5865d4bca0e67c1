// A sender and its adapter in one file, for Node 18 or later, with no dependencies:
//
//   receivers check-sender -- node examples/adapter.mjs
//
// To test your own sender, keep the last part and have it drive your code instead of notify().
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const ATTEMPTS = 4;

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
    const signal = AbortSignal.timeout(10_000);
    const reply = await fetch(url, { ...request, signal }).catch(() => null);
    console.log(`attempt ${attempt}: ${reply ? `${reply.status} ${await reply.text()}` : "no reply"}`);
    if (reply && reply.status < 500 && ![408, 429].includes(reply.status)) return;
    const retryAfter = Math.min(Number(reply?.headers.get("Retry-After")) || 0, 30) * 1000;
    const backoff = 25 * 2 ** attempt * (1 + Math.random());
    if (attempt < ATTEMPTS) await sleep(Math.max(retryAfter, backoff));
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

// The adapter: live through the story, and leave every decision to the sender.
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

const { task, caller, story } = await json(process.stdin);
let first; // the first event that ends the task stands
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
