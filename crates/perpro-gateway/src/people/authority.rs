//! The authorization code flow, with the gateway as the client.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use perpro_broker::oauth::TokenClient;
use perpro_core::{Digest, Secret, clip};
use perpro_http::Address;

use serde::{Deserialize, Serialize};

use super::Trouble;
use super::tokens::{GRANT_TIMEOUT, Refresher, Tokens};
use crate::Engine;
use crate::seal::Handle;
use crate::tokens::{from_now, new_secret};
use crate::vault::Stowed;

const LONGEST_COOKIE: usize = 4000;

/// An authorization server, and the gateway's client at it.
pub(super) struct Authority {
    pub(super) authorize: Address,
    pub(super) token: TokenClient,
    /// With whether it always names itself in a callback (RFC 9207).
    pub(super) issuer: Option<(String, bool)>,
    pub(super) scope: Option<String>,
    pub(super) resource: Option<String>,
    pub(super) redirect: String,
}

/// Sends a browser to an authorization server, with a cookie to come back with.
pub struct Departure {
    pub url: String,
    pub state: String,
    pub cookie: String,
}

impl Departure {
    pub const LIFETIME: std::time::Duration = std::time::Duration::from_secs(600);
}

/// What a browser brings back.
pub struct Callback {
    pub state: String,
    pub code: Option<String>,
    pub error: Option<String>,
    pub iss: Option<String>,
    pub cookie: Option<String>,
}

/// One trip, as its cookie holds it. `P` says what it is for.
#[derive(Serialize, Deserialize)]
pub(super) struct Trip<P> {
    verifier: Stowed,
    issuer: Option<(String, bool)>,
    redirect: String,
    ends: Timestamp,
    pub(super) purpose: P,
}

impl<P: Handle> Handle for Trip<P> {
    const KIND: &'static str = P::KIND;
}

pub(super) fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Digest::of(verifier.as_bytes()).as_bytes())
}

/// Adds parameters to any that `url` has.
pub(super) fn with_query<'a>(
    url: &str,
    pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> String {
    let given = pairs.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    [url, if url.contains('?') { "&" } else { "?" }, &query].concat()
}

impl Authority {
    pub(super) fn refresher(&self) -> Refresher {
        Refresher { client: self.token.clone(), resource: self.resource.clone() }
    }
}

impl Engine {
    /// With `openid`, the state is also the nonce.
    pub(super) fn depart<P: Handle>(
        &self,
        authority: &Authority,
        purpose: P,
        openid: bool,
        more: &[(&str, &str)],
    ) -> Result<Departure, Trouble> {
        let (state, verifier): (String, Secret) =
            (new_secret("")?.expose().into(), new_secret("")?);
        let challenge = challenge(verifier.expose());
        let parameters = [
            ("response_type", Some("code")),
            ("client_id", authority.token.auth.id()),
            ("redirect_uri", Some(&*authority.redirect)),
            ("scope", authority.scope.as_deref()),
            ("resource", authority.resource.as_deref()),
            ("state", Some(&*state)),
            ("nonce", openid.then_some(&*state)),
            ("code_challenge", Some(&*challenge)),
            ("code_challenge_method", Some("S256")),
        ];
        let url = with_query(
            authority.authorize.expose(),
            parameters.into_iter().chain(more.iter().map(|(key, value)| (*key, Some(*value)))),
        );
        let trip = Trip {
            verifier: Stowed(verifier),
            issuer: authority.issuer.clone(),
            redirect: authority.redirect.clone(),
            ends: from_now(Departure::LIFETIME),
            purpose,
        };
        let cookie = self
            .seal
            .close(&trip, None, state.as_bytes())
            .filter(|cookie| cookie.len() <= LONGEST_COOKIE);
        Ok(Departure {
            url,
            state,
            cookie: cookie
                .ok_or_else(|| Trouble::invalid("invalid_request", "The request is too long."))?,
        })
    }

    /// The trip that this browser set out on.
    pub(super) fn trip<P: Handle>(&self, callback: &Callback) -> Result<Trip<P>, Trouble> {
        let trip = callback
            .cookie
            .as_ref()
            .and_then(|cookie| self.seal.open::<Trip<P>>(cookie, None, callback.state.as_bytes()));
        trip.filter(|trip| trip.ends > Timestamp::now()).ok_or_else(|| {
            Trouble::invalid(
                "invalid_state",
                "This was begun in another browser, or too long ago. Start again.",
            )
        })
    }

    pub(super) async fn arrive<P: Sync>(
        &self,
        trip: &Trip<P>,
        at: &Refresher,
        callback: &Callback,
    ) -> Result<Tokens, Trouble> {
        if let Some((issuer, always)) = &trip.issuer
            && callback.iss.as_ref().map_or(*always, |iss| iss != issuer)
        {
            return Err(Trouble::invalid(
                "wrong_issuer",
                "The answer came from another provider than was asked.",
            ));
        }
        let (Some(code), None) = (&callback.code, &callback.error) else {
            let error = clip(callback.error.as_deref().unwrap_or_default(), 64);
            return Err(Trouble::forbidden(
                "provider_refused",
                "The provider did not let this go ahead.",
            )
            .because(error));
        };
        let parameters = [
            ("grant_type", Some("authorization_code")),
            ("code", Some(&**code)),
            ("redirect_uri", Some(&*trip.redirect)),
            ("code_verifier", Some(trip.verifier.0.expose())),
            ("resource", at.resource.as_deref()),
        ];
        let reply =
            tokio::time::timeout(GRANT_TIMEOUT, at.client.grant(&self.http, &parameters)).await;
        Ok(Tokens::read(&reply.map_err(|error| Trouble::unavailable("provider_failed", error))??)?)
    }
}
