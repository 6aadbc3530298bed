// A real OpenID provider (oidc-provider) for people in a browser. It also stands for an upstream's
// authorization server, at which clients register themselves.
//
//   PEER_CLIENT_SECRET=... node login-provider.mjs [ACCESS_TOKEN_SECONDS]
//
// Prints {"url"}, its issuer, when ready. README.md describes /control.
import { announce, listen } from "./lifecycle.mjs";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Provider from "oidc-provider";

const DAY = 86400;
const control = { groups: {}, left: [], down: [], refreshes: 0, sentResource: false };

const server = createServer();
const issuer = await listen(server);
const { privateKey } = generateKeyPairSync("rsa", {
  modulusLength: 2048,
  privateKeyEncoding: { format: "jwk" },
});
// A browser shares cookies between the ports of one host.
const cookie = (name) => [name, `${name}-${new URL(issuer).port}`];

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey, alg: "RS256", use: "sig" }] },
  cookies: {
    keys: [randomUUID()],
    names: Object.fromEntries(["session", "interaction", "resume"].map(cookie)),
  },
  clients: [
    {
      client_id: "perpro",
      client_secret: process.env.PEER_CLIENT_SECRET,
      // So that any port will do.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/oauth/callback"],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  claims: { openid: ["sub"], profile: ["name", "groups"] },
  findAccount: (_context, sub) =>
    control.left.includes(sub)
      ? undefined
      : { accountId: sub, claims: () => ({ sub, groups: control.groups[sub] ?? ["eng"] }) },
  rotateRefreshToken: true,
  ttl: {
    ...Object.fromEntries(["Grant", "IdToken", "Interaction", "RefreshToken", "Session"].map((kind) => [kind, DAY])),
    AccessToken: Number(process.argv[2] ?? 3600),
  },
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" }),
    },
  },
});

provider.on("grant.success", ({ oidc }) => {
  control.refreshes += Number(oidc.params.grant_type === "refresh_token");
});
provider.on("server_error", (_context, error) => console.error(error));

const handle = provider.callback();
server.on("request", async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  control.sentResource ||= searchParams.has("resource");
  if (pathname === "/control") response.end(JSON.stringify(Object.assign(control, await json(request))));
  else if (control.down.includes(pathname)) response.writeHead(control.status ?? 503).end();
  else await handle(request, response);
});
announce(issuer);
