//! One life of a session: a child process, an old-era session, or a known era.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::HeaderValue;
use perpro_core::{Credential, Id};
use perpro_http::Client;
use perpro_wire::{Abilities, Capabilities, Era, Level, Method, Object, Version};
use tokio::sync::{Mutex, OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::attempt::Attempt;
use crate::handshake::Handshake;
use crate::http::{Connection, hold_stream};
use crate::router::Router;
use crate::stdio::{Process, supervise};
use crate::subscription::Subscriptions;
use crate::wire::{Wire, detach};
use crate::{Fault, Holder, Notices, Outgoing, Server, Settings, Transport};

const QUEUED_LINES: usize = 256;
/// Some servers send no headers on a stream until its first event.
const STREAM_WAIT: Duration = Duration::from_millis(300);
/// A subscription is of no use without that stream, so it waits longer.
const SUBSCRIBER_WAIT: Duration = Duration::from_secs(5);

/// All that it takes to open a link.
pub(crate) struct Opening {
    pub(crate) settings: Arc<Settings>,
    pub(crate) client: Client,
    pub(crate) notices: Arc<dyn Notices>,
    pub(crate) holder: Holder,
    pub(crate) home: String,
    pub(crate) credential: Option<Credential>,
    pub(crate) capabilities: Capabilities,
}

pub(crate) struct Link {
    /// Ends when an old server's own stream is open, or is given up on.
    pub(crate) listening: Option<Shared<BoxFuture<'static, ()>>>,
    pub(crate) id: Id,
    pub(crate) router: Arc<Router>,
    pub(crate) server: Arc<Server>,
    pub(crate) abilities: Abilities,
    pub(crate) opened: Instant,
    pub(crate) subscriptions: Arc<Subscriptions>,
    /// A child cannot be given another.
    started_with: Option<Credential>,
    /// The most talkative level that an old server has been set to.
    level: Mutex<Option<Level>>,
    life: parking_lot::Mutex<Option<Life>>,
}

/// Ends the process or the session when dropped.
enum Life {
    /// A message kills it without waiting.
    Process(Option<oneshot::Sender<()>>),
    Http(Arc<Connection>, Option<AbortHandle>),
    Builtin(Arc<dyn crate::Builtin>, Holder),
}

impl Drop for Life {
    fn drop(&mut self) {
        if let Self::Builtin(builtin, Holder::Owner(owner)) = self {
            builtin.forget(*owner);
        }
        if let Self::Http(connection, stream) = self {
            stream.iter().for_each(AbortHandle::abort);
            let connection = connection.clone();
            detach(async move { connection.end_session().await });
        }
    }
}

impl Opening {
    fn connect(&self, place: Option<OwnedSemaphorePermit>) -> Result<(Arc<Router>, Life), Fault> {
        let router =
            |wire| Router::new(self.settings.clone(), wire, self.holder, self.notices.clone());
        match &self.settings.transport {
            Transport::Http(endpoint) => {
                let connection =
                    Arc::new(Connection::new(self.client.clone(), self.settings.clone(), endpoint));
                connection.renew(self.credential.as_ref());
                Ok((router(Wire::Http(connection.clone())), Life::Http(connection, None)))
            }
            Transport::Builtin(builtin) => Ok((
                router(Wire::Builtin(builtin.clone())),
                Life::Builtin(builtin.clone(), self.holder),
            )),
            Transport::Stdio(command) => {
                let process = Process::start(command, &self.home, self.credential.as_ref())
                    .map_err(|error| {
                        Fault::not_run(
                            "cannot_start",
                            format_args!("cannot start {}: {error}", command.program.display()),
                        )
                    })?;
                let ((stdin, lines), (stop, stopped)) =
                    (mpsc::channel(QUEUED_LINES), oneshot::channel());
                let router = router(Wire::Stdio(stdin));
                tokio::spawn(supervise(
                    process,
                    lines,
                    router.clone(),
                    self.credential.clone(),
                    stopped,
                    place,
                ));
                Ok((router, Life::Process(Some(stop))))
            }
        }
    }

    pub(crate) async fn open(
        &self,
        known: Option<Era>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<Link, Fault> {
        let (router, mut life) = self.connect(place)?;
        let handshake = Handshake {
            router: &router,
            credential: self.credential.as_ref(),
            capabilities: &self.capabilities,
        };
        let server = Arc::new(handshake.run(known).await?);
        let mut listening = None;
        if let Life::Http(connection, stream) = &mut life {
            if server.era == Era::New {
                let _ = connection.version.set(HeaderValue::from_static(Version::NEW.as_str()));
            } else {
                let (tried, first_try) = oneshot::channel();
                *stream = Some(
                    tokio::spawn(hold_stream(connection.clone(), router.clone(), tried))
                        .abort_handle(),
                );
                let opened =
                    tokio::time::timeout(SUBSCRIBER_WAIT, first_try).map(drop).boxed().shared();
                let _ = tokio::time::timeout(STREAM_WAIT, listening.insert(opened).clone()).await;
            }
        }
        if server.era == Era::Old && self.holder != Holder::Gateway {
            handshake.settle().await;
        }
        Ok(Link {
            listening,
            id: Id::generate(),
            subscriptions: Subscriptions::new(router.clone(), server.clone()),
            router,
            server,
            abilities: self.capabilities.abilities(),
            opened: Instant::now(),
            started_with: self.credential.clone(),
            level: Mutex::default(),
            life: Some(life).into(),
        })
    }
}

impl Link {
    /// Whether the server can tell this link's requests from those of another.
    pub(crate) fn is_stateful(&self) -> bool {
        self.server.era == Era::Old || matches!(self.router.wire, Wire::Stdio(_))
    }

    pub(crate) fn cut_off(&self) {
        self.router.lose();
        self.subscriptions.end();
        if let Some(Life::Process(stop)) = &mut self.life.lock().take() {
            let _ = stop.take().map(|stop| stop.send(()));
        }
    }

    pub(crate) fn has_session(&self) -> bool {
        match &self.router.wire {
            Wire::Http(connection) => connection.session.get().is_some(),
            Wire::Stdio(_) => true,
            Wire::Builtin(_) => false,
        }
    }

    /// Whether a request can go this way. If so, its credential is the link's from now on.
    pub(crate) fn takes(&self, credential: Option<&Credential>, abilities: Abilities) -> bool {
        let suits = match &self.router.wire {
            Wire::Http(connection) => {
                connection.renew(credential);
                true
            }
            Wire::Builtin(_) => true,
            Wire::Stdio(_) => {
                self.started_with.as_ref() == credential
                    && (self.server.era == Era::New || self.abilities.covers(abilities))
            }
        };
        suits && !self.router.is_lost()
    }

    pub(crate) async fn send(
        &self,
        outgoing: &Outgoing,
        credential: Option<&Credential>,
    ) -> Result<Attempt, Fault> {
        Attempt::send(&self.router, self.server.era, outgoing, credential).await
    }

    /// An old server has one level for the whole session, so each caller's own is applied later.
    pub(crate) async fn lower_level(&self, wanted: Level, credential: Option<&Credential>) {
        if self.server.era == Era::New || !self.server.offers("logging") {
            return;
        }
        let mut level = self.level.lock().await;
        if level.is_none_or(|level| wanted < level) {
            let request =
                Outgoing::new(Method::SetLevel, Object::new().with("level", wanted.encode()));
            if let Ok(mut attempt) = self.send(&request, credential).await {
                let _ = attempt.response().await;
            }
            *level = Some(wanted);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.router.lose();
        self.subscriptions.end();
    }
}
