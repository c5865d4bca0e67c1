// A receiver for both profiles in one file, for Node 18 or later, with no dependencies:
//
//   node examples/receiver.mjs 8970
//   receivers check-receiver --url http://127.0.0.1:8970 --profile mai --profile mb --strict
//
// It keeps its runs in memory, and its test routes are open to anyone. Read it; do not deploy it.
import { createHash, randomUUID, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const NOTICE = "platform_terminal";
// The status that each callback gives to an open run.
const PROFILES = new Map([
  ["mai", { delivery_update: "partial", delivery_result: "done", failed: "failed", [NOTICE]: "failed" }],
  ["mb", { result: "done", failed: "failed", [NOTICE]: "failed" }],
]);
const REASON_KINDS = ["terminal_without_agent_completion"];

const runs = new Map();
const digest = (text) => createHash("sha256").update(text).digest();

function create({ profile, task_id }) {
  const moves = PROFILES.get(profile);
  if (!moves) return [422, { error: "profile must be mai or mb" }];
  const [id, token] = [randomUUID(), randomUUID()];
  const state = { status: "running", turn: profile === "mb" ? "open" : null, closings: 0, events: 0 };
  runs.set(id, { moves, task_id, authorization: digest(`Bearer ${token}`), state });
  const callbacks = Object.fromEntries(Object.keys(moves).map((name) => [name, `/hooks/${id}/${name}`]));
  return [201, { id, token, callbacks }];
}

function refusal(run, name, authorization, body) {
  if (!timingSafeEqual(digest(authorization), run.authorization)) return [401, "wrong token"];
  if (!body || typeof body !== "object" || Array.isArray(body)) return [400, "send a JSON object"];
  if (name !== NOTICE) return null;
  if (typeof body.task_id !== "string") return [422, "task_id is required"];
  if (!["failed", "cancelled"].includes(body.state)) return [422, "state must be failed or cancelled"];
  if (!REASON_KINDS.includes(body.terminal_reason_kind)) return [422, "unknown terminal_reason_kind"];
  if (body.task_id !== run.task_id) return [409, "task_id is not this run's"];
  return null;
}

// There is no `await` between reading the status and writing it, so only one callback can close the
// run. With a database, do this in one transaction that locks the run's row.
function apply({ state, moves }, name, body) {
  state.events += 1;
  if (["done", "failed"].includes(state.status)) return; // A late callback is only recorded.
  state.status = moves[name];
  if (state.status === "partial") return;
  state.closed_by = name;
  state.closings += 1;
  state.turn &&= "closed";
  state[name === NOTICE ? "diagnostics" : "result"] = body;
}

async function route(request) {
  const body = await json(request).catch(() => null);
  const line = `${request.method} ${request.url}`;
  if (line === "POST /_control/runs") return create(body ?? {});
  const read = runs.get(line.match(/^GET \/_control\/runs\/([^/]+)$/)?.[1]);
  if (read) return [200, read.state];

  const [, id, name] = line.match(/^POST \/hooks\/([^/]+)\/([^/]+)$/) ?? [];
  const run = runs.get(id);
  if (!run || !Object.hasOwn(run.moves, name)) return [404, { error: "not found" }];
  const [status, error] = refusal(run, name, request.headers.authorization ?? "", body) ?? [];
  if (error) return [status, { error }];
  apply(run, name, body);
  return [200, { status: run.state.status }];
}

const server = createServer(async (request, response) => {
  const [status, body] = await route(request);
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
});
server.listen(Number(process.argv[2] ?? 8970), "127.0.0.1", () => {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});
