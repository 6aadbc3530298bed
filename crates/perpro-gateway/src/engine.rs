//! The gateway under one configuration, and what outlasts a reload.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::future::join_all;
use perpro_broker::{Broker, Signer};
use perpro_core::{Limits, Qualified};
use perpro_evidence::{Archive, Asker, Digests, Log, Record, Verdict};
use perpro_http::Client;
use perpro_identity::{Caller, Rejection, Trust, Verifier};
use perpro_policy::{Patterns, Policy};
use perpro_store::{Purpose, Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::StartError;
use crate::catalog::Shelf;
use crate::changes::{Changes, load_accepted, load_keys};
use crate::config::{Config, Listener, UpstreamConfig};
use crate::gates::CallerGates;
use crate::hub::Hub;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::people::{Clients, Keeping, Login};
use crate::pipeline::Rounds;
use crate::route::Route;
use crate::seal::Seal;
use crate::session::Sessions;
use crate::spans::Exporter;
use crate::steps::Underway;
use crate::tokens::Minter;
use crate::vault::Vault;

/// How long cancelled requests get to record their outcomes: more than a write gets to wind down.
const LAST_RECORDS: Duration = Duration::from_secs(6);

/// Finds the engine that new requests get, without keeping the gateway alive.
#[derive(Clone, Default)]
pub(crate) struct Current(pub(crate) Arc<OnceLock<Weak<ArcSwap<Engine>>>>);

impl Current {
    pub(crate) fn get(&self) -> Option<Arc<Engine>> {
        Some(self.0.get()?.upgrade()?.load_full())
    }
}

pub struct Lasting {
    pub listener: Listener,
    pub state_dir: PathBuf,
    pub(crate) fixed: Vec<(&'static str, serde_json::Value)>,
    pub(crate) public_url: String,
    pub(crate) current: Current,
    pub(crate) archive: Archive,
    pub(crate) vault: Vault,
    pub(crate) http: Client,
    pub(crate) changes: Arc<Changes>,
    pub(crate) ledger: Ledger,
    pub(crate) store: Store,
    pub(crate) log: Log,
    pub(crate) digests: Digests,
    pub(crate) seal: Seal,
    pub(crate) hub: Arc<Hub>,
    pub(crate) sessions: Sessions,
    pub(crate) rounds: Rounds,
    pub(crate) underway: Arc<Underway>,
    pub(crate) draining: CancellationToken,
    pub(crate) broker: Arc<Broker>,
    pub(crate) metrics: Metrics,
    pub(crate) exporter: Option<Exporter>,
}

/// A request keeps the one that it began with.
pub struct Engine {
    pub(crate) lasting: Arc<Lasting>,
    pub(crate) limits: Limits,
    pub(crate) gates: CallerGates,
    pub(crate) policy: Policy,
    pub(crate) verifier: Verifier,
    pub(crate) routes: Vec<Arc<Route>>,
    /// In `routes`, by name.
    pub(crate) places: HashMap<String, usize>,
    pub(crate) views: Vec<(String, Patterns)>,
    pub(crate) approvals: crate::approvals::Settings,
    pub(crate) auditors: Vec<Qualified>,
    pub(crate) minters: Vec<Minter>,
    pub(crate) logins: Vec<Login>,
    pub(crate) clients: Clients,
    /// By issuer.
    pub(crate) job_tokens: BTreeMap<String, Duration>,
    pub(crate) operations_kept: Duration,
    pub(crate) evidence_kept: Option<Duration>,
    pub(crate) shelf: Shelf,
    /// By a reload, or because the gateway stops.
    pub(crate) superseded: CancellationToken,
    authorization_servers: Vec<String>,
}

impl Deref for Engine {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lasting
    }
}

impl Lasting {
    pub(crate) async fn open(config: &mut Config) -> Result<Self, StartError> {
        let Config { outline, listener, running, master_keys, .. } = config;
        let (store, state_dir) = (outline.open_store().await?, outline.state_dir.clone());
        let vault = Vault::open(&store, &state_dir, master_keys)?;
        if let moved @ 1.. = vault.rotate().await? {
            tracing::info!(
                "encrypted {moved} records with the new master key; the earlier ones can be removed"
            );
        }
        let log = Log::open(
            &state_dir,
            &store,
            perpro_evidence::Settings { stdout: running.evidence_to_stdout, ..outline.evidence },
        )
        .await?;
        // Before the keys, so that no rotation falls between the two.
        let changes = Arc::new(Changes::load(store.clone()).await?);
        let (signer, current) = (
            Signer::new(running.issuer.clone().unwrap_or(listener.public_url())),
            Current::default(),
        );
        store.key_made_by(Purpose::Assertions, Signer::generate_key).await?;
        load_keys(&store, &signer).await?;
        let (hub, sessions, rounds, underway, draining, metrics) = Default::default();
        Ok(Self {
            listener: listener.clone(),
            public_url: listener.public_url(),
            fixed: running.fixed.clone(),
            http: running.http.clone(),
            broker: Broker::new(signer, running.http.clone(), Box::new(Keeping(current.clone()))),
            exporter: running.otlp.take().map(|otlp| Exporter::start(otlp, running.http.clone())),
            archive: Archive::new(&state_dir, &store),
            ledger: Ledger::start(store.clone()),
            digests: Digests::load(&store).await?,
            seal: Seal::load(&store).await?,
            state_dir,
            current,
            vault,
            changes,
            store,
            log,
            hub,
            sessions,
            rounds,
            underway,
            draining,
            metrics,
        })
    }
}

impl Engine {
    /// It takes from `before` the upstreams and issuers whose settings are the same.
    pub(crate) async fn new(
        config: Config,
        lasting: Arc<Lasting>,
        before: Option<&Self>,
    ) -> Result<Self, StoreError> {
        let Config {
            outline,
            limits,
            per_caller,
            mut issuers,
            embedded,
            upstreams,
            views,
            approvals,
            minters,
            job_tokens,
            deployments,
            operations_kept,
            logins,
            internal_client_hosts,
            ..
        } = config;
        let route = |upstream: UpstreamConfig| {
            let kept = before
                .and_then(|before| before.route(&upstream.outline.name))
                .filter(|route| route.fingerprint == upstream.fingerprint);
            kept.cloned().unwrap_or_else(|| Arc::new(Route::new(upstream, &lasting)))
        };
        let routes: Vec<_> = upstreams.into_iter().map(route).collect();
        for route in routes.iter().filter(|route| route.outline.pin) {
            load_accepted(&lasting.store, route).await?;
        }
        for issuer in issuers.iter_mut().filter(|issuer| issuer.audiences.is_empty()) {
            issuer.audiences.push(format!("{}/mcp", lasting.public_url));
        }
        // Clients take the first, and cannot register with most companies' providers.
        let authorization_servers = match logins.is_empty() {
            true => issuers.iter().map(|issuer| issuer.url.clone()).collect(),
            false => vec![lasting.public_url.clone()],
        };
        let trust = Trust {
            issuers,
            embedded,
            deployments,
            registry: Some(lasting.changes.clone()),
            workspaces: Some(outline.workspaces),
        };
        Ok(Self {
            verifier: Verifier::start(
                trust,
                limits,
                &lasting.http,
                before.map(|before| &before.verifier),
            ),
            gates: CallerGates::new(per_caller, before.map(|before| &before.gates)),
            places: routes
                .iter()
                .enumerate()
                .map(|(place, route)| (route.name().to_owned(), place))
                .collect(),
            clients: Clients::new(internal_client_hosts, &lasting.http),
            superseded: lasting.draining.child_token(),
            evidence_kept: outline.evidence.keep,
            auditors: outline.auditors,
            policy: outline.policy,
            shelf: Shelf::default(),
            lasting,
            limits,
            routes,
            views,
            approvals,
            minters,
            logins,
            job_tokens,
            operations_kept,
            authorization_servers,
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The keys that assertions are checked with, as a JSON Web Key Set.
    pub fn key_set(&self) -> String {
        self.broker.signer().key_set()
    }

    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Whether a `resource` parameter names this gateway.
    pub fn is_resource(&self, url: &str) -> bool {
        let path = url
            .split_at_checked(self.public_url.len())
            .filter(|(origin, _)| origin.eq_ignore_ascii_case(&self.public_url));
        path.is_some_and(|(_, path)| matches!(path, "" | "/" | "/mcp") || path.starts_with("/mcp/"))
    }

    pub fn authorization_servers(&self) -> &[String] {
        &self.authorization_servers
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    /// Establishes the caller from one request's token, or records why not.
    pub async fn authenticate(
        &self,
        token: Result<&str, Rejection>,
        source: &str,
    ) -> Result<Caller, Rejection> {
        self.recorded(source, async { self.verifier.verify(token?).await }).await
    }

    /// Runs a way of verifying once the revocations are known, and records its refusal.
    pub(crate) async fn recorded(
        &self,
        source: &str,
        verify: impl Future<Output = Result<Caller, Rejection>>,
    ) -> Result<Caller, Rejection> {
        let rejection = match async {
            self.freshen().await?;
            verify.await
        }
        .await
        {
            Ok(caller) => return Ok(caller),
            Err(rejection) => rejection,
        };
        let asker = Asker { credential: rejection.credential.as_deref(), ..Asker::default() };
        self.turn_away(asker, source, rejection.cause.as_str(), rejection.detail.as_deref()).await;
        Err(rejection)
    }

    /// For a caller that was verified some time ago.
    pub async fn confirm(&self, caller: &Caller, source: &str) -> Result<Caller, Rejection> {
        let credential = || Some(caller.credential().to_owned());
        self.recorded(source, async {
            self.verifier
                .confirm(caller)
                .await
                .map_err(|rejection| Rejection { credential: credential(), ..rejection })
        })
        .await
    }

    /// Records a request that was refused before it became a message. Its answer does not depend
    /// on whether that succeeds.
    pub async fn turn_away(
        &self,
        asker: Asker<'_>,
        source: &str,
        cause: &str,
        detail: Option<&str>,
    ) {
        self.metrics.refused(cause);
        tracing::debug!(source, cause, "refused a request");
        let refusal = Record {
            asker,
            source: Some(source),
            verdict: Some(Verdict::Deny),
            cause: Some(cause),
            detail,
            ..Record::default()
        };
        let written = self.log.refuse(refusal);
        let _ = written.await;
    }

    /// Ends the streams that would otherwise never end, so that a server can stop.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Ends when no request is under way.
    pub async fn settled(&self) {
        self.underway.ended().await;
    }

    /// Cancels what is under way, stops every child process and closes the evidence.
    pub async fn close(&self) {
        self.drain();
        self.underway.cancel();
        let _ = tokio::time::timeout(LAST_RECORDS, self.settled()).await;
        self.rounds.clear();
        join_all(self.routes.iter().map(|route| route.upstream.close())).await;
        self.ledger.flush().await;
        self.log.close().await;
        self.store.close().await;
    }
}
