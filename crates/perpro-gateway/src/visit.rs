use std::sync::Arc;

use http::HeaderMap;
use perpro_evidence::Asker;
use perpro_identity::Caller;
use perpro_wire::{Version, mirror};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Endpoint, Session};

/// What is known of one message before it is read.
#[derive(Clone)]
pub struct Visit {
    pub caller: Caller,
    pub endpoint: Endpoint,
    /// The peer's address, or the name of the way in.
    pub source: Arc<str>,
    pub session: Option<Arc<Session>>,
    /// Whether the client takes messages before the answer.
    pub streams: bool,
    pub via: Via,
    /// When it arrived, and when its caller had been verified.
    pub times: [Instant; 2],
}

#[derive(Clone)]
pub enum Via {
    /// Only `Idempotency-Key` and trace context are read, and `Mcp-*` to be compared with the body.
    Http(HeaderMap),
    /// Takes each page that the user has to open.
    Stdio(mpsc::Sender<String>),
    Invoke(CancellationToken),
}

impl Visit {
    pub fn asker(&self) -> Asker<'_> {
        Asker::new(self.caller.identity(), self.caller.credential())
    }

    pub fn headers(&self) -> Option<&HeaderMap> {
        match &self.via {
            Via::Http(headers) => Some(headers),
            _ => None,
        }
    }

    pub fn version_header(&self) -> Option<&str> {
        self.headers()?.get(mirror::VERSION).map(|version| version.to_str().unwrap_or_default())
    }

    /// The revision of an older client.
    pub fn old_version(&self) -> Version {
        let named = || self.version_header().and_then(Version::parse);
        self.session
            .as_ref()
            .map(|session| session.version)
            .or_else(named)
            .unwrap_or(Version::V20250326)
    }

    /// Ends when an embedder cancels, and goes on waiting for the outcome.
    pub(crate) async fn withdrawn(&self) {
        match &self.via {
            Via::Invoke(cancel) => Box::pin(cancel.cancelled()).await,
            _ => std::future::pending().await,
        }
    }
}
