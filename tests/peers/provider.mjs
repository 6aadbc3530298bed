// A real OpenID provider (oidc-provider) that signs in any name, for any audience.
//
//   PEER_CLIENT_SECRET=... node provider.mjs
//
// Prints {"url"}, its issuer, when ready, and exits when stdin closes. token.mjs gets tokens from
// it. The client `perpro`, with that secret, may introspect the opaque ones.
import { announce, listen } from "./lifecycle.mjs";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { CLIENT_IDS, REDIRECT_URI, SCOPE } from "./oauth-clients.mjs";

const LIFETIME_SECONDS = 3600;

// Everyone else is in no group and has no actors.
const PEOPLE = new Map([
  ["alice", { groups: ["eng"] }],
  ["dana", { groups: ["eng"], act: { sub: "coding-agent", act: { sub: "orchestrator" } } }],
]);

const secret = process.env.PEER_CLIENT_SECRET;
if (!secret) {
  console.error("provider.mjs: set PEER_CLIENT_SECRET to a secret for the client `perpro`");
  process.exit(2);
}

const { privateKey } = generateKeyPairSync("rsa", {
  modulusLength: 2048,
  publicKeyEncoding: { format: "jwk" },
  privateKeyEncoding: { format: "jwk" },
});

const server = createServer();
const issuer = await listen(server);

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey, alg: "RS256", use: "sig" }] },
  cookies: { keys: [randomUUID()] },
  clients: [
    ...Object.values(CLIENT_IDS).map((id) => ({
      client_id: id,
      token_endpoint_auth_method: "none",
      redirect_uris: [REDIRECT_URI],
    })),
    { client_id: "perpro", client_secret: secret, grant_types: [], response_types: [] },
  ],
  findAccount: (_context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_context, token) => PEOPLE.get(token.accountId) ?? { groups: [] },
  ttl: Object.fromEntries(
    ["AccessToken", "Grant", "Interaction", "Session"].map((kind) => [kind, LIFETIME_SECONDS]),
  ),
  features: {
    dPoP: { enabled: true },
    introspection: {
      enabled: true,
      allowedPolicy: (_context, client) => client.clientId === "perpro",
    },
    revocation: {
      enabled: true,
      allowedPolicy: (_context, client, token) => client.clientId === token.clientId,
    },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience, client) => ({
        audience,
        scope: SCOPE,
        accessTokenFormat: client.clientId === CLIENT_IDS.opaque ? "opaque" : "jwt",
      }),
    },
  },
});

provider.on("server_error", (_context, error) => console.error(error));
server.on("request", provider.callback());
announce(issuer);
