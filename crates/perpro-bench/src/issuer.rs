//! An identity provider that exists only as a key set and the tokens that it signed.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

pub(crate) const URL: &str = "https://issuer.invalid/";
pub(crate) const AUDIENCE: &str = "https://gateway.invalid/mcp";
pub(crate) const GROUP: &str = "eng";

const CALLERS: usize = 1000;
const KEY_ID: &str = "bench";
const LIFETIME_SECONDS: u64 = 8 * 3600;

pub(crate) struct Issuer {
    pub(crate) jwks: String,
    /// One RS256 JWT for each caller.
    pub(crate) tokens: Vec<String>,
}

impl Issuer {
    pub(crate) fn generate() -> Result<Self> {
        let key = KeyPair::generate(KeySize::Rsa2048)?;
        let public = PublicKeyComponents::<Vec<u8>>::from(key.public_key());
        let jwks = json!({ "keys": [{
            "kty": "RSA",
            "use": "sig",
            "alg": "RS256",
            "kid": KEY_ID,
            "n": BASE64.encode(public.n),
            "e": BASE64.encode(public.e),
        }] });
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let token = |caller| {
            let claims = json!({
                "iss": URL,
                "aud": AUDIENCE,
                "sub": format!("user{caller:04}"),
                "iat": now,
                "exp": now + LIFETIME_SECONDS,
                "groups": [GROUP],
            });
            sign(&key, &claims)
        };
        Ok(Self { jwks: jwks.to_string(), tokens: (0..CALLERS).map(token).collect::<Result<_>>()? })
    }
}

fn sign(key: &KeyPair, claims: &Value) -> Result<String> {
    let header = json!({ "alg": "RS256", "typ": "JWT", "kid": KEY_ID });
    let signed = [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}
