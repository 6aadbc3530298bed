use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use foldhash::HashSet;
use foldhash::fast::FixedState;
use perpro_broker::{Broker, Failure};
use perpro_core::{Credential, Digest, Identity, Posture};
use perpro_identity::Caller;
use perpro_policy::Patterns;
use perpro_upstream::{Fault, Holder, Upstream};
use perpro_wire::{Capabilities, Era};
use tokio::time::Instant;

use crate::Lasting;
use crate::Sources;
use crate::catalog::Slots;
use crate::config::{UpstreamConfig, UpstreamOutline};
use crate::gates::UpstreamGate;
use crate::metrics::Meter;
use crate::people::Linking;
use crate::users::Users;

pub(crate) type UpstreamSession = Arc<perpro_upstream::Session<Kept>>;

/// What the gateway keeps with an upstream session.
#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) catalogs: Slots,
    pub(crate) users: Users,
}

/// One upstream, with all that the gateway keeps about it.
pub(crate) struct Route {
    /// No other has had it in this process.
    pub(crate) id: usize,
    pub(crate) fingerprint: Digest,
    pub(crate) gate: UpstreamGate,
    pub(crate) meter: Meter,
    pub(crate) outline: UpstreamOutline,
    pub(crate) upstream: Upstream<Kept>,
    pub(crate) sources: Sources,
    pub(crate) linking: Option<Linking>,
    pub(crate) record: Vec<String>,
    pub(crate) effect: Vec<String>,
    pub(crate) skip_schema: Patterns,
    /// The digests of the definitions that an operator accepted. It only grows.
    pub(crate) accepted: ArcSwap<HashSet<Digest>>,
    broker: Arc<Broker>,
    own_catalogs: bool,
}

impl Route {
    pub(crate) fn new(config: UpstreamConfig, lasting: &Lasting) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (id, Lasting { http, broker, hub, metrics, .. }) =
            (NEXT.fetch_add(1, Ordering::Relaxed), lasting);
        let UpstreamConfig {
            outline,
            settings,
            sources,
            linking,
            record,
            effect,
            skip_schema,
            own_catalogs,
            allowance,
            fingerprint,
            ..
        } = config;
        let (upstream, broker) =
            (Upstream::new(settings, http.clone(), hub.ear(id)), broker.clone());
        Self {
            id,
            fingerprint,
            gate: UpstreamGate::new(allowance),
            meter: metrics.meter(&outline.name),
            outline,
            upstream,
            sources,
            linking,
            record,
            effect,
            skip_schema,
            accepted: ArcSwap::default(),
            broker,
            own_catalogs,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.outline.name
    }

    pub(crate) fn is_stdio(&self) -> bool {
        self.upstream.settings().command().is_some()
    }

    /// For something that starts now.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.upstream.settings().timeout
    }

    pub(crate) fn has_hops(&self) -> bool {
        self.sources.iter().any(|(_, source)| source.has_hops())
    }

    /// Whether this person is one who links an account here.
    pub(crate) fn links_for(&self, identity: &Identity) -> bool {
        identity.subject().is_some()
            && self.sources.of(identity).is_some_and(|source| source.is_connection())
    }

    pub(crate) fn posture(&self, caller: Option<&Caller>) -> Posture {
        self.sources.choose(caller).map_or(Posture::None, |(_, posture)| posture)
    }

    pub(crate) async fn credential(
        &self,
        caller: Option<&Caller>,
        deadline: Instant,
    ) -> Result<Option<Credential>, Failure> {
        self.broker.obtain(self.sources.choose(caller)?.0, caller, deadline).await
    }

    /// Forgets a credential that the upstream rejected. Says whether the next call gets another.
    pub(crate) fn learn(
        &self,
        fault: &Fault,
        caller: Option<&Caller>,
        credential: Option<&Credential>,
    ) -> bool {
        let rejected = credential
            .filter(|_| fault.cause == Fault::REJECTED)
            .zip(self.sources.choose(caller).ok());
        rejected
            .is_some_and(|(credential, (source, _))| self.broker.evict(source, caller, credential))
    }

    pub(crate) fn session(
        &self,
        caller: &Caller,
        capabilities: &Capabilities,
        era: Era,
    ) -> UpstreamSession {
        // A process keeps the credential that it was started with, and a catalog goes by scopes.
        let variant = match (
            self.sources.iter().any(|(_, source)| source.is_personal() && source.has_hops()),
            self.is_stdio(),
        ) {
            (false, _) => 0,
            (true, true) => FixedState::default().hash_one(caller.fingerprint()),
            (true, false) => FixedState::default().hash_one(&caller.identity().scopes),
        };
        let session = self.upstream.session(
            caller.owner(),
            caller.identity(),
            variant,
            capabilities.abilities(),
            era,
        );
        if session.holder() != Holder::Gateway {
            session.attached.users.add(caller);
        }
        session
    }

    /// Whether the gateway's own session shows what every caller would see.
    pub(crate) fn has_common_catalog(&self) -> bool {
        self.upstream.settings().common_credential && !self.own_catalogs
    }

    /// Where the owner of `own` reads catalogs. Until they have a process or a session of their
    /// own, the gateway's shows the same, so listing starts none for them.
    pub(crate) fn catalog_session(&self, own: &UpstreamSession) -> UpstreamSession {
        match self.has_common_catalog() && !own.is_stateful() {
            true => self.upstream.gateway_session(),
            false => own.clone(),
        }
    }

    pub(crate) fn tidy(&self) {
        let now = jiff::Timestamp::now();
        self.upstream.cut_off(|kept| kept.users.have_finished(now));
        self.upstream.reap();
        self.sources.iter().for_each(|(_, source)| source.tidy());
        if self.sources.iter().filter(|(_, source)| source.refresh()).count() > 0 {
            tracing::info!(upstream = self.name(), "its shared secret changed");
        }
    }
}
