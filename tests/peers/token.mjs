// Signs in at provider.mjs (authorization code with PKCE) and prints the access token, or
// revokes an opaque token read from stdin.
//
//   node token.mjs --issuer URL --person NAME --audience URI [--format jwt|opaque] [--dpop]
//   node token.mjs --issuer URL --revoke < token
//
// --dpop binds the token to a key that is then thrown away: the token has `cnf`, and nobody can
// prove possession.
import { createHash, randomBytes, randomUUID, subtle } from "node:crypto";
import { text } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { CLIENT_IDS, REDIRECT_URI, SCOPE } from "./oauth-clients.mjs";

const form = (fields) => ({ method: "POST", body: new URLSearchParams(fields) });

async function request(url, init) {
  const response = await fetch(url, { ...init, redirect: "manual" });
  if (response.status >= 400) {
    throw new Error(`${url}: HTTP ${response.status}: ${await response.text()}`);
  }
  return response;
}

/** Plays the browser on the provider's login and consent pages, and returns the code. */
async function authorize(url, person) {
  const cookies = new Map();
  const pages = [{ prompt: "login", login: person, password: "any" }, { prompt: "consent" }];

  while (!url.href.startsWith(REDIRECT_URI)) {
    const response = await request(url, {
      ...(url.pathname.startsWith("/interaction/") ? form(pages.shift()) : {}),
      headers: { cookie: [...cookies.values()].join("; ") },
    });
    for (const header of response.headers.getSetCookie()) {
      const [pair] = header.split(";");
      cookies.set(pair.split("=")[0], pair);
    }
    const location = response.headers.get("location");
    if (!location) throw new Error(`${url}: no redirect: ${await response.text()}`);
    url = new URL(location, url);
  }

  const code = url.searchParams.get("code");
  if (!code) throw new Error(`sign-in failed: ${url.search}`);
  return code;
}

async function dpopProof(url) {
  const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
  const { publicKey, privateKey } = await subtle.generateKey(algorithm, true, ["sign"]);
  const { kty, crv, x, y } = await subtle.exportKey("jwk", publicKey);
  const input = [
    { typ: "dpop+jwt", alg: "ES256", jwk: { kty, crv, x, y } },
    { jti: randomUUID(), htm: "POST", htu: url, iat: Math.floor(Date.now() / 1000) },
  ]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  const signature = await subtle.sign(algorithm, privateKey, Buffer.from(input));
  return `${input}.${Buffer.from(signature).toString("base64url")}`;
}

async function signIn(metadata, { person, audience, format, dpop }) {
  const verifier = randomBytes(32).toString("base64url");
  const common = { client_id: CLIENT_IDS[format], redirect_uri: REDIRECT_URI, resource: audience };

  const url = new URL(metadata.authorization_endpoint);
  url.search = new URLSearchParams({
    ...common,
    response_type: "code",
    scope: SCOPE,
    code_challenge: createHash("sha256").update(verifier).digest("base64url"),
    code_challenge_method: "S256",
  });
  const code = await authorize(url, person);

  const response = await request(metadata.token_endpoint, {
    ...form({ ...common, grant_type: "authorization_code", code, code_verifier: verifier }),
    headers: dpop ? { DPoP: await dpopProof(metadata.token_endpoint) } : {},
  });
  return (await response.json()).access_token;
}

const { values: options } = parseArgs({
  options: {
    issuer: { type: "string" },
    person: { type: "string" },
    audience: { type: "string" },
    format: { type: "string", default: "jwt" },
    dpop: { type: "boolean" },
    revoke: { type: "boolean" },
  },
});

const canSignIn = options.person && options.audience && Object.hasOwn(CLIENT_IDS, options.format);
if (!options.issuer || !(options.revoke || canSignIn)) {
  console.error(
    "usage: node token.mjs --issuer URL " +
      "(--person NAME --audience URI [--format jwt|opaque] [--dpop] | --revoke)",
  );
  process.exit(2);
}

const metadata = await (await request(`${options.issuer}/.well-known/openid-configuration`)).json();
if (options.revoke) {
  const token = (await text(process.stdin)).trim();
  await request(metadata.revocation_endpoint, form({ client_id: CLIENT_IDS.opaque, token }));
} else {
  console.log(await signIn(metadata, options));
}
