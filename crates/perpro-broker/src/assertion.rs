//! Short JWTs in which the gateway says who is calling.

use std::time::Duration;

use arc_swap::ArcSwap;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use perpro_core::{Cache, Id, Name, Owner, Principal, Qualified, Secret};
use perpro_identity::Caller;
use serde::Serialize;

use crate::{Cause, Failure};

/// All in seconds.
const LIFETIME: i64 = 300;
const RENEW_BEFORE: i64 = 60;
/// For a caller whose token is expiring, or is accepted only by leeway.
const SHORTEST: i64 = 5;

/// A key stays in the key set this long after its successor has taken over.
const OVERLAP: SignedDuration = SignedDuration::from_secs(2 * LIFETIME);

pub struct Signer {
    issuer: String,
    /// Oldest first.
    keys: ArcSwap<Vec<Key>>,
}

struct Key {
    encoding: EncodingKey,
    header: Header,
    jwk: Jwk,
    from: Timestamp,
}

impl Key {
    fn read(pkcs8: &[u8], from: Timestamp) -> Option<Self> {
        let encoding = EncodingKey::from_ec_der(pkcs8);
        let (mut jwk, mut header) = (
            Jwk::from_encoding_key(&encoding, Algorithm::ES256).ok()?,
            Header::new(Algorithm::ES256),
        );
        header.kid = Some(jwk.thumbprint(ThumbprintHash::SHA256).ok()?);
        jwk.common.key_id.clone_from(&header.kid);
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        Some(Self { encoding, header, jwk, from })
    }
}

impl Signer {
    /// A new key, in PKCS #8.
    pub fn generate_key() -> Option<Vec<u8>> {
        let document =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        document.ok().map(|document| document.as_ref().to_vec())
    }

    pub fn new(issuer: String) -> Self {
        Self { issuer, keys: ArcSwap::default() }
    }

    /// Oldest first, each with the moment from which it signs. `None` if one is unusable.
    pub fn set_keys<'a>(&self, keys: impl Iterator<Item = (&'a [u8], Timestamp)>) -> Option<()> {
        self.keys.store(
            keys.map(|(pkcs8, from)| Key::read(pkcs8, from)).collect::<Option<Vec<_>>>()?.into(),
        );
        Some(())
    }

    /// The public keys as a JSON Web Key Set, with one that is yet to take over.
    pub fn key_set(&self) -> String {
        let (keys, long_ago) = (self.keys.load(), Timestamp::now() - OVERLAP);
        let oldest = keys.iter().rposition(|key| key.from < long_ago).unwrap_or(0);
        serde_json::json!({ "keys": keys.iter().skip(oldest).map(|key| &key.jwk).collect::<Vec<_>>() }).to_string()
    }

    /// Changes when a key is withdrawn.
    fn epoch(&self) -> Option<Timestamp> {
        self.keys.load().first().map(|key| key.from)
    }

    fn sign(&self, claims: &Claims<'_>) -> Option<String> {
        let (keys, now) = (self.keys.load(), Timestamp::now());
        let key = keys.iter().rfind(|key| key.from <= now).or(keys.first())?;
        jsonwebtoken::encode(&key.header, claims, &key.encoding).ok()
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
    pub(crate) issued: Cache<Owner, (Secret, i64, Option<Timestamp>)>,
}

impl Assertions {
    pub fn new(audience: String) -> Self {
        let issued = Cache::new(100_000).lasting(|_| Duration::from_secs(LIFETIME.unsigned_abs()));
        Self { audience, issued }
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
        let epoch = signer.epoch();
        if let Some((assertion, ..)) = self
            .issued
            .get(&caller.owner())
            .filter(|(_, until, of)| *until >= needed && *of == epoch)
        {
            return Ok(assertion);
        }
        let (assertion, expires) = self.sign(signer, Some(caller))?;
        self.issued.insert(caller.owner(), (assertion.clone(), expires, epoch));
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
            sub: identity.map_or(Principal::Gateway.name(), |identity| identity.principal.name()),
            aud: &self.audience,
            iat,
            exp,
            jti: Id::generate(),
            act: actors.rfold(None, |inner, sub| Some(Act { sub, act: inner.map(Box::new) })),
            client_id: identity.and_then(|identity| identity.client.as_ref()),
            workspace: identity.map(|identity| &identity.workspace),
            context: identity.and_then(|identity| identity.context.as_ref()),
        };
        signer
            .sign(&claims)
            .map(|assertion| (Secret::new(assertion), exp))
            .ok_or_else(|| Cause::NoCredential.because("the assertion could not be signed"))
    }
}
