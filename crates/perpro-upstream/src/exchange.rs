use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use perpro_core::Secret;
use perpro_wire::{Era, Level, Method, RpcError};

use crate::attempt::Attempt;
use crate::link::Link;
use crate::{Event, Fault, Outgoing, Reach, Response, Session};

/// One request and all that comes back for it. Dropping it early cancels the request.
pub struct Exchange<A> {
    session: Arc<Session<A>>,
    outgoing: Outgoing,
    credential: Option<Secret>,
    sent: Option<(Attempt, Arc<Link>)>,
    repeated: bool,
}

impl<A: Send + Sync + 'static> Exchange<A> {
    pub(crate) fn new(
        session: Arc<Session<A>>,
        outgoing: Outgoing,
        credential: Option<Secret>,
    ) -> Self {
        Self { session, outgoing, credential, sent: None, repeated: false }
    }

    /// Whether the request may have reached the server.
    pub fn is_sent(&self) -> bool {
        self.sent.is_some()
    }

    /// After a [`Event::Response`] or a fault there is nothing more.
    pub async fn next(&mut self) -> Result<Event, Fault> {
        loop {
            match self.try_next().await {
                // The one case that is sent twice: the server said that it did not run it.
                Err(fault) if fault.reach == Reach::SessionLost && !self.repeated => {
                    (self.sent, self.repeated) = (None, true);
                }
                event => return event,
            }
        }
    }

    pub async fn response(&mut self) -> Result<Response, Fault> {
        loop {
            if let Event::Response(response) = self.next().await? {
                return Ok(response);
            }
        }
    }

    async fn try_next(&mut self) -> Result<Event, Fault> {
        let (attempt, link) = match &mut self.sent {
            Some(sent) => sent,
            unsent => {
                let (outgoing, credential) = (&self.outgoing, self.credential.as_ref());
                let link = match outgoing.method {
                    Method::List(_) => {
                        self.session.link(credential, &outgoing.capabilities).await?
                    }
                    _ => self.session.personal_link(credential, &outgoing.capabilities).await?,
                };
                if let Some(level) = outgoing.level {
                    lower_level(&link, level, credential).await;
                }
                unsent.insert((link.send(outgoing, credential).await?, link))
            }
        };
        let event = attempt.next().await;
        if link.server.era == Era::New && speaks_old(&event) {
            link.router.lose();
        }
        event
    }
}

/// Boxed, so that calls without a level do not carry its state.
async fn lower_level(link: &Link, level: Level, credential: Option<&Secret>) {
    Box::pin(link.lower_level(level, credential)).await;
}

/// Whether a new server has been replaced by an old one, which wants a session first.
fn speaks_old(event: &Result<Event, Fault>) -> bool {
    match event {
        Ok(Event::Response(Response {
            reply: Err(error),
            status: Some(StatusCode::BAD_REQUEST),
            ..
        })) => {
            matches!(
                error.number("code"),
                Some(-32000 | RpcError::INVALID_REQUEST | RpcError::UNSUPPORTED_VERSION)
            )
        }
        _ => false,
    }
}

impl<A> Drop for Exchange<A> {
    fn drop(&mut self) {
        *self.session.used.lock() = Instant::now();
    }
}
