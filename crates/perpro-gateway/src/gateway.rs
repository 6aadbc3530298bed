use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use perpro_broker::{Broker, Signer};
use perpro_core::{Limits, Qualified};
use perpro_evidence::{
    Archive, Asker, Digests, Durability, EvidenceError, Kind, Log, Record, Verdict,
};
use perpro_http::Client;
use perpro_identity::{Caller, Rejection, Verifier};
use perpro_policy::{Patterns, Policy};
use perpro_store::{Purpose, Store, StoreError};
use secrecy::ExposeSecret;
use tokio::sync::watch;

use crate::catalog::Shelf;
use crate::changes::{Changes, POLL_EVERY};
use crate::config::Config;
use crate::hub::Hub;
use crate::ledger::Ledger;
use crate::people::{Clients, Keeping, Login};
use crate::pipeline::Rounds;
use crate::route::Route;
use crate::seal::Seal;
use crate::session::Sessions;
use crate::steps::Underway;
use crate::tokens::Minter;
use crate::vault::Vault;

const TIDY_EVERY: Duration = Duration::from_millis(500);
const INDEX_EVERY: Duration = Duration::from_secs(30);
const PURGE_EVERY: Duration = Duration::from_secs(60);
/// How long cancelled requests get to record their outcomes.
const LAST_RECORDS: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Evidence(#[from] EvidenceError),
    #[error(transparent)]
    Unrecorded(#[from] perpro_evidence::Unrecorded),
}

pub struct Gateway {
    pub(crate) limits: Limits,
    pub(crate) policy: Policy,
    pub(crate) verifier: Verifier,
    pub(crate) routes: Vec<Arc<Route>>,
    pub(crate) views: Vec<(String, Patterns)>,
    pub(crate) approvals: crate::approvals::Settings,
    pub(crate) auditors: Vec<Qualified>,
    pub(crate) archive: Archive,
    pub(crate) minters: Vec<Minter>,
    pub(crate) logins: Vec<Login>,
    pub(crate) clients: Clients,
    pub(crate) vault: Vault,
    pub(crate) http: Client,
    /// By issuer.
    pub(crate) job_tokens: BTreeMap<String, Duration>,
    pub(crate) operations_kept: Duration,
    pub(crate) changes: Arc<Changes>,
    pub(crate) ledger: Ledger,
    pub(crate) store: Store,
    pub(crate) log: Log,
    pub(crate) digests: Digests,
    pub(crate) seal: Seal,
    pub(crate) shelf: Shelf,
    pub(crate) hub: Arc<Hub>,
    pub(crate) sessions: Sessions,
    pub(crate) rounds: Rounds,
    pub(crate) underway: Arc<Underway>,
    pub(crate) draining: watch::Sender<bool>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) public_url: String,
    authorization_servers: Vec<String>,
}

impl Gateway {
    pub async fn start(config: Config) -> Result<Arc<Self>, StartError> {
        let Config {
            outline,
            listener,
            limits,
            mut issuers,
            upstreams,
            views,
            approvals,
            minters,
            job_tokens,
            deployments,
            operations_kept,
            logins,
            master_keys,
            internal_client_hosts,
            ..
        } = config;
        let store = Store::open(&outline.state_dir).await?;
        let vault = Vault::open(&store, &outline.state_dir, &master_keys)?;
        if let moved @ 1.. = vault.rotate().await? {
            tracing::info!(
                "encrypted {moved} records with the new master key; the earlier ones can be removed"
            );
        }
        let log = Log::open(&outline.state_dir, &store, outline.rotate_bytes).await?;
        let version = concat!("perpro ", env!("CARGO_PKG_VERSION"));
        let start = Record {
            kind: Kind::Start,
            policy: Some(outline.policy.hash()),
            detail: Some(version),
            ..Record::default()
        };
        log.append(&start, Durability::System).await?;

        let key = store.key_made_by(Purpose::Assertions, Signer::generate_key).await?;
        let signer = Signer::new(listener.public_url(), key.expose_secret())
            .ok_or(StoreError::Damaged("key"))?;
        let (client, hub) = (Client::default(), Arc::new(Hub::default()));
        let keeping = Keeping::default();
        let broker = Broker::new(signer, client.clone(), Box::new(keeping.clone()));
        let route =
            |(index, upstream)| Arc::new(Route::new(index, upstream, &client, &broker, &hub));
        let routes: Vec<_> = upstreams.into_iter().enumerate().map(route).collect();
        let changes = Arc::new(Changes::load(store.clone(), &routes).await?);

        for issuer in issuers.iter_mut().filter(|issuer| issuer.audiences.is_empty()) {
            issuer.audiences.push(format!("{}/mcp", listener.public_url()));
        }
        let gateway = Arc::new(Self {
            public_url: listener.public_url(),
            // Clients take the first, and cannot register with most companies' providers.
            authorization_servers: match logins.is_empty() {
                true => issuers.iter().map(|issuer| issuer.url.clone()).collect(),
                false => vec![listener.public_url()],
            },
            clients: Clients::new(internal_client_hosts),
            http: client.clone(),
            logins,
            vault,
            verifier: Verifier::start(
                issuers,
                Some(changes.clone()),
                outline.workspaces,
                limits,
                &client,
            )
            .with_deployments(deployments),
            ledger: Ledger::start(store.clone()),
            approvals,
            auditors: outline.auditors,
            archive: Archive::new(&outline.state_dir),
            minters,
            job_tokens,
            operations_kept,
            changes,
            digests: Digests::load(&store).await?,
            seal: Seal::load(&store).await?,
            policy: outline.policy,
            shelf: Shelf::default(),
            sessions: Sessions::default(),
            rounds: Rounds::default(),
            underway: Arc::default(),
            draining: watch::Sender::new(false),
            limits,
            routes,
            views,
            store,
            log,
            hub,
            broker,
        });
        let _ = keeping.0.set(Arc::downgrade(&gateway));
        tokio::spawn(every(POLL_EVERY, Arc::downgrade(&gateway), Self::poll_changes));
        tokio::spawn(every(PURGE_EVERY, Arc::downgrade(&gateway), async |gateway| {
            drop(gateway.store.purge().await)
        }));
        tokio::spawn(every(INDEX_EVERY, Arc::downgrade(&gateway), Self::index_if_quiet));
        tokio::spawn(every(TIDY_EVERY, Arc::downgrade(&gateway), async |gateway| gateway.tidy()));
        Ok(gateway)
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The keys that assertions are checked with, as a JSON Web Key Set.
    pub fn key_set(&self) -> &str {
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
        let rejection = match token {
            Ok(token) => match self.verifier.verify(token).await {
                Ok(caller) => return Ok(caller),
                Err(rejection) => rejection,
            },
            Err(rejection) => rejection,
        };
        let asker = Asker { credential: rejection.credential.as_deref(), ..Asker::default() };
        self.turn_away(asker, source, rejection.cause.as_str(), rejection.detail.as_deref()).await;
        Err(rejection)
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
        self.draining.send_replace(true);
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

    fn tidy(&self) {
        self.rounds.expire();
        self.broker.tidy();
        self.routes.iter().for_each(|route| route.tidy());
    }
}

async fn every<F: Future>(
    period: Duration,
    gateway: Weak<Gateway>,
    work: impl Fn(Arc<Gateway>) -> F,
) {
    loop {
        tokio::time::sleep(period).await;
        let Some(gateway) = gateway.upgrade() else { return };
        work(gateway).await;
    }
}
