//! The identity provider's endpoints, which the upstream serves too.

use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use crate::issuer;
use crate::upstream::{INTROSPECTION_PATH, TOKEN_PATH};

pub(crate) fn answer(address: SocketAddr, path: &str, form: &[u8]) -> Option<String> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let answer = match path {
        // A new one each time, as long as a usual JWT.
        TOKEN_PATH => {
            let token = format!("{:x<800}", SERIAL.fetch_add(1, Ordering::Relaxed));
            json!({ "access_token": token, "expires_in": 3600 })
        }
        INTROSPECTION_PATH => {
            let mut fields = str::from_utf8(form).ok()?.split('&');
            let caller = fields.find_map(|field| field.strip_prefix("token=opaque"))?;
            issuer::claims(caller.parse().ok()?, Some(("active", true.into())))
        }
        "/.well-known/openid-configuration" => {
            json!({ "issuer": issuer::URL, "jwks_uri": format!("http://{address}/keys") })
        }
        "/keys" => return fs::read_to_string("jwks.json").ok(),
        _ => return None,
    };
    Some(answer.to_string())
}
