// An MCP server on the TypeScript SDK that admits only JWTs from one issuer.
//
//   node whoami.mjs TRUSTED_ISSUER [AUDIENCE]
//
// With the audience `self`, that is its own URL, and it publishes RFC 9728 metadata.
// Prints {"url"} when ready, and exits when stdin closes. Its tool `whoami` returns the `sub`.
import { announce, listen } from "./lifecycle.mjs";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { createRemoteJWKSet, jwtVerify } from "jose";

const [issuer, named = "https://upstream.example/mcp"] = process.argv.slice(2);
const keys = createRemoteJWKSet(new URL(`${issuer}/jwks`));

const handle = toNodeHandler(
  createMcpHandler(({ authInfo }) => {
    const server = new McpServer({ name: "whoami-peer", version: "1.0.0" });
    server.registerTool("whoami", { description: "Returns the token's subject." }, () => ({
      content: [{ type: "text", text: authInfo.extra.sub }],
    }));
    return server;
  }),
);

async function authenticate(header) {
  const token = /^Bearer (.+)$/i.exec(header ?? "")?.[1];
  const requiredClaims = ["exp", "sub"];
  const { payload } = await jwtVerify(token, keys, { issuer, audience, requiredClaims });
  return { token, clientId: payload.client_id, scopes: [], extra: payload };
}

const origin = await listen(
  createServer(async (request, response) => {
    if (request.url === "/.well-known/oauth-protected-resource/mcp") {
      const metadata = { authorization_servers: [issuer], scopes_supported: ["mcp"] };
      return response.end(JSON.stringify({ resource: audience, ...metadata }));
    }
    try {
      request.auth = await authenticate(request.headers.authorization);
    } catch (error) {
      console.error(`whoami.mjs: ${error.message}`);
      response.writeHead(401, { "www-authenticate": 'Bearer error="invalid_token"' }).end();
      return;
    }
    await handle(request, response);
  }),
);
const audience = named === "self" ? `${origin}/mcp` : named;
announce(`${origin}/mcp`);
