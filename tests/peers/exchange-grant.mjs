// RFC 8693 for provider.mjs. A module, not a program. oidc-provider has no such grant: it
// authenticates the client, signs the token and shapes the errors, and the rest is here.
import { jwtVerify } from "jose";
import { errors } from "oidc-provider";
import { SCOPE } from "./oauth-clients.mjs";

export const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";

const GATEWAY = "https://gateway.example/mcp";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const TOKEN_TYPES = [ACCESS_TOKEN, "urn:ietf:params:oauth:token-type:jwt"];
const PARAMETERS = [
  ...["subject_token", "subject_token_type", "actor_token", "actor_token_type"],
  ...["audience", "resource", "scope", "requested_token_type"],
];

/** Lets clients exchange JWTs that the provider issued for the gateway. */
export function registerTokenExchange(provider, publicKey) {
  async function verify(params, name, audience) {
    if (!TOKEN_TYPES.includes(params[`${name}_type`])) {
      throw new errors.InvalidRequest(`unsupported ${name}_type`);
    }
    try {
      const expected = { issuer: provider.issuer, audience, typ: "at+jwt" };
      return (await jwtVerify(params[name], publicKey, expected)).payload;
    } catch (error) {
      throw new errors.InvalidRequest(`invalid ${name}: ${error.code}`);
    }
  }

  async function exchange(context) {
    const { client, params } = context.oidc;
    const subject = await verify(params, "subject_token", GATEWAY);
    const actor = params.actor_token && (await verify(params, "actor_token"));
    const { scope = SCOPE, requested_token_type: type = ACCESS_TOKEN } = params;
    const audience = params.audience ?? params.resource;
    if (!audience) throw new errors.InvalidTarget("give an audience or a resource");
    if (scope !== SCOPE) throw new errors.InvalidScope("unknown scope", scope);
    if (!TOKEN_TYPES.includes(type)) {
      throw new errors.InvalidRequest("unsupported requested_token_type");
    }

    const token = new provider.AccessToken({ accountId: subject.sub, client, scope });
    token.resourceServer = new provider.ResourceServer(audience, {
      audience,
      scope,
      accessTokenFormat: "jwt",
    });
    if (actor) context.state.claims = { act: { sub: actor.sub, act: subject.act } };
    context.body = {
      access_token: await token.save(),
      issued_token_type: type,
      token_type: token.tokenType,
      expires_in: token.expiration,
      scope,
    };
  }

  provider.registerGrantType(TOKEN_EXCHANGE, exchange, PARAMETERS);
}
