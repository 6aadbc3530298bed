use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashSet;
use perpro_broker::{Assertions, Signer, Source};
use perpro_core::{Digest, Secret};
use perpro_http::Client;
use perpro_identity::Caller;
use perpro_policy::Patterns;
use perpro_upstream::{Fault, Reach, Upstream};
use perpro_wire::{Capabilities, Era};

use crate::catalog::Slots;
use crate::config::{Credential, UpstreamConfig, UpstreamOutline, read_secret};
use crate::hub::Hub;

pub(crate) type UpstreamSession = Arc<perpro_upstream::Session<Slots>>;

/// One upstream, with all that the gateway keeps about it.
pub(crate) struct Route {
    pub(crate) index: usize,
    pub(crate) outline: UpstreamOutline,
    pub(crate) upstream: Upstream<Slots>,
    pub(crate) source: Source,
    pub(crate) record: Vec<String>,
    pub(crate) skip_schema: Patterns,
    /// The digests of the definitions that an operator accepted. It only grows.
    pub(crate) accepted: ArcSwap<HashSet<Digest>>,
    own_catalogs: bool,
    secret_file: Option<PathBuf>,
}

impl Route {
    pub(crate) fn new(
        index: usize,
        config: UpstreamConfig,
        client: &Client,
        signer: &Arc<Signer>,
        hub: &Arc<Hub>,
    ) -> Self {
        let UpstreamConfig { outline, settings, credential, record, skip_schema, own_catalogs } =
            config;
        let (source, secret_file) = match credential {
            Credential::None => (Source::None, None),
            Credential::Shared(secret, file) => {
                (Source::Shared(ArcSwap::from_pointee(secret)), file)
            }
            Credential::Assertion { audience } => {
                (Source::Assertion(Assertions::new(signer.clone(), audience)), None)
            }
        };
        let upstream = Upstream::new(settings, client.clone(), hub.ear(index));
        Self {
            index,
            outline,
            upstream,
            source,
            record,
            skip_schema,
            accepted: ArcSwap::default(),
            own_catalogs,
            secret_file,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.outline.name
    }

    pub(crate) fn is_stdio(&self) -> bool {
        self.upstream.settings().command().is_some()
    }

    pub(crate) fn credential(&self, caller: Option<&Caller>) -> Result<Option<Secret>, Fault> {
        self.source
            .obtain(caller)
            .map_err(|error| Fault::new(Reach::Unauthorized, "no_credential", error))
    }

    pub(crate) fn session(
        &self,
        caller: &Caller,
        capabilities: &Capabilities,
        era: Era,
    ) -> UpstreamSession {
        self.upstream.session(caller.owner(), caller.identity(), capabilities.abilities(), era)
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
        self.upstream.reap();
        // While the file is being replaced it may be missing, and the secret that we have stays.
        if let (Source::Shared(current), Some(Ok(secret))) =
            (&self.source, self.secret_file.as_deref().map(read_secret))
            && Secret::expose(&current.load()) != secret.expose()
        {
            tracing::info!(upstream = self.name(), "its shared secret changed");
            current.store(Arc::new(secret));
        }
    }
}
