// A real OpenID provider (oidc-provider) that signs in any name, for any audience.
//
//   PEER_CLIENT_SECRET=... [PEER_CLIENT_JWK=...] node provider.mjs
//
// Prints {"url"}, its issuer, when ready, and exits when stdin closes. token.mjs gets tokens from
// it. The client `perpro`, with that secret, may introspect the opaque ones. It and the other
// `perpro-*` clients may use token exchange and client credentials.
import { announce, listen } from "./lifecycle.mjs";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { registerTokenExchange, TOKEN_EXCHANGE } from "./exchange-grant.mjs";
import { CLIENT_IDS, REDIRECT_URI, SCOPE } from "./oauth-clients.mjs";

const LIFETIME_SECONDS = 3600;
const EXPIRING = ["AccessToken", "ClientCredentials", "Grant", "Interaction", "Session"];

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

const gatewayClient = (id, method, credentials) => ({
  client_id: id,
  token_endpoint_auth_method: method,
  grant_types: [TOKEN_EXCHANGE, "client_credentials"],
  response_types: [],
  ...credentials,
});

const gatewayClients = [
  gatewayClient("perpro", "client_secret_basic", { client_secret: secret }),
  gatewayClient("perpro-post", "client_secret_post", { client_secret: secret }),
];
if (process.env.PEER_CLIENT_JWK) {
  const jwks = { keys: [JSON.parse(process.env.PEER_CLIENT_JWK)] };
  gatewayClients.push(gatewayClient("perpro-key", "private_key_jwt", { jwks }));
}

const { privateKey, publicKey } = generateKeyPairSync("rsa", {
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
    ...gatewayClients,
  ],
  findAccount: (_context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (context, token) => ({
    ...(PEOPLE.get(token.accountId) ?? { groups: [] }),
    ...context.state.claims,
  }),
  ttl: Object.fromEntries(EXPIRING.map((kind) => [kind, LIFETIME_SECONDS])),
  features: {
    clientCredentials: { enabled: true },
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

registerTokenExchange(provider, publicKey);
provider.on("server_error", (_context, error) => console.error(error));
server.on("request", provider.callback());
announce(issuer);
