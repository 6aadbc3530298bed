// The public clients that provider.mjs registers and token.mjs signs in with. A module, not a
// program. OAuth has no parameter for a token's format, so the choice of client decides it.
export const CLIENT_IDS = { jwt: "agent", opaque: "agent-opaque" };

// Never fetched: token.mjs reads the code from the redirect itself.
export const REDIRECT_URI = "http://127.0.0.1/callback";

export const SCOPE = "mcp";
