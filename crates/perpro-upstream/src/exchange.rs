use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use perpro_core::Credential;
use perpro_wire::{Abilities, Era, Message, Method, RpcError};
use tokio::task::JoinHandle;

use crate::attempt::{Attempt, next_id};
use crate::link::Link;
use crate::{Event, Fault, Outgoing, Reach, Response, Session, roots};

/// One request and all that comes back for it. Dropping it early cancels the request.
pub struct Exchange<A> {
    session: Arc<Session<A>>,
    outgoing: Outgoing,
    credential: Option<Credential>,
    sent: Option<(Attempt, Arc<Link>)>,
    repeated: bool,
    /// Ends when the server has the roots that the request waits for.
    roots: Option<JoinHandle<()>>,
    /// Where the request runs as a task of the old era. `outgoing` then asks for its result.
    task: Option<Arc<Link>>,
}

impl<A: Send + Sync + 'static> Exchange<A> {
    pub(crate) fn new(
        session: Arc<Session<A>>,
        outgoing: Outgoing,
        credential: Option<Credential>,
    ) -> Self {
        Self { session, outgoing, credential, sent: None, repeated: false, roots: None, task: None }
    }

    /// Whether the request may have reached the server.
    pub fn is_sent(&self) -> bool {
        self.sent.is_some() || self.task.is_some()
    }

    pub fn credential(&self) -> Option<&Credential> {
        self.credential.as_ref()
    }

    /// Asks a built-in upstream to stop. It still answers, with what became of the call.
    pub fn interrupt(&self) -> bool {
        self.sent.as_ref().is_some_and(|(attempt, _)| attempt.interrupt())
    }

    /// Like [`Self::interrupt`], for an exchange that is being dropped.
    pub fn abandon(&mut self) -> Option<impl Future<Output = Result<Response, Fault>> + use<A>> {
        let (mut attempt, _) = self.sent.take_if(|(attempt, _)| attempt.interrupt())?;
        Some(async move { attempt.response().await })
    }

    /// For what is still to be sent, such as the answer to a question.
    pub fn renew(&mut self, credential: Option<Credential>) {
        if let Some((_, link)) = &self.sent {
            link.takes(credential.as_ref(), Abilities::NONE);
        }
        self.credential = credential;
    }

    /// After a [`Event::Response`] or a fault there is nothing more.
    pub async fn next(&mut self) -> Result<Event, Fault> {
        loop {
            match self.try_next().await {
                Err(fault) if self.task.is_some() => {
                    return Err(Fault { reach: Reach::Unknown, ..fault });
                }
                // The one case that is sent twice: the server said that it did not run it.
                Err(fault) if fault.reach == Reach::SessionLost && !self.repeated => {
                    (self.sent, self.repeated) = (None, true);
                }
                Ok(Event::Response(response)) if self.follows_task(&response) => {}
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

    fn follows_task(&mut self, response: &Response) -> bool {
        self.task = None;
        let result = response
            .reply
            .as_ref()
            .ok()
            .filter(|_| self.outgoing.as_task && response.era == Era::Old);
        let Some(mut task) = result.and_then(|result| result.object("task")) else { return false };
        task.retain(|key| key == b"taskId");
        let capabilities = self.outgoing.capabilities.clone();
        self.outgoing = Outgoing {
            capabilities,
            level: self.outgoing.level,
            ..Outgoing::new(Method::TaskResult, task)
        };
        self.task = self.sent.take().map(|(_, link)| link);
        true
    }

    async fn try_next(&mut self) -> Result<Event, Fault> {
        let (attempt, link) = match &mut self.sent {
            Some(sent) => sent,
            unsent => {
                let (outgoing, credential) = (&self.outgoing, self.credential.as_ref());
                let link = match (&self.task, outgoing.method) {
                    (Some(link), _) => link.clone(),
                    (_, Method::List(_)) => {
                        self.session.link(credential, &outgoing.capabilities).await?
                    }
                    _ => self.session.personal_link(credential, &outgoing.capabilities).await?,
                };
                // Boxed, so that other calls do not carry the state of these.
                if let Some(delivered) = &mut self.roots {
                    let _ = delivered.await;
                    self.roots = None;
                } else if roots::are_owed(&link.router, outgoing)
                    && let Some((ask, delivered)) = Box::pin(roots::ask_again(&link.router)).await
                {
                    self.roots = Some(delivered);
                    return Ok(Event::Ask(ask));
                }
                if let Some(level) = outgoing.level {
                    Box::pin(link.lower_level(level, credential)).await;
                }
                unsent.insert((link.send(outgoing, credential).await?, link))
            }
        };
        let event = attempt.next().await;
        if has_changed_era(link.server.era, &event) {
            link.router.lose();
        }
        event
    }
}

/// Whether the server has been replaced by one of the other era.
fn has_changed_era(era: Era, event: &Result<Event, Fault>) -> bool {
    let Ok(Event::Response(Response {
        reply: Err(error),
        status: Some(StatusCode::BAD_REQUEST),
        ..
    })) = event
    else {
        return false;
    };
    matches!(
        (era, error.number("code")),
        (_, Some(RpcError::UNSUPPORTED_VERSION))
            | (Era::New, Some(-32000 | RpcError::INVALID_REQUEST))
            | (Era::Old, Some(RpcError::HEADER_MISMATCH))
    )
}

impl<A> Drop for Exchange<A> {
    fn drop(&mut self) {
        *self.session.used.lock() = Instant::now();
        if let Some(link) = &self.task {
            let (id, params) = (next_id().to_string().into(), self.outgoing.params.clone());
            link.router.wire.tell(Message::Request {
                id,
                method: Method::CancelTask.as_str().into(),
                params,
            });
        }
    }
}
