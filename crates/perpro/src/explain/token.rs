//! Says why a token is accepted or refused. The 401 does not.

use perpro_core::{Identity, Printable, Secret};
use perpro_gateway::Gateway;
use perpro_gateway::config::Config;
use perpro_identity::{Caller, Cause, Rejection};
use serde_json::{Value, json};

use crate::output::{self, say};

fn remedy(cause: Cause) -> &'static str {
    match cause {
        Cause::Malformed => {
            "give the token alone; an opaque one needs the issuer's `introspection`"
        }
        Cause::TooLarge => "have the issuer put fewer groups in it",
        Cause::Unsigned | Cause::Algorithm => "have the issuer sign with a key that it publishes",
        Cause::WrongIssuer => "an issuer's `url` must be exactly its tokens' `iss`",
        Cause::UnknownKey | Cause::BadSignature => {
            "it was changed, or signed with another key; see `jwks_url`, and that it is for this API"
        }
        Cause::WrongAudience => "ask for a token for this gateway, or set the issuer's `audience`",
        Cause::Expired | Cause::Inactive | Cause::Revoked => "get a new token",
        Cause::NotYetValid => "compare this machine's clock with the issuer's",
        Cause::SenderConstrained => "ask for a plain bearer token",
        Cause::Requirement => "see the issuer's `require`",
        Cause::Claim => "see the issuer's `claims`",
        Cause::Workspace => "declare it in `workspaces`",
        Cause::UnknownToken => "it was minted with another `state_dir` or `store`, or is cut short",
        _ => "see what `perpro check --live` reaches",
    }
}

fn accepted(caller: &Caller) -> Value {
    let identity = caller.identity();
    let Identity { name, groups, actors, client, scopes, workspace, context, .. } = identity;
    json!({
        "accepted": true, "subject": identity.principal.name(), "name": name, "groups": groups,
        "actors": actors, "client": client, "scopes": scopes, "workspace": workspace, "context": context,
        "mandates": identity.mandates().map(|mandate| &mandate.terms).collect::<Vec<_>>(),
        "credential": caller.credential(), "expires": caller.expires(),
    })
}

fn refused(rejection: &Rejection, token: &Secret, trusted: Value) -> Value {
    let claims: Value =
        jsonwebtoken::dangerous::insecure_decode_claims(token.expose()).unwrap_or_default();
    let said = ["iss", "aud", "sub", "nbf", "exp"]
        .into_iter()
        .filter_map(|claim| Some((claim, claims.get(claim)?.clone())));
    json!({
        "accepted": false, "cause": rejection.cause.as_str(), "detail": rejection.detail, "help": remedy(rejection.cause),
        "unverified": said.collect::<Value>(), "trusted": trusted,
    })
}

/// Prints the answer, and gives the identity if there is one. Nobody was turned away, so no
/// refusal is recorded.
pub(super) async fn explain(
    config: Config,
    token: &Secret,
    as_json: bool,
) -> anyhow::Result<Option<Identity>> {
    let own = [format!("{}/mcp", config.listener.public_url())];
    let trusted = config.issuers.iter().map(|issuer| {
        let audiences = if issuer.audiences.is_empty() { &own[..] } else { &issuer.audiences };
        json!({ "iss": issuer.url, "aud": audiences })
    });
    let trusted = trusted.collect();
    let gateway = Gateway::start_with(config).await?;
    let verified = gateway.engine().verifier().verify(token.expose()).await;
    gateway.close().await;

    let (answer, first) = match &verified {
        Ok(caller) => (accepted(caller), "accepted".into()),
        Err(rejection) => (
            refused(rejection, token, trusted),
            format!("refused: {}\n  help: {}", Printable(rejection), remedy(rejection.cause)),
        ),
    };
    if as_json {
        output::json(&answer)?;
    } else {
        say(first)?;
        let keys = [
            "subject",
            "name",
            "groups",
            "actors",
            "client",
            "scopes",
            "workspace",
            "context",
            "mandates",
            "credential",
            "expires",
            "unverified",
            "trusted",
        ];
        for (key, value) in keys.into_iter().filter_map(|key| Some((key, answer.get(key)?))) {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            if !["null", "[]", "{}"].contains(&&*text) {
                say(format_args!("  {key:12}{}", Printable(text)))?;
            }
        }
    }
    Ok(verified.ok().map(|caller| caller.identity().clone()))
}
