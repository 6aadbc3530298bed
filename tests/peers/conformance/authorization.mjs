// Runs the official suite's `authorization` scenarios, with browser.mjs as the person, and prints
// what the suite prints. It exits as the suite does.
//
//   echo '{"url": ORIGIN, "clientId": ID, "browser": URL}' | node authorization.mjs
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const tool = (path) => fileURLToPath(new URL(`../../../.tools/${path}`, import.meta.url));
const node = existsSync(tool("node/bin/node")) ? tool("node/bin/node") : process.execPath;
const { url, clientId, browser } = await json(process.stdin);

const free = createServer().listen(0, "127.0.0.1");
await once(free, "listening");
const { port } = free.address();
await once(free.close(), "close");

const options = ["--url", url, `--client-id=${clientId}`, "--port", port, "--resource", `${url}/mcp`];
const suite = spawn(node, [tool("node_modules/.bin/conformance"), "authorization", ...options], {
  stdio: ["ignore", "pipe", "inherit"],
});
suite.on("exit", (code) => (process.exitCode = code));
for await (const line of createInterface({ input: suite.stdout })) {
  console.log(line);
  if (line.startsWith(`${url}/oauth/authorize?`)) {
    await fetch(browser, { method: "POST", body: JSON.stringify({ url: line, person: "alice" }) });
  }
}
