//! A token service that exchanges anything, and misbehaves on request.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Answer, Seen, Server, decode, json};

pub(crate) struct Sts(Server);

/// The person whom a JWT, or a token of an [`Sts`], stands for.
pub(crate) fn holder(token: &str) -> String {
    match token.split('/').nth(1) {
        Some(person) => person.into(),
        None if token.contains('.') => decode(token)["sub"].as_str().unwrap().into(),
        None => "opaque".into(),
    }
}

impl Sts {
    /// Hop N is at `/N`, and issues `hopN/PERSON/SERIAL/`. `script` sees each request first.
    pub(crate) async fn start(
        lifetime: u32,
        script: impl Fn(&Seen) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let serial = AtomicU32::new(0);
        let issue = move |seen: &Seen| {
            let person =
                seen.form("subject_token").map_or("everybody".into(), |token| holder(&token));
            let token = format!(
                "hop{}/{person}/{}/",
                seen.path.trim_start_matches('/'),
                serial.fetch_add(1, Ordering::Relaxed)
            );
            Answer::json(
                200,
                json!({ "access_token": token, "token_type": "Bearer", "expires_in": lifetime }),
            )
        };
        Self(Server::start(move |seen| script(seen).unwrap_or_else(|| issue(seen))).await)
    }

    pub(crate) fn hop(&self, upstream: &str, number: u32) -> String {
        format!(
            "[[upstreams.{upstream}.credential.hops]]\nkind = 'token-exchange'\ntoken_url = '{}/{number}'\naudience = 'a{number}'\n",
            self.origin
        )
    }

    /// The rest of an upstream's entry.
    pub(crate) fn chain(&self, upstream: &str, hops: u32) -> String {
        (1..=hops).fold("credential.from = 'caller'\n".into(), |toml, number| {
            toml + &self.hop(upstream, number)
        })
    }
}

impl Deref for Sts {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
