use std::sync::Arc;

use arc_swap::ArcSwap;
use perpro_evidence::{Durability, EvidenceError, Kind, Record, Unrecorded};
use perpro_identity::{Caller, Rejection};
use perpro_store::StoreError;
use serde_json::Value;

use crate::config::Config;
use crate::engine::Lasting;
use crate::invoke::SOURCE;
use crate::{ConfigError, Engine, Source};

/// A running gateway. Its clones are the same one.
///
/// It needs a Tokio runtime with time and I/O, and at least 8 MiB of stack for each thread if
/// upstreams' schemas are deeply nested. The [crate's documentation](crate) has an example.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<ArcSwap<Engine>>);

/// Why a gateway cannot start, or take a new configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration has mistakes.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The database cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The evidence folder cannot be used.
    #[error(transparent)]
    Evidence(#[from] EvidenceError),
    /// The start cannot be recorded.
    #[error(transparent)]
    Unrecorded(#[from] Unrecorded),
    /// A reload would change this setting.
    #[error("a change of `{0}` takes a restart")]
    Fixed(&'static str),
}

/// An embedding program's own way of telling who is asking.
///
/// It only gives claims. The gateway reads them as it reads a JWT's, under the `claims`, `require`
/// and `workspace` of an issuer with `embedded = true`, and makes the [`Caller`].
pub trait Verify {
    /// What the program has of a request, such as its session cookie.
    type Proof: ?Sized;

    /// The issuer's name in the configuration.
    fn issuer(&self) -> &str;

    /// They need `sub` and `exp`. With an `iat` of when the person signed in, revoking the subject
    /// shuts out that sign-in; without one, it ends the callers that have been made, and
    /// shuts out new ones for 30 seconds.
    fn claims(&self, proof: &Self::Proof) -> impl Future<Output = Result<Value, Rejection>> + Send;
}

impl Gateway {
    /// Opens the store and the evidence. It listens on nothing.
    ///
    /// # Errors
    /// See [`StartError`].
    pub async fn start(source: Source) -> Result<Self, StartError> {
        Self::start_with(crate::reload::load(&source)?).await
    }

    #[doc(hidden)]
    pub async fn start_with(mut config: Config) -> Result<Self, StartError> {
        let lasting = Arc::new(Lasting::open(&mut config).await?);
        let version = concat!("perpro ", env!("CARGO_PKG_VERSION"));
        let start = Record {
            kind: Kind::Start,
            policy: Some(config.outline.policy.hash()),
            detail: Some(version),
            ..Record::default()
        };
        lasting.log.append(&start, Durability::System).await?;
        let gateway = Self(Arc::new(ArcSwap::from_pointee(
            Engine::new(config, lasting.clone(), None).await?,
        )));
        let _ = lasting.current.0.set(Arc::downgrade(&gateway.0));
        crate::upkeep::start(&gateway.engine());
        Ok(gateway)
    }

    #[doc(hidden)]
    pub fn engine(&self) -> Arc<Engine> {
        self.0.load_full()
    }

    /// The caller of a bearer token, exactly as over HTTP.
    ///
    /// # Errors
    /// The true cause, which is recorded. It is for the operator, not for whoever sent the token.
    pub async fn authenticate(&self, token: &str) -> Result<Caller, Rejection> {
        self.engine().authenticate(Ok(token), SOURCE).await
    }

    /// The caller that the program's own verifier finds.
    ///
    /// # Errors
    /// As for [`Self::authenticate`].
    pub async fn verify<V: Verify>(
        &self,
        verifier: &V,
        proof: &V::Proof,
    ) -> Result<Caller, Rejection> {
        let gateway = self.engine();
        gateway
            .recorded(SOURCE, async {
                gateway.verifier.vouched(verifier.issuer(), &verifier.claims(proof).await?)
            })
            .await
    }

    /// Like [`Self::verify`], for claims that the program has at hand.
    ///
    /// # Errors
    /// As for [`Self::authenticate`].
    pub async fn vouch(&self, issuer: &str, claims: &Value) -> Result<Caller, Rejection> {
        let gateway = self.engine();
        gateway.recorded(SOURCE, async { gateway.verifier.vouched(issuer, claims) }).await
    }

    /// Cancels what is under way, stops every child process and signs the evidence as complete.
    pub async fn close(&self) {
        self.engine().close().await;
    }
}
