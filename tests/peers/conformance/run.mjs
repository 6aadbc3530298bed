// Runs the official conformance suite against a server that wants a bearer token.
//
//   echo '{"url": "…", "token": "…", "requirements": "2026-07-28"}' | node run.mjs [--verbose]
//
// Prints a report on one line, and exits 0 whatever the score. `--verbose` adds every failure and
// warning on stderr, those of unscored scenarios too.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { parse as parseYaml } from "yaml";
import { startProxy } from "./proxy.mjs";

const TOOLS = fileURLToPath(new URL("../../../.tools", import.meta.url));
const SUITE = join(TOOLS, "node_modules/@modelcontextprotocol/conformance");
// The suite crashes before Node 22, so install-peers adds a newer one where needed.
const NODE =
  parseInt(process.versions.node) >= 22 ? process.execPath : join(TOOLS, "node/bin/node");
const TIMEOUT_MS = 300_000;

/** Returns the checks of each scenario that ran to its end. */
async function runSuite(url, requirements) {
  const output = await mkdtemp(join(tmpdir(), "conformance-"));
  try {
    const options = ["--url", url, "--requirements", requirements, "--output-dir", output];
    const suite = spawn(NODE, [join(SUITE, "dist/index.js"), "server", ...options], {
      stdio: ["ignore", "ignore", "inherit"],
      timeout: TIMEOUT_MS,
    });
    const [, signal] = await once(suite, "exit");
    if (signal) throw new Error(`the suite timed out or was stopped (${signal})`);

    const results = new Map();
    for (const path of await readdir(output, { recursive: true })) {
      const scenario = path.match(/^server-(.+)-\d{4}-\d\d-\d\dT[\d-]+Z\/checks\.json$/)?.[1];
      if (scenario) results.set(scenario, JSON.parse(await readFile(join(output, path), "utf8")));
    }
    if (results.size === 0) throw new Error("the suite ran no scenario");
    return results;
  } finally {
    await rm(output, { recursive: true });
  }
}

/** Maps each of the scenarios that has checks with this status to their messages. */
function messagesOf(status, scenarios, results) {
  const unfinished = [{ id: "run", status: "FAILURE", errorMessage: "it did not finish" }];
  const messages = {};
  for (const scenario of scenarios) {
    for (const check of results.get(scenario) ?? unfinished) {
      if (check.status !== status) continue;
      (messages[scenario] ??= []).push(`${check.id}: ${check.errorMessage ?? check.description}`);
    }
  }
  return messages;
}

const { values } = parseArgs({ options: { verbose: { type: "boolean" } } });
const { url, token, requirements } = await json(process.stdin);

const lists = parseYaml(await readFile(join(SUITE, `requirements/${requirements}.yaml`), "utf8"));
const scored = lists.server;
const unscored = lists.not_scored.filter(({ leg }) => leg === "server").map((it) => it.scenario);

const results = await runSuite(await startProxy(url, token), requirements);
const failed = messagesOf("FAILURE", scored, results);
const unscoredFailed = messagesOf("FAILURE", unscored, results);

if (values.verbose) {
  for (const status of ["FAILURE", "WARNING"]) {
    console.error(status, messagesOf(status, [...scored, ...unscored], results));
  }
}

console.log(
  JSON.stringify({
    scored: scored.length,
    passed: scored.length - Object.keys(failed).length,
    failed,
    warnings: messagesOf("WARNING", scored, results),
    unscored: {
      passed: unscored.filter((scenario) => !unscoredFailed[scenario]),
      failed: Object.keys(unscoredFailed),
    },
  }),
);
