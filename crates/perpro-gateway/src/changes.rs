//! What other processes change in the store, mirrored in memory so that a warm call needs no query.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::RwLock;
use perpro_broker::Signer;
use perpro_core::{Digest, Identity, Name, Qualified};
use perpro_identity::{Caller, Cause, Minted, Registry, Rejection};
use perpro_store::{Cutoff, HOLDINGS, Purpose, Store, StoreError, Token};
use perpro_upstream::Holder;
use perpro_wire::List;
use secrecy::ExposeSecret;
use tokio::sync::{Mutex, Semaphore, watch};

use crate::Engine;
use crate::route::Route;

/// How often the gateway looks for revocations and accepted definitions.
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(250);
/// Past this without a look, a revocation may have been missed, so a request waits for one.
const LONGEST_STALE: Duration = Duration::from_secs(1);
/// How long it waits.
const LOOK_PATIENCE: Duration = Duration::from_secs(3);
/// Past this, open streams end too.
const LONGEST_BLIND: Duration = Duration::from_secs(5);

pub(crate) struct Changes {
    store: Store,
    /// Made-up tokens must leave connections for everything else.
    lookups: Semaphore,
    /// Whether the last look failed. A standby that lags may have taken over since.
    interrupted: AtomicBool,
    view: RwLock<View>,
    /// The last change that the view has. Held while catching up.
    pub(crate) seen: Mutex<i64>,
    revocations: watch::Sender<()>,
}

struct View {
    polled: Instant,
    /// Since this process started, until they expire. Earlier ones are seen at first use.
    revoked: HashMap<String, Timestamp>,
    /// By name.
    cutoffs: HashMap<String, Vec<Cutoff>>,
}

impl View {
    fn add(&mut self, cutoffs: Vec<Cutoff>) {
        for cutoff in cutoffs.into_iter().filter(|cutoff| cutoff.kind != HOLDINGS) {
            let alike = self.cutoffs.entry(cutoff.name.clone()).or_default();
            let same = |other: &&mut Cutoff| {
                (&other.kind, &other.workspace) == (&cutoff.kind, &cutoff.workspace)
            };
            match alike.iter_mut().find(same) {
                Some(known) => known.at = known.at.max(cutoff.at),
                None => alike.push(cutoff),
            }
        }
    }

    fn has_revoked(&self, caller: &Caller) -> bool {
        let identity = caller.identity();
        let names = [
            ("subject", identity.subject().map(Qualified::as_str)),
            ("context", identity.context.as_ref().map(Name::as_str)),
            ("credential", Some(caller.credential())),
        ];
        let cut_off = |(kind, name): (&str, Option<&str>)| {
            name.and_then(|name| self.cutoffs.get(name)).into_iter().flatten().any(|cutoff| {
                cutoff.kind == kind
                    && (cutoff.workspace.is_empty()
                        || cutoff.workspace == identity.workspace.as_str())
                    && (kind == "credential" || caller.may_predate(cutoff.at))
            })
        };
        self.revoked.contains_key(caller.credential()) || names.into_iter().any(cut_off)
    }
}

pub(crate) async fn load_keys(store: &Store, signer: &Signer) -> Result<(), StoreError> {
    let keys = store.keys(Purpose::Assertions).await?;
    signer
        .set_keys(keys.iter().map(|(key, from)| (key.expose_secret(), *from)))
        .ok_or(StoreError::Damaged("key"))
}

pub(crate) async fn load_accepted(store: &Store, route: &Route) -> Result<bool, StoreError> {
    let accepted = Arc::new(store.accepted_definitions(route.name()).await?.into_iter().collect());
    Ok(route.accepted.swap(Arc::clone(&accepted)) != accepted)
}

fn unseen() -> Rejection {
    Cause::Unverifiable.because("the database has not answered about revocations")
}

impl Changes {
    pub(crate) async fn load(store: Store) -> Result<Self, StoreError> {
        let seen = store.changes().await?;
        let mut view = View {
            polled: Instant::now(),
            revoked: HashMap::default(),
            cutoffs: HashMap::default(),
        };
        view.add(store.cutoffs_since(0).await?);

        Ok(Self {
            store,
            lookups: Semaphore::new(2),
            interrupted: false.into(),
            view: view.into(),
            seen: seen.into(),
            revocations: watch::Sender::new(()),
        })
    }

    fn has_revoked(&self, caller: &Caller) -> bool {
        self.view.read().has_revoked(caller)
    }

    fn is_stale(&self) -> bool {
        self.view.read().polled.elapsed() > LONGEST_STALE
    }

    pub(crate) fn is_blind(&self) -> bool {
        self.view.read().polled.elapsed() > LONGEST_BLIND
    }

    /// Ends at a revocation from now on that reaches this caller.
    pub(crate) async fn revocation_of(&self, caller: &Caller) {
        let mut revocations = self.revocations.subscribe();
        while revocations.changed().await.is_ok() && !self.has_revoked(caller) {}
    }

    /// Tells of each change in the store from now on.
    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.revocations.subscribe()
    }
}

impl Engine {
    pub(crate) async fn poll_changes(self: Arc<Self>) {
        let looked = tokio::time::timeout(LONGEST_BLIND, self.catch_up())
            .await
            .unwrap_or_else(|_| Err(StoreError::Database("it does not answer".into())));
        if let Err(error) = looked
            && !self.draining.is_cancelled()
        {
            tracing::error!("cannot look for revocations: {error}");
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Whether all revocations of more than a second ago are known, at least after one more look.
    pub(crate) async fn freshen(&self) -> Result<(), Rejection> {
        if !self.changes.is_stale() {
            return Ok(());
        }
        // On a busy machine a look can take longer than it stays fresh.
        let asked = Instant::now();
        let look = async {
            let mut seen = self.changes.seen.lock().await;
            let age = asked.saturating_duration_since(self.changes.view.read().polled);
            if age > LONGEST_STALE { self.look(&mut seen).await } else { Ok(()) }
        };
        match Box::pin(tokio::time::timeout(LOOK_PATIENCE, look)).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(unseen()),
        }
    }

    /// Whether nothing has become known against a caller since it was verified.
    pub(crate) async fn readmit(&self, caller: &Caller) -> Result<(), Rejection> {
        self.freshen().await?;
        self.verifier.admit(caller)
    }

    /// Afterwards, all that was stored before it began is in force.
    pub(crate) async fn catch_up(&self) -> Result<(), StoreError> {
        self.look(&mut *self.changes.seen.lock().await).await
    }

    /// A request may be older than a reload, and it is the current upstreams that must hear of it.
    async fn look(&self, seen: &mut i64) -> Result<(), StoreError> {
        self.current.get().as_deref().unwrap_or(self).apply_changes(seen).await
    }

    async fn apply_changes(&self, seen: &mut i64) -> Result<(), StoreError> {
        let Changes { store, view, revocations, interrupted, .. } = &*self.changes;
        let (store, doubt) = (&store.reserved(), interrupted.swap(true, Ordering::Relaxed));
        let (started, change) = (Instant::now(), store.changes().await?);
        if change != *seen || doubt {
            // After a failover, new changes can have numbers that were seen before.
            let since = if change < *seen || doubt { 0 } else { *seen };
            let (revoked, mut cutoffs) =
                (store.revoked_since(since).await?, store.cutoffs_since(since).await?);
            let mut holdings: Vec<_> =
                cutoffs.extract_if(.., |cutoff| cutoff.kind == HOLDINGS).collect();
            // Of all that there ever were, those from before the last look and any skew are in force.
            let recent = view.read().polled.elapsed() + Duration::from_secs(30);
            holdings.retain(|changed| since > 0 || changed.at > Timestamp::now() - recent);
            {
                let (mut view, now) = (view.write(), Timestamp::now());
                view.revoked.retain(|_, expires| *expires > now);
                view.revoked.extend(revoked);
                view.add(cutoffs);
            }
            holdings.iter().for_each(|changed| self.forget_holdings(changed));
            revocations.send_replace(());
            self.cut_off_revoked();
            load_keys(store, self.broker.signer()).await?;
            for route in self.routes.iter().filter(|route| route.outline.pin) {
                if load_accepted(store, route).await? {
                    self.hub.list_changed(route.id, Holder::Gateway, List::Tools);
                }
            }
        }
        (*seen, view.write().polled) = (change, started);
        interrupted.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// A person has linked or unlinked an account, or changed who may use theirs.
    fn forget_holdings(&self, changed: &Cutoff) {
        let is_theirs = |identity: &Identity| {
            identity.principal.name() == changed.name
                && identity.workspace.as_str() == changed.workspace
        };
        let theirs = |caller: &Caller| is_theirs(caller.identity());
        self.broker.forget(theirs);
        for route in self
            .routes
            .iter()
            .filter(|route| route.sources.iter().any(|(_, source)| source.needs_caller()))
        {
            route.upstream.cut_off(|kept| kept.users.are_gone(theirs, |_| false));
            self.hub.tools_changed_for(route.id, theirs);
        }
    }

    fn cut_off_revoked(&self) {
        let revoked = |caller: &Caller| self.changes.has_revoked(caller);
        self.rounds.forget(revoked);
        self.broker.forget(revoked);
        for route in &self.routes {
            route.upstream.cut_off(|kept| {
                kept.users.are_gone(revoked, |caller| self.verifier.admit(caller).is_ok())
            });
        }
    }
}

impl Registry for Changes {
    fn find(&self, hash: Digest) -> BoxFuture<'_, Result<Option<Minted>, Rejection>> {
        let minted = |Token { id, identity, expires, revoked, .. }| Minted {
            id,
            identity,
            expires,
            revoked: revoked.is_some(),
        };
        let rejection = |error| match error {
            StoreError::Damaged(_) => Cause::Claim.because(error),
            _ => Cause::Unverifiable.because(error),
        };
        async move {
            let _turn = self.lookups.acquire().await;
            let token = self.store.token(hash).await.map_err(rejection)?;
            // That tells a stolen refresh token from one whose answer was lost.
            if let Some(token) = token.as_ref().filter(|token| token.identity.is_signed_in()) {
                self.store.mark_used(&token.id).await.map_err(rejection)?;
            }
            Ok(token.map(minted))
        }
        .boxed()
    }

    fn check(&self, caller: &Caller) -> Result<(), Rejection> {
        let view = self.view.read();
        if view.has_revoked(caller) {
            Err(Cause::Revoked.into())
        } else if view.polled.elapsed() > LONGEST_BLIND {
            Err(unseen())
        } else {
            Ok(())
        }
    }

    fn withdrawn<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, ()> {
        let mut revocations = self.revocations.subscribe();
        async move { _ = revocations.wait_for(|()| self.check(caller).is_err()).await }.boxed()
    }
}
