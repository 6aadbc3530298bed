// Runs one job through an official TypeScript MCP client.
//
//   node client.mjs old|new < job.json
//
// `old` is sdk 1.x. `new` is client 2.x, which takes 2026-07-28 if the server offers it.
// README.md describes the job and the report.
import { existsSync, writeFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { signIn } from "./sign-in.mjs";

const INFO = { name: "typescript-driver", version: "1.0.0" };

const OPENS_LINKS = { elicitation: { url: {} } };

const sdks = {
  async old(url, options, user) {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const client = new Client(INFO, { capabilities: user ? OPENS_LINKS : {} });
    return {
      client,
      transport: new http.StreamableHTTPClientTransport(url, options),
      callTool: (call, callOptions) => client.callTool(call, undefined, callOptions),
    };
  },

  async new(url, options, user) {
    const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
    const capabilities = user ? OPENS_LINKS : {};
    const client = new Client(INFO, { capabilities, versionNegotiation: { mode: "auto" } });
    if (user) {
      client.setRequestHandler("elicitation/create", ({ params }) => {
        void user.open(params.url);
        return { action: "accept" };
      });
    }
    return {
      client,
      transport: new StreamableHTTPClientTransport(url, options),
      callTool: (call, callOptions) => client.callTool(call, callOptions),
    };
  },
};

async function listTools(client) {
  const names = [];
  let cursor;
  do {
    const page = await client.listTools(cursor === undefined ? undefined : { cursor });
    names.push(...page.tools.map((tool) => tool.name));
    cursor = page.nextCursor;
  } while (cursor !== undefined);
  return names;
}

async function attempt(callTool, call) {
  const progress = [];
  try {
    const result = await callTool(call, { onprogress: (step) => progress.push(step.progress) });
    return { result, progress };
  } catch (error) {
    if (user && error.elicitations) {
      await user.open(error.elicitations[0].url);
      return attempt(callTool, call);
    }
    // The SDKs also use `code` for HTTP statuses and names of their own, which are not answers.
    if (!Number.isInteger(error.code) || (error.code >= 100 && error.code < 600)) throw error;
    // sdk 1.x puts this in front of the server's message.
    const message = error.message.replace(`MCP error ${error.code}: `, "");
    return { error: { code: error.code, message }, progress };
  }
}

const era = process.argv[2];
if (!Object.hasOwn(sdks, era)) {
  console.error("usage: node client.mjs old|new < job.json");
  process.exit(2);
}

const job = await json(process.stdin);
const headers = job.token ? { Authorization: `Bearer ${job.token}` } : {};
const user = job.browser && signIn(job);
const options = { requestInit: { headers }, authProvider: user?.authProvider };

async function connect() {
  const sdk = await sdks[era](new URL(job.url), options, user);
  try {
    await sdk.client.connect(sdk.transport);
    return sdk;
  } catch (error) {
    if (!user?.kept.callback || user.kept.tokens) throw error;
    await sdk.transport.finishAuth(user.kept.callback.get("code"), user.kept.callback.get("iss"));
    return connect();
  }
}

const { client, transport, callTool } = await connect();
const tools = await listTools(client);
const calls = [];
for (const call of job.calls ?? []) {
  if (call.after) {
    writeFileSync(`${call.after}.waiting`, "");
    while (!existsSync(call.after)) await sleep(25);
  }
  calls.push(await attempt(callTool, call));
}
const { protocolVersion } = transport;
await transport.terminateSession();
await client.close();

console.log(JSON.stringify({ protocolVersion, tools, calls, logins: user?.kept.logins }));
