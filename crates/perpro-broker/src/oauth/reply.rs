//! A token service's JSON, in the shapes that real ones give it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::Response;
use jiff::{SignedDuration, Timestamp};
use perpro_core::{Material, Secret};
use perpro_settings::Field;
use serde_json::Value;

use crate::hop::Issued;
use crate::{Cause, Failure};

const LONGEST_TOKEN: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenType {
    Access,
    Jwt,
    Id,
    IdJag,
}

impl TokenType {
    pub(crate) fn urn(self) -> &'static str {
        match self {
            Self::Access => "urn:ietf:params:oauth:token-type:access_token",
            Self::Jwt => "urn:ietf:params:oauth:token-type:jwt",
            Self::Id => "urn:ietf:params:oauth:token-type:id_token",
            Self::IdJag => "urn:ietf:params:oauth:token-type:id-jag",
        }
    }

    /// By its URN, or by the last part of that.
    pub(crate) fn read(hop: &Field<'_>, key: &str) -> Option<Self> {
        let all = [Self::Access, Self::Jwt, Self::Id, Self::IdJag];
        let short = all.map(|kind| (kind.urn().rsplit(':').next().unwrap_or_default(), kind));
        hop.get(key)?.choice(&[short, all.map(|kind| (kind.urn(), kind))].concat())
    }
}

/// A successful answer. It has no `Debug`.
pub struct Reply {
    json: Value,
    sent: Timestamp,
}

fn nonsense(detail: &str) -> Failure {
    Cause::Nonsense.because(detail)
}

fn seconds(value: &Value) -> Option<i64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite()).map(|number| number as i64)
}

/// Unverified, so it is only ever used to shorten a lifetime.
fn own_expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Timestamp::from_second(seconds(serde_json::from_slice::<Value>(&claims).ok()?.get("exp")?)?)
        .ok()
}

impl Reply {
    /// `sent` is when the request was, which is when a lifetime starts at the earliest.
    pub(crate) fn read(response: &Response<Bytes>, sent: Timestamp) -> Result<Self, Failure> {
        let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        // Google's APIs nest their error, and GitHub sends its own with status 200.
        let code = ["/error", "/error/status", "/errorCode"]
            .iter()
            .find_map(|place| json.pointer(place)?.as_str());
        if response.status().is_success() && code.is_none() {
            return json
                .is_object()
                .then_some(Self { json, sent })
                .ok_or_else(|| nonsense("its answer is not a JSON object"));
        }
        let busy = matches!(code, Some("temporarily_unavailable" | "server_error" | "slow_down"));
        let entra = json.pointer("/error_codes/0").and_then(Value::as_u64);
        let code = code
            .map(|code| entra.map_or(code.to_owned(), |number| format!("{code}:AADSTS{number}")));
        Err(Failure::answered(response, code.as_deref(), busy))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.json.get(key)?.as_str()
    }

    /// The token under `key`. The earlier of `expires` and its own `exp` counts.
    pub(crate) fn token(&self, key: &str, expires: Option<Timestamp>) -> Result<Issued, Failure> {
        let usable = |token: &&str| {
            (1..=LONGEST_TOKEN).contains(&token.len())
                && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let token = self
            .text(key)
            .filter(usable)
            .ok_or_else(|| nonsense("its answer has no usable token"))?;
        let scope = match self.json.get("scope") {
            Some(Value::Array(scopes)) => {
                Some(scopes.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "))
            }
            _ => self.text("scope").map(String::from),
        };
        let expires = expires.into_iter().chain(own_expiry(token)).min();
        Ok(Issued { material: Material::Token(Secret::new(token)), expires, scope })
    }

    /// What an OAuth grant issued, if it is of the type that was asked for.
    pub fn issued(&self, wanted: Option<TokenType>) -> Result<Issued, Failure> {
        use TokenType::{Access, Jwt};
        let given = |key| self.json.get(key).filter(|value| !value.is_null());
        let right_kind = match (given("issued_token_type"), wanted) {
            (None, wanted) => matches!(wanted, None | Some(Access | Jwt)),
            (Some(kind), None) => kind == Access.urn() || kind == Jwt.urn(),
            (Some(kind), Some(wanted)) => kind == wanted.urn(),
        };
        let right_use = given("token_type").is_none_or(|usage| {
            match usage.as_str().map(str::to_ascii_lowercase).as_deref() {
                Some("bearer") => true,
                Some("n_a") => wanted.is_some_and(|wanted| wanted != Access),
                _ => false,
            }
        });
        if !(right_kind && right_use) {
            return Err(nonsense("it issued another type of token than was asked for"));
        }
        let expires = match given("expires_in").map(seconds) {
            Some(None) => return Err(nonsense("its expires_in is not a number")),
            lifetime => lifetime.flatten().and_then(|lifetime| {
                self.sent.saturating_add(SignedDuration::from_secs(lifetime)).ok()
            }),
        };
        self.token("access_token", expires)
    }
}
