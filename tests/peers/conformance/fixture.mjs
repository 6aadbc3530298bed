// The server that the conformance suite expects, speaking one era only.
//
//   node fixture.mjs old|new
//
// `old` is 2025-11-25 with sessions, `new` is 2026-07-28. Both offer what both suites call.
// Prints {"url"} when ready, and exits when stdin closes.
import { announce, listen } from "../lifecycle.mjs";
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import {
  localhostHostValidation,
  localhostOriginValidation,
  NodeStreamableHTTPServerTransport,
  toNodeHandler,
} from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { addChanges } from "./changes.mjs";
import { addPrompts } from "./prompts.mjs";
import { addQuestions, requestState } from "./questions.mjs";
import { addResources } from "./resources.mjs";
import { addReconnection, EventLog, RETRY_MS } from "./resumption.mjs";
import { addTasks, tasks } from "./tasks.mjs";
import { addTools } from "./tools.mjs";

function build(extensions) {
  const server = new McpServer(
    { name: "conformance-fixture", version: "1.0.0" },
    { capabilities: { logging: {}, resources: { subscribe: true } }, requestState, extensions },
  );
  for (const add of [addTools, addQuestions, addPrompts, addResources, addReconnection]) {
    add(server);
  }
  return server;
}

function serveOld() {
  const sessions = new Map();

  async function open() {
    const server = build();
    const refresh = addChanges(server, (kind) => sessions.forEach((each) => each.refresh(kind)));
    // No resource ever changes, so there is nothing to remember.
    server.server.setRequestHandler("resources/subscribe", () => ({}));
    server.server.setRequestHandler("resources/unsubscribe", () => ({}));

    const transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      eventStore: new EventLog(),
      retryInterval: RETRY_MS,
      onsessioninitialized: (id) => sessions.set(id, { transport, refresh }),
      onsessionclosed: (id) => sessions.delete(id),
    });
    await server.connect(transport);
    return transport;
  }

  return async (request, response) => {
    const id = request.headers["mcp-session-id"];
    // A fresh transport refuses everything but `initialize`.
    const transport = id === undefined ? await open() : sessions.get(id)?.transport;
    if (transport) await transport.handleRequest(request, response);
    else response.writeHead(404).end();
  };
}

function serveNew() {
  const handler = createMcpHandler(
    () => {
      const server = build([tasks]);
      addChanges(server, (kind) => handler.notify[`${kind}sChanged`]());
      addTasks(server);
      return server;
    },
    { legacy: "reject" },
  );
  return toNodeHandler(handler);
}

const serve = { old: serveOld, new: serveNew }[process.argv[2]]?.();
if (!serve) throw new Error("usage: fixture.mjs old|new");

const guards = [localhostHostValidation(), localhostOriginValidation()];
const origin = await listen(
  createServer((request, response) => {
    if (guards.every((allows) => allows(request, response))) serve(request, response);
  }),
);
announce(`${origin}/mcp`);
