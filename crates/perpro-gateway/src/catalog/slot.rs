//! When a catalog is read again, and who waits for that.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use perpro_broker::Failure;
use perpro_identity::Caller;
use perpro_upstream::{Edition, Fault, Holder, Server};
use perpro_wire::{Capabilities, Era, List, Object};
use tokio::sync::watch;

use super::Catalog;
use super::fetch::Fetch;
use crate::Engine;
use crate::asked::Asked;
use crate::refusal::{Refusal, Stop};
use crate::route::{Route, UpstreamSession};

/// Servers need not announce changes, so a catalog this old is read again at its next use.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
/// Resources come and go far more often than tools.
const REFRESH_RESOURCES_AFTER: Duration = Duration::from_secs(1);
/// Unknown names cause at most one read in this time.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// How long one upstream may hold up an answer that is also about others.
const HTTP_PATIENCE: Duration = Duration::from_secs(3);
const STDIO_PATIENCE: Duration = Duration::from_secs(15);
/// The same, when there is an older copy to answer with.
const STALE_PATIENCE: Duration = Duration::from_secs(1);

/// Lets a chain that runs out of time be the one to say so.
const TO_NAME_THE_HOP: Duration = Duration::from_millis(100);

/// What a catalog is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Call,
    /// A call names something that the catalog lacks.
    UnknownName,
    /// To list it, when no other upstream is waited for.
    SoleListing,
    Listing,
    Introduction,
    /// To hear of its changes.
    Listening,
}

#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) server: Arc<Server>,
    /// What the first page had besides its entries and the protocol's own members.
    pub(super) extras: Arc<Object>,
    pub(super) edition: Option<Edition>,
    pub(super) read: Instant,
}

impl Loaded {
    /// Whether its server has announced a change since it was read.
    fn is_superseded(&self, now: Option<Edition>) -> bool {
        now.zip(self.edition).is_some_and(|(now, then)| now.follows(then))
    }
}

#[derive(Clone)]
pub(crate) enum Unloaded {
    Fault(Fault),
    Credential(Failure),
    Unrecorded,
}

impl Unloaded {
    pub(crate) fn is_unlinked(&self) -> bool {
        matches!(self, Self::Credential(failure) if failure.cause == perpro_broker::Cause::Unlinked)
    }

    pub(crate) fn stop(
        self,
        asked: &Asked,
        route: &Route,
        describe: impl FnOnce(Box<Refusal>) -> Box<Refusal>,
    ) -> Stop {
        match self {
            Self::Fault(fault) => describe(Refusal::fault(&fault)).into(),
            Self::Credential(failure) => describe(asked.no_credential(route, failure)).into(),
            Self::Unrecorded => Stop::Unrecorded,
        }
    }
}

impl fmt::Display for Unloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.fmt(f),
            Self::Credential(failure) => failure.fmt(f),
            Self::Unrecorded => perpro_evidence::Unrecorded.fmt(f),
        }
    }
}

#[derive(Default)]
struct Slot {
    loaded: Option<Loaded>,
    /// When the running read began. The channel closes when it ends.
    reading: Option<(Instant, watch::Receiver<()>)>,
    failure: Option<(Instant, Box<Unloaded>)>,
    looked_again: Option<Instant>,
    /// A client was answered without it, and is owed a notice.
    missed: bool,
}

/// The catalogs of one upstream session.
#[derive(Default)]
pub(crate) struct Slots {
    tools: Mutex<Slot>,
    prompts: Mutex<Slot>,
    resources: Mutex<Slot>,
    templates: Mutex<Slot>,
}

impl Slots {
    fn of(&self, list: List) -> parking_lot::MutexGuard<'_, Slot> {
        match list {
            List::Tools => self.tools.lock(),
            List::Prompts => self.prompts.lock(),
            List::Resources => self.resources.lock(),
            List::Templates => self.templates.lock(),
        }
    }
}

/// On whose behalf catalogs are read. With no caller, it is the gateway's.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) gateway: &'a Arc<Engine>,
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) capabilities: &'a Capabilities,
    pub(crate) era: Era,
}

impl Asked {
    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader {
            gateway: &self.gateway,
            caller: Some(&self.visit.caller),
            capabilities: &self.capabilities,
            era: self.era(),
        }
    }
}

impl Reader<'_> {
    pub(crate) async fn load(
        &self,
        route: &Arc<Route>,
        list: List,
        want: Want,
    ) -> Result<Loaded, Unloaded> {
        let session = match self.caller {
            Some(caller) => {
                route.catalog_session(&route.session(caller, self.capabilities, self.era))
            }
            None => route.upstream.gateway_session(),
        };
        self.load_from(route, &session, list, want).await
    }

    pub(crate) async fn load_from(
        &self,
        route: &Arc<Route>,
        session: &UpstreamSession,
        list: List,
        want: Want,
    ) -> Result<Loaded, Unloaded> {
        route.sources.choose(self.caller).map_err(Unloaded::Credential)?;
        let mut began = None;
        // A read that was under way may have missed the change that made the copy stale.
        for _ in 0..2 {
            let Some((deadline, mut done, fresh)) =
                self.advance(route, session, list, want, &mut began)
            else {
                break;
            };
            if Box::pin(tokio::time::timeout_at(deadline.into(), done.changed())).await.is_err()
                || fresh
            {
                break;
            }
        }
        let mut slot = session.attached.catalogs.of(list);
        let late =
            || Unloaded::Fault(Fault::not_run("timeout", "it has not listed its catalog yet"));
        // A copy that its server has disowned still serves a listing, but vouches for no call.
        let disowned = |loaded: &Loaded| {
            want == Want::Call
                && began.is_some_and(|began| loaded.read < began)
                && (slot.failure.is_some() || slot.reading.is_some())
                && loaded.is_superseded(session.edition(list))
        };
        let loaded = slot.loaded.clone().filter(|loaded| !disowned(loaded)).ok_or_else(|| {
            slot.failure.as_ref().map_or_else(late, |(_, why)| Unloaded::clone(why))
        });
        slot.missed |= loaded.is_err() && want == Want::Listing;
        loaded
    }

    /// Starts a read if one is due. Returns what to wait for, until when, and whether it just began.
    fn advance(
        &self,
        route: &Arc<Route>,
        session: &UpstreamSession,
        list: List,
        want: Want,
        began: &mut Option<Instant>,
    ) -> Option<(Instant, watch::Receiver<()>, bool)> {
        let (edition, now) = (session.edition(list), Instant::now());
        let (began, mut slot) = (*began.get_or_insert(now), session.attached.catalogs.of(list));
        // An owner's process may be too busy to list, so it starts with the gateway's copy.
        if slot.loaded.is_none()
            && session.holder() != Holder::Gateway
            && route.has_common_catalog()
        {
            slot.loaded =
                route.upstream.gateway_session().attached.catalogs.of(list).loaded.clone();
        }
        let lifetime =
            if list == List::Resources { REFRESH_RESOURCES_AFTER } else { REFRESH_AFTER };
        let outdated = slot
            .loaded
            .as_ref()
            .is_none_or(|loaded| edition.is_some() && edition != loaded.edition);
        let aged = slot
            .loaded
            .as_ref()
            .is_some_and(|loaded| loaded.read < began && now - loaded.read > lifetime);
        let curious = want == Want::UnknownName
            && slot.looked_again.is_none_or(|last| now - last >= LOOK_AGAIN);
        if !(outdated || aged || curious) {
            return None;
        }
        let pause = if want == Want::Listening { REFRESH_AFTER } else { AFTER_FAILURE };
        let resting = slot.failure.as_ref().is_some_and(|(at, why)| match **why {
            Unloaded::Fault(_) => now - *at < pause,
            // The broker has pauses of its own.
            Unloaded::Credential(_) => want == Want::Listening && now - *at < pause,
            Unloaded::Unrecorded => false,
        });
        let fresh = slot.reading.is_none() && !resting;
        if fresh {
            slot.reading = Some((now, self.start(route, session, list)));
            slot.looked_again = if curious { Some(now) } else { slot.looked_again };
        }
        let shared = if route.is_stdio() { STDIO_PATIENCE } else { HTTP_PATIENCE };
        let timeout = route.upstream.settings().timeout + TO_NAME_THE_HOP;
        let usable = slot.loaded.as_ref().is_some_and(|loaded| !loaded.is_superseded(edition));
        let patience = match want {
            Want::Call | Want::Introduction | Want::Listening if !outdated => return None,
            _ if usable && want != Want::UnknownName => STALE_PATIENCE,
            Want::Listing | Want::Introduction | Want::Listening => shared,
            Want::Call | Want::UnknownName | Want::SoleListing if route.is_stdio() => {
                timeout.max(shared)
            }
            Want::Call | Want::UnknownName | Want::SoleListing => timeout,
        };
        slot.reading.clone().map(|(started, done)| (started + patience, done, fresh))
    }

    /// On a task of its own: the callers who wait for it may give up, and others come.
    fn start(
        &self,
        route: &Arc<Route>,
        session: &UpstreamSession,
        list: List,
    ) -> watch::Receiver<()> {
        let (ended, done) = watch::channel(());
        let fetch = Fetch {
            gateway: self.gateway.clone(),
            route: route.clone(),
            session: session.clone(),
            list,
            caller: self.caller.cloned(),
            capabilities: self.capabilities.clone(),
        };
        tokio::spawn(async move {
            let before = fetch.session.attached.catalogs.of(list).loaded.clone();
            let result = fetch.run(before.as_ref().map(|loaded| loaded.catalog.digest)).await;
            let mut slot = fetch.session.attached.catalogs.of(list);
            slot.reading = None;
            match result {
                Ok(loaded) => {
                    // The server has told of a change that came with a new edition.
                    let untold = before.is_some_and(|before| {
                        before.catalog.digest != loaded.catalog.digest
                            && before.edition.zip(loaded.edition).is_none_or(|(a, b)| !b.follows(a))
                    });
                    if std::mem::take(&mut slot.missed) || untold {
                        fetch.gateway.hub.list_changed(
                            fetch.route.id,
                            fetch.session.holder(),
                            list,
                        );
                    }
                    (slot.loaded, slot.failure) = (Some(loaded), None);
                }
                Err(why) => slot.failure = Some((Instant::now(), why.into())),
            }
            drop(ended);
        });
        done
    }
}
