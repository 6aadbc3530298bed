//! An issuer as an OpenID provider: who has signed in, by the tokens that it gave the gateway.

use http::Request;
use jiff::Timestamp;
use perpro_core::{Identity, Secret};
use perpro_http::{Address, FetchError, authorize};
use serde_json::{Map, Value};

use crate::claims::{Claims, LEEWAY};
use crate::issuer::Issuer;
use crate::jwt::Jwt;
use crate::{Cause, Metadata, Rejection, Verifier};

pub type IdClaims = Map<String, Value>;

/// These say something of one token, and nothing of the person.
const OF_THE_TOKEN: [&str; 12] = [
    "aud",
    "exp",
    "nbf",
    "iat",
    "jti",
    "nonce",
    "at_hash",
    "act",
    "azp",
    "client_id",
    "cid",
    "appid",
];

pub struct Provider<'a> {
    pub(crate) verifier: &'a Verifier,
    pub(crate) issuer: &'a Issuer,
}

impl<'a> Provider<'a> {
    pub async fn metadata(&self) -> Result<&'a Metadata, Rejection> {
        let found = self.issuer.metadata.get_or_try_init(|| self.issuer.discover()).await;
        found.map_err(|why| Cause::Unverifiable.because(why))
    }

    /// What the endpoints in its metadata are held to.
    pub fn address(&self) -> &'a Address {
        &self.issuer.settings.address
    }

    /// Checks an ID token. One from a refresh has no `nonce` to be held to.
    pub async fn id_claims(
        &self,
        token: &Secret,
        client: &str,
        nonce: Option<&str>,
    ) -> Result<IdClaims, Rejection> {
        let jwt = Jwt::split(token.expose()).ok_or(Cause::Malformed)?;
        let claims = jwt.claims()?;
        jwt.prove(jwt.algorithm()?, &claims, self.issuer).await?;
        claims.check_audience(&[client])?;
        if claims.get("azp").is_some_and(|party| party != client) {
            return Err(Cause::WrongAudience.because("`azp` is another client"));
        }
        if claims.time("exp")?.is_none_or(|end| Timestamp::now().duration_since(end) > LEEWAY) {
            return Err(Cause::Expired.into());
        }
        if nonce.is_some() && claims.text("nonce") != nonce {
            return Err(Cause::Claim.because("`nonce`: it is not this sign-in's"));
        }
        Ok(claims.into_members())
    }

    /// Providers differ in where they put groups. The userinfo endpoint's claims go over the ID
    /// token's, and over both go those of an access token that is meant for the gateway.
    /// Also says whether the userinfo endpoint answered.
    pub async fn identify(
        &self,
        mut claims: IdClaims,
        access_token: &Secret,
        needs_user_info: bool,
    ) -> Result<(Identity, bool), Rejection> {
        let told = self.user_info(access_token, needs_user_info).await?;
        let informed = told.is_some();
        if let Some(more) = told {
            if more.get("sub") != claims.get("sub") {
                return Err(
                    Cause::Claim.because("`sub`: the userinfo endpoint names somebody else")
                );
            }
            claims.extend(more);
        }
        claims.extend(self.own_claims(access_token).await?);
        claims.retain(|name, _| !OF_THE_TOKEN.contains(&name.as_str()));
        let claims = Claims::parse(Value::Object(claims).to_string()).ok_or(Cause::Malformed)?;
        let identity = claims.identify(&self.issuer.settings, 0)?;
        match self.verifier.has_workspace(&identity.workspace) {
            true => Ok((identity, informed)),
            false => {
                Err(Cause::Workspace
                    .because(format_args!("`{}` is not declared", identity.workspace)))
            }
        }
    }

    /// `None` if the access token is for another API. An outage is an error, since a missing
    /// group could escape a `deny`.
    async fn user_info(
        &self,
        access_token: &Secret,
        needed: bool,
    ) -> Result<Option<IdClaims>, Rejection> {
        let Some(url) = &self.metadata().await?.userinfo_endpoint else { return Ok(None) };
        let failed = |error: &dyn std::fmt::Display| {
            Cause::Unverifiable.because(format_args!("its userinfo endpoint: {error}"))
        };
        let (address, mut request) =
            (self.address().join(url).map_err(|error| failed(&error))?, Request::default());
        authorize(&mut request, "Bearer", access_token.expose());
        match self.issuer.client.fetch(&address, request).await {
            Ok(claims) => Ok(Some(claims)),
            Err(FetchError::Status(status))
                if !needed && matches!(status.as_u16(), 400 | 401 | 403) =>
            {
                Ok(None)
            }
            Err(error) => Err(failed(&error)),
        }
    }

    async fn own_claims(&self, access_token: &Secret) -> Result<IdClaims, Rejection> {
        let Some(jwt) = Jwt::split(access_token.expose()) else { return Ok(IdClaims::new()) };
        let ours = |claims: &Claims| claims.check_audience(&self.issuer.settings.audiences).is_ok();
        let Some(claims) = jwt.claims().ok().filter(ours) else { return Ok(IdClaims::new()) };
        jwt.prove(jwt.algorithm()?, &claims, self.issuer).await?;
        Ok(claims.into_members())
    }
}
