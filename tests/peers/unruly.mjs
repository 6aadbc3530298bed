// A stdio server with the faults that no SDK has. It speaks 2025-11-25.
//
//   node unruly.mjs [FAULT]
//
// Each start adds its process id to the file `started` in the working folder.
// Tools: pid, env, crash, noise, hang, freeze. README.md lists the faults.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const fault = process.argv[2];
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

appendFileSync("started", `${process.pid}\n`);
if (fault === "stillborn") {
  console.error("the licence file is missing");
  process.exit(3);
}
if (fault === "stubborn") {
  process.on("SIGTERM", () => {});
  setInterval(() => {}, 1000);
  appendFileSync("started", `${spawn("sleep", ["600"], { stdio: "ignore" }).pid}\n`);
}
console.log("Starting up…");

const tools = {
  pid: () => String(process.pid),
  env() {
    console.error(process.env);
    return JSON.stringify(process.env);
  },
  crash() {
    appendFileSync("crashed", "once\n");
    process.exit(1);
  },
  noise(id) {
    process.stdout.write(Buffer.from([0xff, 0xfe, 0x0a, 0x0d, 0x0a]));
    console.log(`{"level":"info","id":${id},"result":{}}\n{broken\n[1]\n${"x".repeat(1 << 20)}`);
    send({ id: 999999999, result: {} });
    console.error(`\u001b[2J${"y".repeat(1 << 20)}\n\u001b[2Jred`);
    process.stdout.write("Working… ");
    return "heard";
  },
  hang: () => void appendFileSync("hanging", "once\n"),
  freeze() {
    appendFileSync("hanging", "once\n");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || (method === "server/discover" && fault === "silent")) continue;
  if (method === "server/discover" && fault === "touchy") process.exit(1);

  if (method === "initialize") {
    send({ id, result: { protocolVersion: "2025-11-25", capabilities: { tools: {} } } });
  } else if (method === "tools/list") {
    const inputSchema = { type: "object" };
    send({ id, result: { tools: Object.keys(tools).map((name) => ({ name, inputSchema })) } });
  } else if (method === "tools/call") {
    const text = tools[params.name](id);
    if (text) send({ id, result: { content: [{ type: "text", text }] } });
  } else {
    send({ id, error: { code: -32601, message: "Method not found" } });
  }
}
