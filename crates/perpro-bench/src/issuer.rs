//! An identity provider that exists only as a key set and the tokens that it signed.

use std::thread;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _, RSA_PKCS1_SHA256,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

pub(crate) const URL: &str = "https://issuer.invalid/";
pub(crate) const AUDIENCE: &str = "https://gateway.invalid/mcp";
pub(crate) const GROUP: &str = "eng";

const LIFETIME_SECONDS: u64 = 8 * 3600;

pub(crate) struct Issuer {
    pub(crate) jwks: String,
    /// One RS256 JWT for each caller.
    pub(crate) tokens: Vec<String>,
    rsa: KeyPair,
    curve: EcdsaKeyPair,
}

impl Issuer {
    pub(crate) fn generate(callers: usize) -> Result<Self> {
        let rsa = KeyPair::generate(KeySize::Rsa2048)?;
        let curve = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
        let public = PublicKeyComponents::<Vec<u8>>::from(rsa.public_key());
        let point = curve.public_key().as_ref().get(1..).and_then(|xy| xy.split_at_checked(32));
        let (x, y) = point.context("the key is no point")?;
        let [n, e, x, y] = [&*public.n, &*public.e, x, y].map(|part| BASE64.encode(part));
        let jwks = json!({ "keys": [
            { "kty": "RSA", "use": "sig", "alg": "RS256", "kid": "RS256", "n": n, "e": e },
            { "kty": "EC", "use": "sig", "alg": "ES256", "kid": "ES256", "crv": "P-256", "x": x, "y": y },
        ] });
        let sign = |range: std::ops::Range<usize>| {
            range.map(|caller| rs256(&rsa, &claims(caller, None))).collect::<Result<Vec<_>>>()
        };
        let tokens = thread::scope(|scope| {
            let second = scope.spawn(|| sign(callers / 2..callers));
            let first = sign(0..callers / 2)?;
            anyhow::Ok([first, second.join().map_err(|_| anyhow!("signing failed"))??].concat())
        })?;
        Ok(Self { jwks: jwks.to_string(), tokens, rsa, curve })
    }

    pub(crate) fn first(&self, count: usize) -> &[String] {
        self.tokens.get(..count).unwrap_or(&self.tokens)
    }

    /// A caller's token, with one claim added or replaced.
    pub(crate) fn token_of(&self, caller: usize, claim: &str, value: Value) -> Result<String> {
        rs256(&self.rsa, &claims(caller, Some((claim, value))))
    }

    pub(crate) fn es256_tokens(&self, count: usize) -> Result<Vec<String>> {
        let token = |caller| {
            let signed = unsigned("ES256", &claims(caller, None));
            let signature = self.curve.sign(&SystemRandom::new(), signed.as_bytes())?;
            Ok(format!("{signed}.{}", BASE64.encode(signature)))
        };
        (0..count).map(token).collect()
    }
}

pub(crate) fn claims(caller: usize, other: Option<(&str, Value)>) -> Value {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let usual = [
        ("iss", json!(URL)),
        ("aud", json!(AUDIENCE)),
        ("sub", json!(format!("user{caller:04}"))),
        ("iat", json!(now)),
        ("exp", json!(now + LIFETIME_SECONDS)),
        ("groups", json!([GROUP])),
    ];
    usual.into_iter().chain(other).collect()
}

fn unsigned(algorithm: &str, claims: &Value) -> String {
    let header = json!({ "alg": algorithm, "typ": "JWT", "kid": algorithm });
    [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

fn rs256(key: &KeyPair, claims: &Value) -> Result<String> {
    let signed = unsigned("RS256", claims);
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}
