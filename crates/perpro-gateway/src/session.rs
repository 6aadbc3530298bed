//! The sessions of older clients. A session is never a credential: it opens only for the owner
//! that each request's own credential establishes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use perpro_core::{Cache, Id, Owner};
use perpro_identity::Caller;
use perpro_wire::{Capabilities, Level, Message, Object, Reply, Version, quote};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::Engine;
use crate::listen::Interests;
use crate::seal::Handle;

/// The id travels in a header.
const LONGEST_CAPABILITIES: usize = 1024;

/// What `initialize` settled. It is sealed into the id, so a session outlives a restart.
#[derive(Serialize, Deserialize)]
struct Terms(String, Version, String, Option<String>);

impl Handle for Terms {
    const KIND: &'static str = "session";
}

pub struct Session {
    /// For the evidence. It is not the id that the client holds.
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) capabilities: Capabilities,
    pub(crate) declared: Option<String>,
    pub(crate) level: Mutex<Option<Level>>,
    pub(crate) interests: Interests,
    owner: Owner,
    ended: AtomicBool,
    /// By request id.
    running: Mutex<HashMap<Bytes, oneshot::Sender<()>>>,
    /// Requests that the client has yet to answer.
    asked: Mutex<HashMap<Bytes, oneshot::Sender<Reply>>>,
    /// Whether it can answer no more.
    mute: AtomicBool,
}

/// What sessions gather as they run.
pub(crate) struct Sessions(Cache<String, Arc<Session>>);

impl Default for Sessions {
    fn default() -> Self {
        Self(Cache::new(100_000).unused_for(Duration::from_secs(24 * 3600)))
    }
}

impl Sessions {
    pub(crate) fn tidy(&self) {
        self.0.tidy();
    }
}

impl Engine {
    pub(crate) fn new_session_id(
        &self,
        owner: Owner,
        version: Version,
        capabilities: &Capabilities,
        declared: Option<String>,
    ) -> Option<String> {
        let mut kept = capabilities.for_session(capabilities.abilities());
        if kept.raw().len() > LONGEST_CAPABILITIES {
            kept = Capabilities::of(capabilities.abilities());
        }
        let kept = String::from_utf8_lossy(kept.raw()).into_owned();
        self.seal.close(&Terms(Id::generate().to_string(), version, kept, declared), owner, &[])
    }

    /// For a connection that has not sent `initialize`, and may never.
    pub fn bare_session(&self, caller: &Caller) -> Option<Arc<Session>> {
        self.session(
            caller,
            &self.new_session_id(caller.owner(), Version::LATEST_OLD, &Capabilities::NONE, None)?,
        )
    }

    /// `None` alike for a session that is another owner's, has ended, or never was.
    pub fn session(&self, caller: &Caller, id: &str) -> Option<Arc<Session>> {
        let unseal = || {
            let Terms(name, version, capabilities, declared) =
                self.seal.open(id, caller.owner(), &[])?;
            let capabilities = Capabilities::parse(&capabilities.into())?;
            let (level, interests, mute, ended, running, asked) = Default::default();
            let session = Session {
                name,
                version,
                capabilities,
                declared,
                level,
                interests,
                owner: caller.owner(),
                mute,
                ended,
                running,
                asked,
            };
            Some(self.sessions.0.get_or(id, || Arc::new(session)))
        };
        let session = self.sessions.0.get(id).or_else(unseal)?;
        (session.owner == caller.owner() && !session.ended.load(Ordering::Relaxed))
            .then_some(session)
    }
}

/// A request that the client can cancel by its id.
pub(crate) struct Running<'a> {
    session: &'a Session,
    id: Bytes,
    cancelled: oneshot::Receiver<()>,
}

impl Running<'_> {
    pub(crate) async fn cancelled(&mut self) {
        // Another request with the same id takes over the entry, and cancels nothing.
        if (&mut self.cancelled).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.cancelled.close();
        let mut running = self.session.running.lock();
        if running.get(&self.id).is_some_and(oneshot::Sender::is_closed) {
            running.remove(&self.id);
        }
    }
}

impl Session {
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn end(&self) {
        self.ended.store(true, Ordering::Relaxed);
        self.running.lock().drain().for_each(|(_, cancel)| _ = cancel.send(()));
        self.asked.lock().clear();
        self.interests.clear();
    }

    pub(crate) fn run(&self, id: Bytes) -> Running<'_> {
        let (cancel, cancelled) = oneshot::channel();
        self.running.lock().insert(id.clone(), cancel);
        Running { session: self, id, cancelled }
    }

    pub(crate) fn cancel(&self, id: &[u8]) {
        if let Some(cancel) = self.running.lock().remove(id) {
            let _ = cancel.send(());
        }
    }

    /// The request to send to the client. Its reply goes to `answer` while the question is held.
    pub(crate) fn ask(
        self: &Arc<Self>,
        method: String,
        params: Object,
        answer: oneshot::Sender<Reply>,
    ) -> (Message, Question) {
        let id = quote(&Id::generate().to_string());
        if !self.mute.load(Ordering::Relaxed) {
            self.asked.lock().insert(id.clone(), answer);
        }
        (
            Message::Request { id: id.clone(), method: method.into(), params },
            Question { session: self.clone(), id },
        )
    }

    /// Gives up on the open questions, and on all later ones.
    pub fn stop_asking(&self) {
        self.mute.store(true, Ordering::Relaxed);
        self.asked.lock().clear();
    }

    /// Takes the client's reply to a request of a server's.
    /// False if none waits for it.
    pub(crate) fn answer(&self, id: &[u8], reply: Reply) -> bool {
        self.asked.lock().remove(id).map(|answer| answer.send(reply)).is_some()
    }
}

/// Dropping it gives up on the answer.
pub(crate) struct Question {
    session: Arc<Session>,
    id: Bytes,
}

impl Question {
    pub(crate) fn is_open(&self) -> bool {
        self.session.asked.lock().contains_key(&self.id)
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.session.asked.lock().remove(&self.id);
    }
}
