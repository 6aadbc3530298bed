// A server that keeps state for each session, on the TypeScript SDK 1.x (up to 2025-11-25).
//
//   node notebook.mjs [--stdio]
//
// Over HTTP it prints {"url"} when ready. Either way it exits when stdin closes.
import { announce, listen } from "./lifecycle.mjs";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

const URI = "note://current";
const FORM = { type: "object", properties: { name: { type: "string" } } };

const reply = (text) => ({ content: [{ type: "text", text: String(text) }] });

function build() {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const mcp = new McpServer({ name: "notebook", version: "1.0.0" }, { capabilities });
  const { server } = mcp;
  const notes = [];
  let subscribed = false;

  mcp.registerResource("note", URI, {}, () => ({ contents: [{ uri: URI, text: notes.join() }] }));
  server.setRequestHandler(types.SubscribeRequestSchema, () => ((subscribed = true), {}));
  server.setRequestHandler(types.UnsubscribeRequestSchema, () => ((subscribed = false), {}));

  // Both notifications go outside the call, and say whose note caused them.
  mcp.registerTool("remember", { inputSchema: { text: z.string() } }, async ({ text }) => {
    notes.push(text);
    await server.sendLoggingMessage({ level: "info", data: text });
    if (subscribed) await server.sendResourceUpdated({ uri: URI, _meta: { text } });
    return reply("noted");
  });
  mcp.registerTool("recall", {}, () => reply(notes.join()));

  mcp.registerTool("learn", { inputSchema: { name: z.string() } }, ({ name }) => {
    mcp.registerTool(name, {}, () => reply(name));
    return reply("learned");
  });

  // Notes each run, so that a test can tell a resumed call from a repeated one.
  mcp.registerTool("interview", {}, async ({ sendRequest }) => {
    notes.push("interviewed");
    const ask = (method, params, schema) => sendRequest({ method, params }, schema);
    const form = { message: "Who?", requestedSchema: FORM };
    const person = await ask("elicitation/create", form, types.ElicitResultSchema);
    const prompt = { messages: [], maxTokens: 9 };
    const model = await ask("sampling/createMessage", prompt, types.CreateMessageResultSchema);
    const { roots } = await ask("roots/list", {}, types.ListRootsResultSchema);
    return reply([person.content.name, model.content.text, roots[0].uri]);
  });

  mcp.registerTool("wait", {}, async ({ signal, sendNotification, _meta }) => {
    const cancelled = once(signal, "abort");
    const params = { progressToken: _meta.progressToken, progress: 1 };
    await sendNotification({ method: "notifications/progress", params });
    await cancelled;
    notes.push("cancelled");
    return reply("too late");
  });

  return mcp;
}

if (process.argv.includes("--stdio")) {
  await build().connect(new StdioServerTransport());
} else {
  const http = await import("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const sessions = new Map();
  const server = createServer(async (request, response) => {
    const id = request.headers["mcp-session-id"];
    let transport = sessions.get(id);
    if (id !== undefined && !transport) return response.writeHead(404).end();
    if (!transport) {
      transport = new http.StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (opened) => void sessions.set(opened, transport),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  announce(`${await listen(server)}/mcp`);
}
