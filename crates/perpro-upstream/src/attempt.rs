//! One request, sent once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use http::StatusCode;
use perpro_core::Credential;
use perpro_wire::{Abilities, Era, Message, Method, Notification, Object, notice};

use tokio_util::sync::CancellationToken;

use crate::http::Answers;
use crate::router::{Inbox, Interest, Router, our_number};
use crate::wire::Wire;
use crate::{Event, Fault, Outgoing, Reach, Response};

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Dropping it before its response cancels the request.
pub(crate) struct Attempt {
    router: Arc<Router>,
    interest: Interest,
    /// The request's own HTTP response.
    answers: Option<Answers>,
    /// What reaches it by the server's common channel.
    inbox: Option<Inbox>,
    cancels: bool,
    /// Asks a built-in upstream to stop.
    interrupt: Option<CancellationToken>,
}

impl Attempt {
    pub(crate) async fn send(
        router: &Arc<Router>,
        era: Era,
        outgoing: &Outgoing,
        credential: Option<&Credential>,
    ) -> Result<Self, Fault> {
        let id = next_id();
        let asked = era == Era::Old && outgoing.method.takes_input();
        let abilities = if asked { outgoing.capabilities.abilities() } else { Abilities::NONE };
        let interest = Interest { id, era, abilities, logs: outgoing.level.is_some() };
        let gone = || Fault::new(Reach::SessionLost, "upstream_exited", "it has gone away");

        let stateless = era == Era::New && !matches!(router.wire, Wire::Stdio(_));
        let inbox = if stateless { None } else { Some(router.open(interest).ok_or_else(gone)?) };
        let mut attempt = Self {
            router: router.clone(),
            interest,
            answers: None,
            inbox,
            cancels: false,
            interrupt: None,
        };
        let message = || outgoing.message(id, era);
        match &router.wire {
            Wire::Http(connection) => {
                attempt.answers =
                    Some(connection.request(&message(), outgoing.headers(stateless), credential));
            }
            Wire::Builtin(builtin) => {
                let (inbox, interrupt) = crate::local::start(
                    builtin,
                    outgoing,
                    credential,
                    router.settings.result_bytes,
                );
                (attempt.inbox, attempt.interrupt) = (Some(inbox), Some(interrupt));
            }
            Wire::Stdio(stdin) => stdin.send(message().encode_line()).await.map_err(|_| gone())?,
        }
        // Closing the response is how the new era cancels over HTTP.
        attempt.cancels =
            !stateless && !matches!(outgoing.method, Method::Initialize | Method::Discover);
        Ok(attempt)
    }

    /// Says whether it could be asked to stop, and to answer all the same.
    pub(crate) fn interrupt(&self) -> bool {
        self.interrupt.as_ref().map(CancellationToken::cancel).is_some()
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Event, Fault> {
        let event = self.receive().await;
        match &event {
            Ok(Event::Response(_)) => self.cancels = false,
            Err(fault) if fault.reach != Reach::Unknown => {
                self.cancels = false;
                if fault.reach == Reach::SessionLost {
                    self.router.lose();
                }
            }
            _ => {}
        }
        event
    }

    pub(crate) async fn response(&mut self) -> Result<Response, Fault> {
        loop {
            if let Event::Response(response) = self.next().await? {
                return Ok(response);
            }
        }
    }

    async fn receive(&mut self) -> Result<Event, Fault> {
        let ended = || Fault::unknown("no_answer", "it ended the exchange without an answer");
        loop {
            let answer = match (&mut self.answers, &mut self.inbox) {
                (Some(answers), None) => answers.next().await,
                (Some(answers), Some(inbox)) => tokio::select! {
                    biased;
                    Some(event) = inbox.recv() => return event,
                    answer = answers.next() => answer,
                },
                (None, Some(inbox)) => return inbox.recv().await.unwrap_or_else(|| Err(ended())),
                (None, None) => None,
            };
            let (message, status) = answer.ok_or_else(ended)??;
            if self.is_for_another(&message, status) {
                continue;
            }
            if let Some(event) = self.router.interpret(message, Some(self.interest), Some(status)) {
                return Ok(event);
            }
        }
    }

    /// Servers that reject a request unread give the error no id, or one of their own.
    fn is_for_another(&self, message: &Message, status: StatusCode) -> bool {
        let Message::Response { id, reply } = message else { return false };
        let unread = reply.is_err() && (id.is_none() || !status.is_success());
        !unread && id.as_deref().and_then(our_number) != Some(self.interest.id)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.interrupt() && self.inbox.is_some() {
            self.router.close(self.interest.id);
        }
        if self.cancels {
            let params = Object::new().with("requestId", self.interest.id.to_string());
            self.router
                .wire
                .tell(Message::Notification(Notification::new(notice::CANCELLED, params)));
        }
    }
}
