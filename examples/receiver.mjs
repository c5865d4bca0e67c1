// The contract for Node 18 or later, with no dependencies. This file has two parts.
//
// Part 1 is the pure function `decide`. Copy it into your service, and test your copy with
// receiver.test.mjs. Part 2 is a small server around it, which is for reading and not for deploying:
//
//   node examples/receiver.mjs 8970
//   receivers check-receiver --url http://127.0.0.1:8970 --profile mai --profile mb --strict
import { createHash, randomUUID, timingSafeEqual } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { createServer, STATUS_CODES } from "node:http";
import { fileURLToPath } from "node:url";

// Part 1: the contract.

export const MAX_BODY = 16 * 1024 * 1024;
const MAX_NESTING = 200;
const MAX_VALUES = 500_000;
const NOTICE = "platform_terminal";
const NOTICE_TYPE = "tobatsu.platform_terminal";
const REASON_KIND = "terminal_without_agent_completion";
const REQUIRED = ["task_id", "state", "terminal_reason_kind"];
const DIAGNOSTICS = ["terminal_actor", "terminal_event_type", "terminal_summary", "runner_status"];

const rule = (id, from, callback, to, effect) => ({ id, from, callback, to, effect, mark: "agreed" });
const callbackOfKind = (callback_kind) => ({ callback_kind, requires: [], match: {} });

// These have the shape of `profiles` in `receivers spec --json`, so `decide` takes those too.
export const PROFILES = {
  mai: {
    red_lines: "assumed",
    reason_kinds: [REASON_KIND],
    accepted_status: 200,
    replies: {},
    callbacks: {
      delivery_update: callbackOfKind("business_update"),
      delivery_result: callbackOfKind("business_terminal"),
      failed: callbackOfKind("business_terminal"),
      platform_terminal: callbackOfKind(NOTICE),
    },
    rules: [
      rule("mai-update", ["running", "partial"], "delivery_update", "partial", "updated"),
      rule("mai-result", ["running", "partial"], "delivery_result", "done", "closed"),
      rule("mai-failed", ["running", "partial"], "failed", "failed", "closed"),
      rule("mai-platform", ["running", "partial"], NOTICE, "failed", "closed"),
      rule("mai-late", ["done", "failed"], "any", null, "event_only"),
    ],
  },
  mb: {
    red_lines: "agreed",
    reason_kinds: [REASON_KIND],
    accepted_status: 200,
    replies: {},
    callbacks: {
      result: callbackOfKind("business_terminal"),
      failed: callbackOfKind("business_terminal"),
      platform_terminal: callbackOfKind(NOTICE),
    },
    rules: [
      rule("mb-result", ["running"], "result", "done", "closed"),
      rule("mb-failed", ["running"], "failed", "failed", "closed"),
      rule("mb-platform", ["running"], NOTICE, "failed", "closed"),
      rule("mb-late", ["done", "failed"], "any", null, "event_only"),
    ],
  },
};

// In the order in which they are checked.
const REJECTIONS = {
  unknown_run: { status: 404 },
  unknown_callback: { status: 404 },
  missing_token: { status: 401, redLine: "token" },
  invalid_token: { status: 401, redLine: "token" },
  body_too_large: { status: 413 },
  unsupported_encoding: { status: 415 },
  malformed_json: { status: 400 },
  invalid_payload: { status: 422 },
  notice_on_business_route: { status: 422 },
  invalid_state: { status: 422, redLine: "state" },
  unknown_reason_kind: { status: 422, redLine: "reason-kind" },
  task_not_bound: { status: 503 },
  task_id_mismatch: { status: 409, redLine: "task-id" },
};

// `assumed` marks a case that goes beyond what was agreed of a red line.
const refuse = (code, detail, assumed = false) => ({ code, detail, assumed });

export const tokenDigest = (token) => createHash("sha256").update(token).digest("hex");

/**
 * Say what a callback does to a run, and what to answer. This changes nothing.
 *
 * `run` is `{ id, status, task_id, token_digest }`, or null if there is no such run.
 * `request` is `{ callback, headers, body, path }`. The body is bytes, and the path is optional.
 */
export function decide(profile, run, request) {
  const headers = Object.fromEntries(
    Object.entries(request.headers ?? {}).map(([name, value]) => [name.toLowerCase(), `${value ?? ""}`]),
  );
  const token = headers.authorization?.trim().match(/^bearer +(.+)$/i)?.[1];
  const stranger = checkRun(profile, run, request.callback) ?? checkToken(run, token);
  if (stranger) return rejected(profile, run, stranger, [], null);

  const warnings = requestWarnings(profile, request, headers);
  const { document, unreadable } = parse(request.body, headers);
  if (unreadable) return rejected(profile, run, unreadable, warnings, null);

  let refusal = checkMatch(profile, request.callback, document);
  if (!refusal) {
    warnings.push(...bodyWarnings(profile, run, request.callback, document));
    refusal = checkFields(profile, request.callback, document) ?? checkTaskId(run, request.callback, document);
  }
  // The token is masked after the checks, so that masking can never change the verdict.
  const payload = masked(document, token);
  if (JSON.stringify(payload) !== JSON.stringify(document)) warnings.push("token_in_body");

  if (refusal) return rejected(profile, run, refusal, warnings, payload);
  return accepted(profile, run, request.callback, warnings, payload);
}

function accepted(profile, run, callback, warnings, payload) {
  const found = profile.rules.find(
    (each) => each.from.includes(run.status) && [callback, "any"].includes(each.callback),
  );
  if (!found) throw new RangeError(`The profile has no status ${run.status}.`);
  const result = { effect: found.effect, status: found.to ?? run.status, rule: found.id, mark: found.mark };
  const ours = { ...result, warnings: warnings.map((code) => ({ code })) };
  const hasBody = ![204, 205].includes(profile.accepted_status);
  return {
    ...result,
    code: null,
    warnings,
    payload,
    http_status: profile.accepted_status,
    headers: hasBody ? { "Content-Type": "application/json" } : {},
    reply: hasBody ? (profile.replies[found.effect] ?? ours) : undefined,
  };
}

function rejected(profile, run, { code, detail, assumed }, warnings, payload) {
  const { status, redLine } = REJECTIONS[code];
  const result = { code, rule: redLine ?? code, mark: redLine && !assumed ? profile.red_lines : "assumed" };
  const headers = { "Content-Type": "application/problem+json" };
  if (status === 401) headers["WWW-Authenticate"] = 'Bearer realm="callbacks"';
  if (status === 503) headers["Retry-After"] = "1";
  return {
    ...result,
    effect: "rejected",
    status: run?.status ?? null,
    warnings,
    payload,
    http_status: status,
    headers,
    reply: { title: STATUS_CODES[status], status, detail, ...result },
  };
}

// Each check returns a refusal, or nothing.

function checkRun(profile, run, callback) {
  if (!run) return refuse("unknown_run", "There is no such run.");
  if (!Object.hasOwn(profile.callbacks, callback)) return refuse("unknown_callback", "There is no such callback.");
}

function checkToken(run, token) {
  if (!token) return refuse("missing_token", "Send the run's token as `Authorization: Bearer <token>`.");
  if (!timingSafeEqual(Buffer.from(tokenDigest(token), "hex"), Buffer.from(run.token_digest, "hex"))) {
    return refuse("invalid_token", "The token is not this run's.");
  }
}

function parse(body, headers) {
  const fail = (code, detail) => ({ unreadable: refuse(code, detail) });
  if (body.byteLength > MAX_BODY) return fail("body_too_large", `Send at most ${MAX_BODY} bytes.`);
  if ((headers["content-encoding"] || "identity").trim().toLowerCase() !== "identity") {
    return fail("unsupported_encoding", "Send the body uncompressed.");
  }
  let document;
  try {
    // `body.toString()` would keep a byte order mark, and would garble bytes that are not UTF-8.
    document = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(body));
  } catch {
    return fail("malformed_json", "Send one whole JSON object, in UTF-8.");
  }
  let values = 1;
  for (let depth = 1, level = [document].filter(isContainer); level.length; depth++) {
    if (depth > MAX_NESTING) return fail("malformed_json", `Nest at most ${MAX_NESTING} levels deep.`);
    const children = level.flatMap(Object.values);
    values += children.length;
    if (values > MAX_VALUES) return fail("body_too_large", `Send at most ${MAX_VALUES} JSON values.`);
    level = children.filter(isContainer);
  }
  if (!isContainer(document) || Array.isArray(document)) return fail("invalid_payload", "Send a JSON object.");
  return { document };
}

const isContainer = (value) => typeof value === "object" && value !== null;

const pathOf = (profile, callback) => (profile.callbacks[callback].path ?? "").split("?")[0];

// `match` tells apart the callbacks that share a path. Only a config file sets it.
function checkMatch(profile, callback, body) {
  const { match } = profile.callbacks[callback];
  if (Object.entries(match).every(([name, value]) => body[name] === value)) return;
  const [ownPath, noticePath] = [callback, NOTICE].map((name) => pathOf(profile, name).replace(/\/$/, ""));
  const misrouted = ownPath !== noticePath && checkNotANotice(callback, body);
  return misrouted || refuse("invalid_payload", `The body must have ${JSON.stringify(match)}.`);
}

function checkFields(profile, callback, body) {
  const missing = profile.callbacks[callback].requires.find((name) => body[name] == null);
  if (missing) return refuse("invalid_payload", `${missing} is required.`);
  return callback === NOTICE ? checkNotice(profile, body) : checkNotANotice(callback, body);
}

const saysNotice = (body) => [body.type, body.callback_kind].some((name) => [NOTICE, NOTICE_TYPE].includes(name));

function checkNotANotice(callback, body) {
  // A notice need not have those two fields. It does no harm as a failure, but would as a result.
  const isUnnamedNotice = body.type == null && body.callback_kind == null && body.terminal_reason_kind === REASON_KIND;
  if (saysNotice(body) || (isUnnamedNotice && callback !== "failed")) {
    return refuse("notice_on_business_route", `Post a notice to the ${NOTICE} URL.`);
  }
}

function checkNotice(profile, body) {
  const notText = REQUIRED.find((name) => typeof body[name] !== "string");
  if (notText) return refuse("invalid_payload", `Send ${notText} as a string.`);
  if (!["failed", "cancelled"].includes(body.state)) {
    return refuse("invalid_state", "state must be failed or cancelled.");
  }
  if (!profile.reason_kinds.includes(body.terminal_reason_kind)) {
    return refuse("unknown_reason_kind", `terminal_reason_kind must be ${profile.reason_kinds.join(" or ")}.`);
  }
}

function checkTaskId(run, callback, { task_id }) {
  if (task_id == null) return; // Only a business body gets this far without one.
  if (!run.task_id) return refuse("task_not_bound", "The run has no task id yet. Try again shortly.");
  if (task_id === run.task_id) return;
  const assumed = callback !== NOTICE || task_id === "" || task_id.toLowerCase() === run.task_id.toLowerCase();
  return refuse("task_id_mismatch", "task_id is not this run's task id.", assumed);
}

// What passes with a warning.

const codesThatApply = (conditions) => Object.keys(conditions).filter((code) => conditions[code]);

function requestWarnings(profile, { callback, path }, headers) {
  return codesThatApply({
    missing_user_agent: !headers["user-agent"],
    content_type_not_json: !/^\s*application\/([^;]*\+)?json\s*(;|$)/i.test(headers["content-type"] ?? ""),
    trailing_slash: path && path.endsWith("/") !== pathOf(profile, callback).endsWith("/"),
    doubled_slash: path?.startsWith("//"),
  });
}

function bodyWarnings(profile, run, callback, body) {
  const { callback_kind, match } = profile.callbacks[callback];
  const isNotice = callback === NOTICE;
  if (!isNotice && saysNotice(body)) return []; // That is a rejection.
  const diagnostics = isNotice ? DIAGNOSTICS.map((name) => body[name]) : [];
  const expected = { callback_kind, caller_run_id: run.id, type: isNotice ? NOTICE_TYPE : null };
  return codesThatApply({
    missing_diagnostics: diagnostics.some((value) => value == null),
    non_string_diagnostics: diagnostics.some((value) => value != null && typeof value !== "string"),
    route_mismatch: Object.entries(expected).some(
      ([name, value]) => value != null && !(name in match) && (body[name] ?? value) !== value,
    ),
  });
}

// Mint tokens that are long and random. A short one would also be masked inside ordinary words.
function masked(value, token) {
  if (typeof value === "string") return value.replaceAll(token, "<token>");
  if (Array.isArray(value)) return value.map((each) => masked(each, token));
  if (!isContainer(value)) return value;
  return Object.fromEntries(Object.entries(value).map((entry) => masked(entry, token)));
}

// Part 2: a server that keeps its runs in memory.

const runs = new Map();

// There is no `await` between reading the run and writing it, so only one callback can close it.
// With a database, do this in one transaction that locks the run's row, and answer after the commit.
function receive(name, id, request) {
  const stored = runs.get(`${name}/${id}`);
  const outcome = decide(PROFILES[name], stored, request);
  if (outcome.effect !== "rejected") {
    stored.status = outcome.status;
    stored.events += 1;
  }
  if (outcome.effect === "closed") {
    stored.closed_by = request.callback;
    stored.closings += 1;
    stored.turn &&= "closed";
    stored[request.callback === NOTICE ? "diagnostics" : "result"] = outcome.payload;
  }
  return [outcome.http_status, outcome.reply, outcome.headers];
}

// The two test routes of `receivers check-receiver`. They are open to anyone.

function createRun({ profile, task_id = null } = {}) {
  if (!Object.hasOwn(PROFILES, profile)) return [422, { error: "profile must be mai or mb" }];
  if (task_id !== null && typeof task_id !== "string") return [422, { error: "task_id must be a string" }];
  const [id, token] = [randomUUID(), randomUUID()];
  const state = { status: "running", turn: profile === "mb" ? "open" : null, closings: 0, events: 0 };
  runs.set(`${profile}/${id}`, { id, task_id, token_digest: tokenDigest(token), ...state });
  const names = Object.keys(PROFILES[profile].callbacks);
  const callbacks = Object.fromEntries(names.map((name) => [name, `/${profile}/runs/${id}/${name}`]));
  return [201, { id, token, callbacks }];
}

function readRun(id) {
  const stored = runs.get(`mai/${id}`) ?? runs.get(`mb/${id}`);
  return stored ? [200, { ...stored, token_digest: undefined }] : [404, { error: "no such run" }];
}

// Pieces past the limit are dropped, and `decide` then answers 413.
async function readBody(request) {
  const pieces = [];
  let size = 0;
  for await (const piece of request) {
    if (size <= MAX_BODY) pieces.push(piece);
    size += piece.length;
  }
  return Buffer.concat(pieces);
}

async function route(request) {
  const body = await readBody(request);
  const [path] = request.url.split("?");
  const line = `${request.method} ${path}`;
  if (line === "POST /_control/runs") return createRun(parse(body, {}).document);
  const read = line.match(/^GET \/_control\/runs\/([^/]+)$/);
  if (read) return readRun(read[1]);
  const [, name, id, callback] = line.match(/^POST \/+(mai|mb)\/runs\/([^/]+)\/([^/]+)\/?$/) ?? [];
  if (name) return receive(name, id, { callback, path, headers: request.headers, body });
  return [404, { error: "no such route" }];
}

function serve(port) {
  const server = createServer(async (request, response) => {
    // This catches a client that leaves in the middle of its body, which would end the process.
    const [status, reply, headers] = await route(request).catch((error) => [500, { error: error.message }]);
    response.writeHead(status, headers ?? { "Content-Type": "application/json" }).end(JSON.stringify(reply));
  });
  server.listen(port, "127.0.0.1", () => console.log(`Listening on http://127.0.0.1:${server.address().port}`));
}

// Serve only if this file is run, and not if it is imported.
const [, program, port = 8970] = process.argv;
if (program && existsSync(program) && realpathSync(program) === fileURLToPath(import.meta.url)) serve(Number(port));
