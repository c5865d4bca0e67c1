// Tests `decide` against the contract's test vectors:
//
//   receivers spec --json --output spec.json
//   node examples/receiver.test.mjs spec.json
//
// If you wrote the vectors with --config, add --configured. `decide` then gets the profiles from
// that file, and not the two in receiver.mjs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { decide, PROFILES, tokenDigest } from "./receiver.mjs";

const words = process.argv.slice(2);
const spec = JSON.parse(readFileSync(words.find((word) => word !== "--configured") ?? "spec.json", "utf8"));
const profiles = words.includes("--configured") ? spec.profiles : PROFILES;
assert.equal(spec.version, 1);

function bytes({ body, body_encoding, fill }) {
  return Buffer.from(fill ? body.replace("<fill>", fill.text.repeat(fill.times)) : body, body_encoding);
}

for (const vector of spec.vectors) {
  test(`${vector.profile}: ${vector.description}`, () => {
    const { callback, path, headers } = vector;
    const run = vector.run && { ...vector.run, token_digest: tokenDigest(vector.run.token) };
    const outcome = decide(profiles[vector.profile], run, { callback, path, headers, body: bytes(vector) });
    outcome.warnings.sort();
    const compared = Object.keys(vector.expect).map((name) => [name, outcome[name]]);
    assert.deepEqual(Object.fromEntries(compared), vector.expect);
  });
}
