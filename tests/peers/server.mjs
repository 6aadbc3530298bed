// A small MCP server on the TypeScript SDK. It speaks only 2026-07-28, so a client that falls
// back to an older version fails instead of passing unnoticed.
//
//   node server.mjs [--stdio]
//
// Over HTTP it prints {"url"} when ready. Either way it exits when stdin closes.
// Tools: echo {text}, count {steps}, locate {region}.
import { announce, listen } from "./lifecycle.mjs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

// Some clients drop progress that arrives in the same read as the result.
const STEP_MS = 20;

const reply = (text) => ({ content: [{ type: "text", text }] });

function build() {
  const server = new McpServer({ name: "typescript-peer", version: "1.0.0" });

  server.registerTool(
    "echo",
    { description: "Returns the text.", inputSchema: z.object({ text: z.string() }) },
    ({ text }) => reply(text),
  );

  server.registerTool(
    "count",
    { description: "Reports progress at each step.", inputSchema: z.object({ steps: z.int() }) },
    async ({ steps }, { mcpReq }) => {
      const progressToken = mcpReq._meta?.progressToken;
      for (let progress = 1; progress <= steps; progress++) {
        if (progressToken !== undefined) {
          const params = { progressToken, progress, total: steps };
          await mcpReq.notify({ method: "notifications/progress", params });
        }
        await sleep(STEP_MS);
      }
      return reply(`counted ${steps}`);
    },
  );

  server.registerTool(
    "locate",
    {
      description: "Returns the region, which over HTTP must also arrive as Mcp-Param-Region.",
      inputSchema: z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }),
    },
    ({ region }) => reply(region),
  );

  return server;
}

const { values } = parseArgs({ options: { stdio: { type: "boolean" } } });
const modernOnly = { legacy: "reject" };

if (values.stdio) {
  serveStdio(build, modernOnly);
} else {
  const origin = await listen(createServer(toNodeHandler(createMcpHandler(build, modernOnly))));
  announce(`${origin}/mcp`);
}
