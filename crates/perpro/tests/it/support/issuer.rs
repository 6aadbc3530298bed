//! An issuer that signs whatever claims a test wants, including those that no real one would.

use std::ops::Deref;
use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;

use super::{Answer, Seen, Server, Value, json};

pub(crate) const AUDIENCE: &str = "https://gateway.example/mcp";

pub(crate) struct Issuer {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The last one signs.
    keys: Vec<(EncodingKey, Jwk)>,
    made: u32,
    down: bool,
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A JWT's claims, unverified.
pub(crate) fn decode(jwt: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap())
        .unwrap()
}

impl Issuer {
    pub(crate) async fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::start(move |seen: &Seen| {
            let (state, origin) =
                (shared.lock(), format!("http://{}", seen.header("host").unwrap()));
            match seen.path.as_str() {
                _ if state.down => Answer::status(503),
                "/.well-known/openid-configuration" => Answer::json(
                    200,
                    json!({ "issuer": origin, "jwks_uri": format!("{origin}/keys") }),
                ),
                "/keys" => {
                    let keys: Vec<_> = state.keys.iter().map(|key| &key.1).collect();
                    Answer::json(200, json!({ "keys": keys }))
                }
                _ => Answer::status(404),
            }
        });
        let issuer = Self { server: server.await, state };
        issuer.rotate();
        issuer
    }

    pub(crate) fn toml(&self, name: &str) -> String {
        format!("[issuers.{name}]\nurl = \"{}\"\naudience = \"{AUDIENCE}\"\n", self.origin)
    }

    /// Adds a key, and signs with it from now on.
    pub(crate) fn rotate(&self) {
        let pkcs8 =
            EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        let key = EncodingKey::from_ec_der(pkcs8.unwrap().as_ref());
        let (mut jwk, mut state) =
            (Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap(), self.state.lock());
        state.made += 1;
        jwk.common.key_id = Some(format!("key-{}", state.made));
        state.keys.push((key, jwk));
    }

    pub(crate) fn withdraw_oldest_key(&self) {
        self.state.lock().keys.remove(0);
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.state.lock().down = down;
    }

    pub(crate) fn public_key(&self) -> Jwk {
        self.state.lock().keys.last().unwrap().1.clone()
    }

    /// Good claims for alice, with `changes` over them. A `null` removes a claim.
    pub(crate) fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({ "iss": self.origin, "aud": AUDIENCE, "sub": "alice", "exp": now() + 3600 });
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        claims
    }

    pub(crate) fn sign(&self, changes: Value) -> String {
        let (key, jwk) = self.state.lock().keys.last().unwrap().clone();
        let header = Header { kid: jwk.common.key_id, ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &self.claims(changes), &key).unwrap()
    }

    pub(crate) fn token(&self, subject: &str) -> String {
        self.sign(json!({ "sub": subject }))
    }
}

impl Deref for Issuer {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
