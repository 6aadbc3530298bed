use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, AlgorithmFamily};
use perpro_core::Digest;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::claims::Claims;
use crate::issuer::{Issuer, is_issued_by};
use crate::{Cause, Rejection};

/// Keys that a token brings along (`jwk`, `jku`, `x5u`) are never looked at.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// A token that has the shape of a JWT. Nothing in it is proven.
pub(crate) struct Jwt<'a> {
    header: Header,
    payload: &'a str,
    pub(crate) signed: &'a str,
    signature: &'a str,
}

fn decode(part: &str) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

impl<'a> Jwt<'a> {
    pub(crate) fn split(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, payload) = signed.split_once('.')?;
        Some(Self {
            header: serde_json::from_str(&decode(header)?).ok()?,
            payload,
            signed,
            signature,
        })
    }

    pub(crate) fn claims(&self) -> Result<Claims, Rejection> {
        decode(self.payload).and_then(Claims::parse).ok_or_else(|| Cause::Malformed.into())
    }

    pub(crate) fn algorithm(&self) -> Result<Algorithm, Rejection> {
        if self.header.alg.eq_ignore_ascii_case("none") || self.signature.is_empty() {
            return Err(Cause::Unsigned.into());
        }
        if self.header.crit.is_some() {
            return Err(Cause::Malformed.because("it has a critical header that is not understood"));
        }
        match self.header.alg.parse::<Algorithm>() {
            Ok(algorithm) if algorithm.family() != AlgorithmFamily::Hmac => Ok(algorithm),
            Ok(_) => Err(Cause::Algorithm.because("HMAC is symmetric")),
            Err(_) => Err(Cause::Algorithm.into()),
        }
    }

    /// Checks the signature and `iss`, and names the key that signed.
    pub(crate) async fn prove(
        &self,
        algorithm: Algorithm,
        claims: &Claims,
        issuer: &Issuer,
    ) -> Result<Digest, Rejection> {
        let id = self.header.kid.as_deref();
        let set = issuer.keys_for(id).await?;
        if !is_issued_by(claims, &set.issuer) {
            return Err(
                Cause::WrongIssuer.because(format_args!("`iss` is not exactly {}", set.issuer))
            );
        }
        let mut cause = Cause::UnknownKey;
        for key in set.named(id) {
            if !key.signs_with(algorithm) {
                cause = Cause::Algorithm;
                continue;
            }
            let message = self.signed.as_bytes();
            match jsonwebtoken::crypto::verify(self.signature, message, &key.decoding, algorithm) {
                Ok(true) => return Ok(key.fingerprint),
                _ => cause = Cause::BadSignature,
            }
        }
        Err(cause.because(format_args!("for issuer {}", issuer.settings.name)))
    }
}
