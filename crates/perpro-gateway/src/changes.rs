//! What other processes change in the store, mirrored in memory so that a warm call needs no query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::RwLock;
use perpro_core::{Digest, Identity};
use perpro_identity::{Cause, Minted, MintedTokens, Rejection};
use perpro_store::{Store, StoreError, Token};
use perpro_upstream::Holder;
use perpro_wire::List;
use tokio::sync::watch;

use crate::Gateway;
use crate::route::Route;

/// How often the gateway looks for revocations and accepted definitions.
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(250);
/// Past this without a look, a revocation may have been missed, so minted tokens are refused.
const LONGEST_BLIND: Duration = Duration::from_secs(5);

pub(crate) struct Changes {
    store: Store,
    view: RwLock<View>,
    revocations: watch::Sender<()>,
}

struct View {
    change: i64,
    polled: Instant,
    /// Since this process started, until they expire. Earlier ones are seen at first use.
    revoked: HashMap<String, Timestamp>,
}

async fn load_accepted(store: &Store, route: &Route) -> Result<bool, StoreError> {
    let accepted = Arc::new(store.accepted_definitions(route.name()).await?.into_iter().collect());
    Ok(route.accepted.swap(Arc::clone(&accepted)) != accepted)
}

impl Changes {
    pub(crate) async fn load(store: Store, routes: &[Arc<Route>]) -> Result<Self, StoreError> {
        let view = View {
            change: store.changes().await?,
            polled: Instant::now(),
            revoked: HashMap::default(),
        };
        for route in routes.iter().filter(|route| route.outline.pin) {
            load_accepted(&store, route).await?;
        }
        Ok(Self { store, view: view.into(), revocations: watch::Sender::new(()) })
    }

    pub(crate) async fn poll(self: Arc<Self>, gateway: Arc<Gateway>) {
        if let Err(error) = self.catch_up(&gateway).await
            && !*gateway.draining.borrow()
        {
            tracing::error!("cannot look for revocations: {error}");
        }
    }

    async fn catch_up(&self, gateway: &Gateway) -> Result<(), StoreError> {
        let (started, seen) = (Instant::now(), self.view.read().change);
        let change = self.store.changes().await?;
        if change != seen {
            let (revoked, now) = (self.store.revoked_since(seen).await?, Timestamp::now());
            {
                let mut view = self.view.write();
                view.revoked.extend(revoked);
                view.revoked.retain(|_, expires| *expires > now);
            }
            self.revocations.send_replace(());
            for route in gateway.routes.iter().filter(|route| route.outline.pin) {
                if load_accepted(&self.store, route).await? {
                    gateway.hub.list_changed(route.index, Holder::Gateway, List::Tools);
                }
            }
        }
        let mut view = self.view.write();
        (view.change, view.polled) = (change, started);
        Ok(())
    }
}

impl MintedTokens for Changes {
    fn find(&self, hash: Digest) -> BoxFuture<'_, Result<Option<Minted>, Rejection>> {
        let minted =
            |Token {
                 id, subject, groups, actors, workspace, context, expires, revoked, ..
             }| Minted {
                id,
                identity: Identity { groups, actors, context, ..Identity::new(subject, workspace) },
                expires,
                revoked: revoked.is_some(),
            };
        async move {
            Ok(self
                .store
                .token(hash)
                .await
                .map_err(|error| Cause::Unverifiable.because(error))?
                .map(minted))
        }
        .boxed()
    }

    fn check(&self, id: &str) -> Result<(), Rejection> {
        let view = self.view.read();
        if view.revoked.contains_key(id) {
            Err(Cause::Revoked.into())
        } else if view.polled.elapsed() > LONGEST_BLIND {
            Err(Cause::Unverifiable.because("the database has not answered about revocations"))
        } else {
            Ok(())
        }
    }

    fn withdrawn<'a>(&'a self, id: &'a str) -> BoxFuture<'a, ()> {
        let mut revocations = self.revocations.subscribe();
        async move { _ = revocations.wait_for(|()| self.check(id).is_err()).await }.boxed()
    }
}
