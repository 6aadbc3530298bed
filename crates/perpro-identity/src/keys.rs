//! An issuer's public keys: fetched ahead of need, and kept through its outages.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use perpro_core::{Digest, Printable};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::issuer::Issuer;
use crate::{Cause, KeySource, Rejection};

/// Tokens with unknown key ids cause at most one fetch in this time.
const ON_DEMAND: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    pub(crate) decoding: DecodingKey,
    pub(crate) fingerprint: Digest,
}

impl Key {
    /// `None` for a key that is symmetric, for encryption, or of an unknown kind.
    fn read(jwk: Value) -> Option<Self> {
        use Algorithm::{ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512};
        let field = |name| jwk.get(name).and_then(Value::as_str);
        let mut algorithms = match (field("kty")?, field("crv"), field("use").unwrap_or("sig")) {
            ("RSA", _, "sig") => vec![RS256, RS384, RS512, PS256, PS384, PS512],
            ("EC", Some("P-256"), "sig") => vec![ES256],
            ("EC", Some("P-384"), "sig") => vec![ES384],
            ("OKP", Some("Ed25519"), "sig") => vec![EdDSA],
            _ => return None,
        };
        if let Some(only) = field("alg") {
            algorithms.retain(|algorithm| only.parse().ok() == Some(*algorithm));
        }
        let parts = ["kid", "alg", "n", "e", "x", "y"].map(|name| field(name).unwrap_or_default());
        let (id, fingerprint) = (field("kid").map(String::from), Digest::of_parts(parts));
        let decoding = DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(jwk).ok()?).ok()?;
        Some(Self { id, algorithms, decoding, fingerprint })
    }

    pub(crate) fn signs_with(&self, algorithm: Algorithm) -> bool {
        self.algorithms.contains(&algorithm)
    }
}

pub(crate) struct KeySet {
    /// The exact `iss` of tokens signed with these keys.
    pub(crate) issuer: String,
    keys: Vec<Key>,
    fetched: Instant,
}

impl KeySet {
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn named<'a>(&'a self, id: Option<&'a str>) -> impl Iterator<Item = &'a Key> {
        self.keys
            .iter()
            .filter(move |key| id.is_none() || key.id.is_none() || key.id.as_deref() == id)
    }
}

#[derive(Default)]
pub(crate) struct Keys {
    set: ArcSwapOption<KeySet>,
    /// Held during a fetch.
    attempts: Mutex<Attempts>,
}

#[derive(Default)]
struct Attempts {
    on_demand: Option<Instant>,
    failure: String,
}

#[derive(Deserialize)]
struct Document {
    keys: Vec<Value>,
}

impl Issuer {
    fn current_keys(&self) -> Option<Arc<KeySet>> {
        self.keys.set.load_full().filter(|set| set.fetched.elapsed() <= self.settings.keys_max_age)
    }

    pub(crate) fn still_has(&self, fingerprint: &Digest) -> bool {
        self.current_keys()
            .is_some_and(|set| set.keys.iter().any(|key| key.fingerprint == *fingerprint))
    }

    /// The key set, fetched again first if it lacks the key.
    pub(crate) async fn keys_for(&self, id: Option<&str>) -> Result<Arc<KeySet>, Rejection> {
        let having = || self.current_keys().filter(|set| set.named(id).next().is_some());
        if let Some(set) = having() {
            return Ok(set);
        }
        let mut attempts = self.keys.attempts.lock().await;
        if having().is_none() && attempts.on_demand.is_none_or(|last| last.elapsed() >= ON_DEMAND) {
            // Set twice: the request may be dropped during the fetch, and the fetch may be slow.
            attempts.on_demand = Some(Instant::now());
            self.refresh(&mut attempts).await;
            attempts.on_demand = Some(Instant::now());
        }
        self.current_keys().ok_or_else(|| {
            let (name, failure) = (&self.settings.name, &attempts.failure);
            Cause::Unverifiable.because(format_args!("no keys of issuer {name}: {failure}"))
        })
    }

    /// Runs until the issuer is dropped.
    pub(crate) async fn keep_keys_fresh(issuer: Weak<Self>) {
        let mut retry = Duration::from_secs(1);
        while let Some(issuer) = issuer.upgrade() {
            let fetched = issuer.refresh(&mut *issuer.keys.attempts.lock().await).await;
            let period = issuer.settings.keys_refresh;
            drop(issuer);
            tokio::time::sleep(if fetched { period } else { retry.min(period) }).await;
            retry = if fetched { Duration::from_secs(1) } else { (retry * 2).min(LONGEST_RETRY) };
        }
    }

    async fn refresh(&self, attempts: &mut Attempts) -> bool {
        match self.fetch_keys().await {
            Ok(set) => {
                if set.keys.is_empty() && self.settings.introspection.is_none() {
                    tracing::warn!(issuer = self.settings.name, "it has no usable signing key");
                }
                self.keys.set.store(Some(Arc::new(set)));
                attempts.failure.clear();
            }
            Err(failure) => {
                tracing::warn!(
                    issuer = self.settings.name,
                    "cannot get its keys: {}",
                    Printable(&failure)
                );
                attempts.failure = failure;
            }
        }
        attempts.failure.is_empty()
    }

    pub(crate) async fn fetch_keys(&self) -> Result<KeySet, String> {
        let download =
            async |address| self.client.get::<Document>(&address).await.map_err(|e| e.to_string());
        let mut issuer = self.settings.url.clone();
        let document = match &self.settings.keys {
            KeySource::Url(address) => download(address.clone()).await?,
            KeySource::File(path) => {
                let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
                let json = text.trim_start_matches('\u{feff}');
                serde_json::from_str(json).map_err(|_| "the file is not a JSON Web Key Set")?
            }
            KeySource::Discovery => {
                let metadata = self.discover().await?;
                issuer = metadata.issuer;
                match metadata.jwks_uri.map(|uri| self.settings.address.join(&uri)) {
                    Some(address) => {
                        download(address.map_err(|error| format!("jwks_uri: {error}"))?).await?
                    }
                    None => Document { keys: Vec::new() },
                }
            }
        };
        let keys = document.keys.into_iter().filter_map(Key::read).collect();
        Ok(KeySet { issuer, keys, fetched: Instant::now() })
    }
}
