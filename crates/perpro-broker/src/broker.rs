use std::sync::Arc;

use perpro_core::{Credential, Digest, Material, Printable};
use perpro_http::Client;
use perpro_identity::Caller;
use tokio::time::Instant;

use crate::cache::Cache;
use crate::chain::{Walk, time_left};
use crate::hop::Issued;
use crate::{Cause, Failure, Held, HopReport, HopTime, Keeper, Progress, Signer, Source, Start};

pub struct Broker {
    signer: Signer,
    http: Client,
    cache: Cache,
    keeper: Box<dyn Keeper>,
    /// The roles that subjects are known to hold, which is for ever.
    held_roles: perpro_core::Cache<Digest, ()>,
}

impl Broker {
    pub fn new(signer: Signer, http: Client, keeper: Box<dyn Keeper>) -> Arc<Self> {
        Arc::new(Self {
            signer,
            http,
            keeper,
            cache: Cache::default(),
            held_roles: perpro_core::Cache::new(100_000),
        })
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    /// With no caller, the credential is the gateway's own, for reading a catalog.
    pub async fn obtain(
        self: &Arc<Self>,
        source: &Arc<Source>,
        caller: Option<&Caller>,
        deadline: Instant,
    ) -> Result<Option<Credential>, Failure> {
        source.posture(caller)?;
        let caller = caller.filter(|_| source.is_personal());
        let role = self.role(source, caller).await?;
        let material = match (&source.start, source.has_hops()) {
            (Start::Certificate(certificates), _) => {
                let role =
                    role.as_ref().ok_or_else(|| Cause::Unmapped.because("it has no roles"))?;
                Material::Certificate(certificates.of(role, source.floor)?)
            }
            (Start::Nothing, false) => return Ok(None),
            (Start::Shared(secret), false) => Material::Token(secret.current()),
            (Start::Assertion(assertions), false) => {
                Material::Token(assertions.reusable(&self.signer, caller)?)
            }
            _ => {
                let entry = self.cache.entry(source, caller);
                let walk = |rejected| {
                    let (broker, source, caller, entry) =
                        (self.clone(), source.clone(), caller.cloned(), entry.clone());
                    async move {
                        let walked = broker
                            .walk(
                                &source,
                                caller.as_ref(),
                                rejected,
                                &entry.progress,
                                &mut Vec::new(),
                            )
                            .await;
                        walked.inspect_err(|failure| {
                            if failure.cause != Cause::Unlinked {
                                tracing::warn!(
                                    audience = source.audience(),
                                    "no credential: {}",
                                    Printable(failure)
                                );
                            }
                        })
                    }
                };
                entry.get(deadline, walk).await?
            }
        };
        let until = caller.filter(|_| source.has_hops()).map(Caller::expires);
        Ok(Some(Credential { material, place: source.place.clone(), until, role }))
    }

    async fn role(
        &self,
        source: &Source,
        caller: Option<&Caller>,
    ) -> Result<Option<Arc<str>>, Failure> {
        let Some(((roles, server), caller)) = source.roles.as_ref().zip(caller) else {
            return Ok(None);
        };
        let role = roles.of(Some(caller.identity()))?;
        if role.contestable {
            let key = Digest::of_parts([server, &*role.name, caller.identity().principal.name()]);
            if self.held_roles.get(&key).is_none() {
                if !self.keeper.holds_role(caller, server, &role.name).await? {
                    return Err(Cause::Unmapped
                        .because("`role_template` gives a role that another subject has had"));
                }
                self.held_roles.insert(key, ());
            }
        }
        Ok(Some(role.name))
    }

    /// For a credential that the upstream rejected. Says whether another can be had.
    pub fn evict(&self, source: &Source, caller: Option<&Caller>, credential: &Credential) -> bool {
        source.is_cached()
            && self
                .cache
                .entry(source, caller.filter(|_| source.is_personal()))
                .evict(&credential.material)
    }

    /// Walks the chain afresh, and tells how each hop went.
    pub async fn trace(
        &self,
        source: &Source,
        caller: Option<&Caller>,
    ) -> (Vec<HopReport>, Option<Failure>) {
        let mut reports = Vec::new();
        let failure = match source.posture(caller) {
            Ok(_) if !source.has_hops() => None,
            Ok(_) => self
                .walk(
                    source,
                    caller.filter(|_| source.is_personal()),
                    None,
                    &Progress::default(),
                    &mut reports,
                )
                .await
                .err(),
            Err(failure) => Some(failure),
        };
        (reports, failure)
    }

    /// Those of the latest walk for this caller.
    pub fn hop_times(&self, source: &Source, caller: &Caller) -> Vec<HopTime> {
        if source.has_hops() {
            self.cache.entry(source, source.is_personal().then_some(caller)).progress.hops()
        } else {
            Vec::new()
        }
    }

    pub fn forget(&self, revoked: impl Fn(&Caller) -> bool) {
        self.cache.forget(revoked);
    }

    pub fn tidy(&self) {
        self.cache.tidy();
    }

    async fn walk(
        &self,
        source: &Source,
        caller: Option<&Caller>,

        rejected: Option<Material>,
        progress: &Progress,
        reports: &mut Vec<HopReport>,
    ) -> Result<Issued, Failure> {
        let missing = || Cause::NoCredential.because("there is nothing to start from");
        let person = || caller.ok_or_else(missing);
        let start = match &source.start {
            Start::Nothing | Start::Certificate(_) => None,
            Start::Shared(secret) => Some(secret.current()),
            Start::Assertion(assertions) => Some(assertions.fresh(&self.signer, caller)?),
            Start::Caller(_) => Some(match person()?.issuers_token() {
                Some(token) => token.clone(),
                None => self.keeper.sign_in(person()?).await?.token,
            }),
            Start::Connection(upstream) => {
                let Held { token, until } =
                    self.keeper.connection(person()?, upstream, rejected).await?;
                if !source.has_hops() {
                    return Ok(Issued {
                        material: Material::Token(token),
                        expires: Some(until),
                        scope: None,
                    });
                }
                Some(token)
            }
        };
        let chain = source.chain.as_ref().ok_or_else(missing)?;
        let (ends, floor) = (caller.map_or(jiff::Timestamp::MAX, Caller::expires), source.floor);
        let needed_until = ends.checked_add(floor).unwrap_or(ends);
        let walk = Walk {
            http: &self.http,
            caller: caller.map(Caller::identity),
            start,
            needed_until,
            floor,
            progress,
        };
        chain.walk(walk, reports).await.map_err(|failure| {
            // Providers cut a lifetime to that of the caller's token, which can be renewed.
            let renewable = failure.cause == Cause::ShortLifetime && time_left(ends) <= floor;
            Failure { retryable: failure.retryable || renewable, ..failure }
        })
    }
}
