//! Stands in for a company's provider. Its people are made up.

use anyhow::Context;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use perpro_broker::Signer;
use perpro_core::Secret;
use serde_json::{Value, json};

pub(super) const URL: &str = "https://login.example.com";

pub(super) struct Provider {
    key: EncodingKey,
    pub(super) key_set: Value,
}

impl Provider {
    pub(super) fn new() -> anyhow::Result<Self> {
        let key = Signer::generate_key().context("no key could be made")?;
        let signer = Signer::new(URL.into());
        signer.set_keys([(&*key, Timestamp::now())].into_iter()).context("the key is unusable")?;
        Ok(Self {
            key: EncodingKey::from_ec_der(&key),
            key_set: serde_json::from_str(&signer.key_set())?,
        })
    }

    pub(super) fn token(&self, name: &str, group: &str, audience: &str) -> anyhow::Result<Secret> {
        let now = Timestamp::now().as_second();
        let claims = json!({ "iss": URL, "aud": audience, "sub": name.to_lowercase(), "name": name, "groups": [group], "iat": now, "exp": now + 8 * 3600 });
        let kid = self.key_set.pointer("/keys/0/kid").and_then(Value::as_str).map(String::from);
        Ok(Secret::new(jsonwebtoken::encode(
            &Header { kid, ..Header::new(Algorithm::ES256) },
            &claims,
            &self.key,
        )?))
    }
}
