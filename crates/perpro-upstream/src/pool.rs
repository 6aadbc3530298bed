//! The sessions of one upstream: who gets which, and when they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use perpro_core::{Digest, Identity, Owner};
use perpro_http::Client;
use perpro_wire::{Abilities, Era};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Fault, Holder, Notices, Session, Settings};

const MOST_SESSIONS: usize = 50_000;
/// Longer than a child takes to be stopped.
const PLACE_WAIT: Duration = Duration::from_secs(3);

type Key = (Holder, u64, Abilities, Era);

pub(crate) struct Common<A> {
    pub(crate) settings: Arc<Settings>,
    pub(crate) client: Client,
    pub(crate) notices: Arc<dyn Notices>,
    /// The newest that the server speaks.
    pub(crate) era: Mutex<Option<Era>>,
    /// Whether it is known to keep no sessions for old clients.
    pub(crate) only_new: AtomicBool,
    sessions: RwLock<HashMap<Key, Arc<Session<A>>>>,
    /// One for each process that owners may have.
    places: Arc<Semaphore>,
}

pub struct Upstream<A>(Arc<Common<A>>);

impl<A: Default + Send + Sync + 'static> Upstream<A> {
    pub fn new(settings: Settings, client: Client, notices: Arc<dyn Notices>) -> Self {
        let places =
            Arc::new(Semaphore::new(settings.command().map_or(0, |command| command.max_processes)));
        let builtin = settings.builtin().is_some();
        let (era, only_new, sessions) =
            (builtin.then_some(Era::New).into(), builtin.into(), Default::default());
        Self(Arc::new(Common {
            settings: Arc::new(settings),
            client,
            notices,
            era,
            only_new,
            sessions,
            places,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The session that this owner's requests go through. Getting it starts nothing. `variant`
    /// tells apart credentials of theirs that must not share one.
    pub fn session(
        &self,
        owner: Owner,
        identity: &Identity,
        variant: u64,
        abilities: Abilities,
        client: Era,
    ) -> Arc<Session<A>> {
        let Common { settings, era, only_new, .. } = &*self.0;
        let client = if only_new.load(Ordering::Relaxed) { Era::New } else { client };
        let stdio = settings.command().is_some();
        // With no session and one credential, nothing would tell two owners' sessions apart.
        if settings.shares_process()
            || (!stdio
                && settings.common_credential
                && client == Era::New
                && *era.lock() == Some(Era::New))
        {
            return self.gateway_session();
        }
        let home =
            || Digest::of_parts([identity.principal.name(), identity.workspace.as_str()]).short(32);
        // One process serves all of an owner's clients.
        let (abilities, era) =
            if stdio { (Abilities::NONE, Era::New) } else { (abilities, client) };
        let session = self.get((Holder::Owner(owner), variant, abilities, era), home);
        session.for_old_client.store(client == Era::Old, Ordering::Relaxed);
        session
    }

    pub fn gateway_session(&self) -> Arc<Session<A>> {
        self.get((Holder::Gateway, 0, Abilities::NONE, Era::New), || "gateway".into())
    }

    fn get(&self, key: Key, home: impl FnOnce() -> String) -> Arc<Session<A>> {
        if let Some(session) = self.0.sessions.read().get(&key) {
            *session.used.lock() = Instant::now();
            return session.clone();
        }
        let mut idle = self.0.settings.idle_timeout;
        while self.0.sessions.read().len() >= MOST_SESSIONS && !idle.is_zero() {
            idle /= 4;
            self.reap_after(idle);
        }
        let new = || Arc::new(Session::new(A::default(), key.0, home(), self.0.clone()));
        self.0.sessions.write().entry(key).or_insert_with(new).clone()
    }

    /// Ends the sessions that have been idle too long.
    pub fn reap(&self) {
        self.reap_after(self.0.settings.idle_timeout);
        self.0.settings.builtin().inspect(|builtin| builtin.tidy());
    }

    fn reap_after(&self, idle: Duration) {
        let over =
            |session: &Arc<Session<A>>| is_idle(session) && session.used.lock().elapsed() >= idle;
        // Finding them blocks no call.
        let keys: Vec<Key> = self
            .0
            .sessions
            .read()
            .iter()
            .filter(|(_, session)| over(session))
            .map(|(key, _)| *key)
            .collect();
        for key in keys {
            let mut sessions = self.0.sessions.write();
            let ended = sessions.get(&key).is_some_and(over).then(|| sessions.remove(&key));
            drop(sessions);
            drop(ended);
        }
    }

    /// Ends these sessions at once, with whatever runs in them.
    pub fn cut_off(&self, chosen: impl Fn(&A) -> bool) {
        let sessions: Vec<_> = self
            .0
            .sessions
            .read()
            .iter()
            .filter(|(_, session)| chosen(&session.attached))
            .map(|(key, session)| (*key, session.clone()))
            .collect();
        for (key, session) in sessions {
            self.0.sessions.write().remove(&key);
            session.cut_off();
        }
    }

    /// Ends every session, and gives their processes time to exit.
    pub async fn close(&self) {
        let sessions = std::mem::take(&mut *self.0.sessions.write());
        for session in sessions.values() {
            session.retire();
        }
        if let Some(command) = self.0.settings.command() {
            let _ = tokio::time::timeout(
                PLACE_WAIT,
                self.0.places.acquire_many(command.max_processes as u32),
            )
            .await;
        }
    }
}

impl<A> Drop for Upstream<A> {
    /// Sessions point back at the table.
    fn drop(&mut self) {
        self.0.sessions.write().clear();
    }
}

/// An exchange holds its session, so one that only the table holds has none.
fn is_idle<A>(session: &Arc<Session<A>>) -> bool {
    Arc::strong_count(session) == 1
}

impl<A: Send + Sync + 'static> Common<A> {
    /// Room for an owner's process. If there is none, the one unused longest makes way.
    pub(crate) async fn place(
        &self,
        holder: Holder,
        freeing: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, Fault> {
        let Some(command) = self.settings.command().filter(|_| holder != Holder::Gateway) else {
            return Ok(None);
        };
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(Some(place));
        }
        let full = || {
            Fault::not_run(
                "too_many_processes",
                format_args!("all {} processes are busy", command.max_processes),
            )
        };
        if !freeing {
            let sessions = self.sessions.read();
            let running = sessions
                .values()
                .filter(|s| s.holder != Holder::Gateway && is_idle(s) && s.is_stateful());
            running.min_by_key(|session| *session.used.lock()).map(|session| session.retire());
        }
        let place = tokio::time::timeout(PLACE_WAIT, self.places.clone().acquire_owned()).await;
        place.ok().and_then(Result::ok).map(Some).ok_or_else(full)
    }
}
