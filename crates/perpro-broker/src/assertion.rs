//! Short JWTs in which the gateway says who is calling.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use foldhash::fast::RandomState;
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use moka::sync::Cache;
use perpro_core::{Id, Name, Owner, Qualified, Secret};
use perpro_identity::Caller;
use serde::Serialize;

use crate::{Cause, Failure};

/// All in seconds.
const LIFETIME: i64 = 300;
const RENEW_BEFORE: i64 = 60;
/// For a caller whose token is expiring, or is accepted only by leeway.
const SHORTEST: i64 = 5;

/// No caller is called this: a subject always has an issuer before it.
const GATEWAY: &str = "perpro";

pub struct Signer {
    issuer: String,
    key: EncodingKey,
    header: Header,
    key_set: String,
}

impl Signer {
    /// A new key, in PKCS #8.
    pub fn generate_key() -> Option<Vec<u8>> {
        let document =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        document.ok().map(|document| document.as_ref().to_vec())
    }

    pub fn new(issuer: String, pkcs8: &[u8]) -> Option<Self> {
        let key = EncodingKey::from_ec_der(pkcs8);
        let mut jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).ok()?;
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(jwk.thumbprint(ThumbprintHash::SHA256).ok()?);
        jwk.common.key_id.clone_from(&header.kid);
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        Some(Self {
            issuer,
            key,
            header,
            key_set: serde_json::json!({ "keys": [jwk] }).to_string(),
        })
    }

    /// The public key, as a JSON Web Key Set.
    pub fn key_set(&self) -> &str {
        &self.key_set
    }
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    sub: &'a str,
    aud: &'a str,
    iat: i64,
    exp: i64,
    jti: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Act<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_id: Option<&'a Qualified>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<&'a Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a Name>,
}

#[derive(Serialize)]
struct Act<'a> {
    sub: &'a Qualified,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Box<Act<'a>>>,
}

/// The assertions for one upstream.
pub struct Assertions {
    audience: String,
    /// An assertion says nothing that is not part of the owner, so the owner is its whole key.
    issued: Cache<Owner, (Secret, i64), RandomState>,
}

impl Assertions {
    pub fn new(audience: String) -> Self {
        let issued = Cache::builder()
            .max_capacity(100_000)
            .time_to_live(Duration::from_secs(LIFETIME.unsigned_abs()));
        Self { audience, issued: issued.build_with_hasher(RandomState::default()) }
    }

    pub(crate) fn audience(&self) -> &str {
        &self.audience
    }

    pub(crate) fn reusable(
        &self,
        signer: &Signer,
        caller: Option<&Caller>,
    ) -> Result<Secret, Failure> {
        let Some(caller) = caller else { return self.fresh(signer, None) };
        let now = Timestamp::now().as_second();
        let needed = caller.expires().as_second().clamp(now + 2, now + RENEW_BEFORE);
        if let Some((assertion, _)) =
            self.issued.get(&caller.owner()).filter(|(_, until)| *until >= needed)
        {
            return Ok(assertion);
        }
        let (assertion, expires) = self.sign(signer, Some(caller))?;
        self.issued.insert(caller.owner(), (assertion.clone(), expires));
        Ok(assertion)
    }

    /// A token service may take each only once.
    pub(crate) fn fresh(
        &self,
        signer: &Signer,
        caller: Option<&Caller>,
    ) -> Result<Secret, Failure> {
        Ok(self.sign(signer, caller)?.0)
    }

    fn sign(&self, signer: &Signer, caller: Option<&Caller>) -> Result<(Secret, i64), Failure> {
        let (identity, iat) = (caller.map(Caller::identity), Timestamp::now().as_second());
        let exp = caller.map_or(iat + RENEW_BEFORE, |caller| {
            caller.expires().as_second().clamp(iat + SHORTEST, iat + LIFETIME)
        });
        let actors = identity.into_iter().flat_map(|identity| &identity.actors);
        let claims = Claims {
            iss: &signer.issuer,
            sub: identity.map_or(GATEWAY, |identity| identity.principal.name()),
            aud: &self.audience,
            iat,
            exp,
            jti: Id::generate(),
            act: actors.rfold(None, |inner, sub| Some(Act { sub, act: inner.map(Box::new) })),
            client_id: identity.and_then(|identity| identity.client.as_ref()),
            workspace: identity.map(|identity| &identity.workspace),
            context: identity.and_then(|identity| identity.context.as_ref()),
        };
        jsonwebtoken::encode(&signer.header, &claims, &signer.key)
            .map(|assertion| (Secret::new(assertion), exp))
            .map_err(|_| Cause::NoCredential.because("the assertion could not be signed"))
    }
}
