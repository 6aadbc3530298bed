// A tool server that admits only perpro's assertions.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { type AuthInfo, createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { createRemoteJWKSet, jwtVerify } from "jose";

function required(name: string): string {
  const value = process.env[name];
  // jose skips the check of an issuer or audience that is undefined.
  if (!value) throw new Error(`${name} is not set`);
  return value;
}

const issuer = required("GATEWAY_URL").replace(/\/+$/, "");
const audience = required("AUDIENCE");
// Fetched on first use, so the gateway may start later.
const keys = createRemoteJWKSet(new URL(`${issuer}/.well-known/jwks.json`));

async function verify(authorization = ""): Promise<AuthInfo> {
  const token = /^Bearer (.+)$/i.exec(authorization)?.[1];
  if (!token) throw new Error("no bearer token");
  const { payload } = await jwtVerify<{ client_id?: string }>(token, keys, {
    algorithms: ["ES256"],
    issuer,
    // Without this, another upstream could replay the assertions that it is given.
    audience,
    requiredClaims: ["iss", "aud", "exp", "sub"],
  });
  return { token, clientId: payload.client_id ?? "", scopes: [], extra: payload };
}

// Each request gets its own server, so there is no session for one person to share with another.
const mcp = toNodeHandler(
  createMcpHandler(({ authInfo }) => {
    const subject = authInfo?.extra?.sub;
    if (typeof subject !== "string") throw new Error("no verified subject");
    const server = new McpServer({ name: "verify-typescript", version: "1.0.0" });
    server.registerTool("whoami", { description: "Returns the caller's subject." }, () => ({
      content: [{ type: "text", text: subject }],
    }));
    return server;
  }),
);

async function handle(request: IncomingMessage & { auth?: AuthInfo }, response: ServerResponse) {
  try {
    request.auth = await verify(request.headers.authorization);
  } catch (error) {
    // The reason is for the operator. Every caller gets the same answer.
    console.error(`refused: ${JSON.stringify(String(error))}`);
    response.writeHead(401, { "WWW-Authenticate": "Bearer" }).end();
    return;
  }
  if (request.url?.split("?")[0] === "/mcp") await mcp(request, response);
  else response.writeHead(404).end();
}

const http = createServer((request, response) => void handle(request, response));
http.listen(Number(required("PORT")), "127.0.0.1", () => {
  const { port } = http.address() as AddressInfo;
  console.log(JSON.stringify({ url: `http://127.0.0.1:${port}/mcp` }));
});
