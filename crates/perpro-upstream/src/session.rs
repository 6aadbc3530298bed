use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use perpro_core::{Credential, Id, Printable};
use perpro_wire::{Abilities, Capabilities, Era, List, Message, Notification, Object};
use tokio::sync::Mutex;

use crate::link::{Link, Opening};
use crate::pool::Common;
use crate::{Exchange, Fault, Holder, Outgoing, Server, Subscription, Topic};

/// `npx` and `uvx` may have to download the server first.
const LONGEST_START: Duration = Duration::from_secs(120);
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(20);
/// A process that lived this long did not fail to start.
const STABLE: Duration = Duration::from_secs(10);

/// Which state of a server's list something was read in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edition {
    link: Id,
    changes: u64,
}

impl Edition {
    /// Whether the server has announced a change since `earlier`.
    pub fn follows(self, earlier: Self) -> bool {
        self.link == earlier.link && self.changes > earlier.changes
    }
}

/// One holder's dealings with one upstream. `A` is what the gateway keeps with it.
pub struct Session<A> {
    pub attached: A,
    pub(crate) holder: Holder,
    pub(crate) common: Arc<Common<A>>,
    pub(crate) used: parking_lot::Mutex<Instant>,
    pub(crate) for_old_client: AtomicBool,
    home: String,
    link: ArcSwapOption<Link>,
    /// Held while a link is being opened.
    failures: Arc<Mutex<Failures>>,
}

#[derive(Default)]
struct Failures {
    in_a_row: u32,
    last: Option<(Instant, Box<Fault>)>,
}

impl Failures {
    fn add(&mut self, fault: Fault) {
        self.in_a_row += 1;
        self.last = Some((Instant::now(), fault.into()));
    }

    /// The first retry is at once. Then the pause doubles.
    fn pausing(&self, longest: Duration) -> Option<&Fault> {
        let pause = Duration::from_millis(250) * 2_u32.pow(self.in_a_row.checked_sub(2)?.min(10));
        self.last
            .as_ref()
            .filter(|(at, _)| at.elapsed() < pause.min(longest))
            .map(|(_, fault)| &**fault)
    }
}

impl<A: Send + Sync + 'static> Session<A> {
    pub(crate) fn new(attached: A, holder: Holder, home: String, common: Arc<Common<A>>) -> Self {
        let (for_old_client, link, failures) = Default::default();
        Self {
            attached,
            holder,
            common,
            used: Instant::now().into(),
            for_old_client,
            home,
            link,
            failures,
        }
    }

    pub fn holder(&self) -> Holder {
        self.holder
    }

    /// Nothing is sent until the exchange is polled.
    pub fn request(
        self: &Arc<Self>,
        outgoing: Outgoing,
        credential: Option<Credential>,
    ) -> Exchange<A> {
        Exchange::new(self.clone(), outgoing, credential)
    }

    /// Whether a process or an old-era session stands behind it now.
    pub fn is_stateful(&self) -> bool {
        self.link.load().as_ref().is_some_and(|link| link.is_stateful() && !link.router.is_lost())
    }

    /// `None` while no link is open.
    pub fn edition(&self, list: List) -> Option<Edition> {
        let link = self.link.load();
        link.as_ref().map(|link| Edition { link: link.id, changes: link.router.changes(list) })
    }

    pub async fn server(
        self: &Arc<Self>,
        credential: Option<&Credential>,
        capabilities: &Capabilities,
    ) -> Result<Arc<Server>, Fault> {
        Ok(self.link(credential, capabilities).await?.server.clone())
    }

    /// Opens nothing.
    pub async fn watch_lists(&self, credential: Option<&Credential>) {
        if let Some(link) =
            self.link.load_full().filter(|link| link.takes(credential, Abilities::NONE))
        {
            link.subscriptions.watch_lists().await;
        }
    }

    /// The inner error is the server's own.
    pub async fn subscribe(
        self: &Arc<Self>,
        topic: &Topic,
        credential: Option<&Credential>,
        capabilities: &Capabilities,
    ) -> Result<Result<Arc<Subscription>, Object>, Fault> {
        let link = self.personal_link(credential, capabilities).await?;
        if let Some(listening) = link.listening.clone() {
            listening.await;
        }
        link.subscriptions.add(topic).await
    }

    /// Passes a client's notification to an old server that is already running for them.
    pub fn tell(&self, notification: Notification) {
        let link = self.link.load();
        if let Some(link) = link
            .as_ref()
            .filter(|link| link.server.era == Era::Old && self.holder != Holder::Gateway)
        {
            link.router.wire.tell(Message::Notification(notification));
        }
    }

    /// Lets go of the link, which ends with the last request on it. Says whether there was one.
    pub(crate) fn retire(&self) -> bool {
        self.link.swap(None).is_some()
    }

    pub(crate) fn cut_off(&self) {
        self.link.swap(None).inspect(|link| link.cut_off());
    }

    /// A link that one person's request may use.
    pub(crate) async fn personal_link(
        self: &Arc<Self>,
        credential: Option<&Credential>,
        capabilities: &Capabilities,
    ) -> Result<Arc<Link>, Fault> {
        let link = self.link(credential, capabilities).await?;
        // The gateway's session was chosen because the server kept no state, and now it does.
        if self.holder == Holder::Gateway
            && link.is_stateful()
            && !self.common.settings.shares_process()
        {
            return Err(Fault::not_run("era_changed", "it has changed to an older protocol"));
        }
        Ok(link)
    }

    pub(crate) async fn link(
        self: &Arc<Self>,
        credential: Option<&Credential>,
        client: &Capabilities,
    ) -> Result<Arc<Link>, Fault> {
        let abilities = match self.holder {
            // Nothing can be asked of a client when the process serves many.
            Holder::Gateway if self.common.settings.shares_process() => Abilities::NONE,
            // Servers list some tools only for clients that can be asked for input.
            Holder::Gateway => Abilities::ALL,
            Holder::Owner(_) => client.abilities(),
        };
        if let Some(link) = self.link.load_full().filter(|link| link.takes(credential, abilities)) {
            return Ok(link);
        }
        let client =
            if self.holder == Holder::Gateway { Capabilities::NONE } else { client.clone() };
        let (session, credential) = (self.clone(), credential.cloned());
        let mut failures = self.failures.clone().lock_owned().await;
        // On a task of its own, so that a caller who gives up does not undo a slow start.
        let opened = tokio::spawn(async move {
            session.reopen(&mut failures, credential, &client, abilities).await
        });
        opened.await.map_err(|error| Fault::not_run("cannot_start", error))?
    }

    async fn reopen(
        &self,
        failures: &mut Failures,
        credential: Option<Credential>,
        client: &Capabilities,
        mut abilities: Abilities,
    ) -> Result<Arc<Link>, Fault> {
        let Common { settings, notices, .. } = &*self.common;
        let stdio = settings.command().is_some();
        if let Some(old) = self.link.load_full() {
            if old.takes(credential.as_ref(), abilities) {
                return Ok(old);
            }
            // One process serves all of an owner's clients, so it only ever learns more.
            abilities = abilities.and(old.abilities);
            if stdio && old.router.is_lost() && old.opened.elapsed() < STABLE {
                failures.add(Fault::not_run("upstream_exited", "its process keeps exiting"));
            } else {
                *failures = Failures::default();
            }
        }
        let freeing = self.retire();
        if let Some(fault) = failures.pausing(Duration::from_secs(if stdio { 30 } else { 1 })) {
            return Err(fault.clone());
        }
        let opening = Opening {
            settings: settings.clone(),
            client: self.common.client.clone(),
            notices: notices.clone(),
            holder: self.holder,
            home: self.home.clone(),
            credential,
            capabilities: client.for_session(abilities),
        };
        let opening = &opening;
        let open = |era| async move {
            let place = self.common.place(self.holder, freeing).await?;
            let patience = if stdio { LONGEST_START } else { LONGEST_HANDSHAKE };
            let late = |_| {
                Fault::not_run("timeout", format_args!("it did not answer within {patience:?}"))
            };
            tokio::time::timeout(patience, opening.open(era, place)).await.map_err(late)?
        };
        let opened = self.negotiate(open).await;
        let link = Arc::new(opened.map_err(Fault::before_call).inspect_err(|fault| {
            if notices.are_heard() {
                tracing::warn!(upstream = settings.name, "unavailable: {}", Printable(fault));
            }
            if fault.cause != "too_many_processes" {
                failures.add(fault.clone());
            }
        })?);

        // A stream for each owner of a stateless server is held only while they listen.
        if self.holder == Holder::Gateway || stdio {
            link.subscriptions.watch_lists().await;
        }
        self.link.store(Some(link.clone()));
        Ok(link)
    }

    /// Opens a link in the era that suits the client and the server.
    async fn negotiate<F>(&self, open: impl Fn(Option<Era>) -> F) -> Result<Link, Fault>
    where
        F: Future<Output = Result<Link, Fault>>,
    {
        let known = *self.common.era.lock();
        // A server of both eras can do some things, such as ask in mid-call, only in a session.
        let tries_old = self.for_old_client.load(Ordering::Relaxed) && known != Some(Era::Old);
        if tries_old {
            match open(Some(Era::Old)).await {
                Ok(link) if link.has_session() => return Ok(link),
                Err(fault) if !fault.is_answer() && fault.cause != "upstream_exited" => {
                    return Err(fault);
                }
                _ => {}
            }
        }
        let link = match (open(known).await, known) {
            // Some old servers die of a request that comes before `initialize`.
            (Err(fault), None) if fault.cause == "upstream_exited" => open(Some(Era::Old)).await,
            (Err(fault), Some(Era::Old)) if fault.is_answer() => open(None).await,
            (opened, _) => opened,
        }?;
        *self.common.era.lock() = Some(link.server.era);
        if tries_old || link.server.era == Era::Old {
            self.common.only_new.store(link.server.era == Era::New, Ordering::Relaxed);
        }
        Ok(link)
    }
}
