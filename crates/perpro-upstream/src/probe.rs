//! Finds out whether a server can be reached round the gateway.

use std::sync::Arc;

use perpro_core::Owner;
use perpro_http::Client;
use perpro_wire::{Capabilities, Notification};

use crate::{Ask, Endpoint, Holder, Notices, Settings, Transport, Upstream};

struct Unheard;

impl Notices for Unheard {
    fn notify(&self, _: Holder, _: Notification) {}

    fn ask(&self, _: Owner, _: Ask) {}

    fn are_heard(&self) -> bool {
        false
    }
}

/// Whether it is an HTTP server that speaks MCP with somebody who has none of its secrets.
pub async fn answers_anybody(settings: &Settings, client: &Client) -> bool {
    let holds_secret =
        |text: &str| settings.secrets.iter().any(|secret| text.contains(secret.expose()));
    let Transport::Http(Endpoint { address, headers }) = &settings.transport else { return false };
    if holds_secret(address.expose()) {
        return false;
    }
    let plain =
        headers.iter().filter(|(_, value)| value.to_str().is_ok_and(|value| !holds_secret(value)));
    let headers = plain.map(|(name, value)| (name.clone(), value.clone())).collect();
    let transport = Transport::Http(Endpoint { address: address.clone(), headers });
    let bare =
        Settings { name: settings.name.clone(), transport, secrets: Vec::new(), ..*settings };
    let upstream = Upstream::<()>::new(bare, client.clone(), Arc::new(Unheard));
    let session = upstream.gateway_session();
    let answer =
        tokio::time::timeout(settings.timeout, session.server(None, &Capabilities::NONE)).await;
    upstream.close().await;
    matches!(answer, Ok(Ok(_)))
}
