//! What a gateway does between requests.

use std::sync::Arc;
use std::time::Duration;

use crate::Engine;
use crate::changes::POLL_EVERY;
use crate::engine::Current;

const TIDY_EVERY: Duration = Duration::from_millis(500);
const INDEX_EVERY: Duration = Duration::from_secs(30);
const PURGE_EVERY: Duration = Duration::from_secs(60);
const RETIRE_EVERY: Duration = Duration::from_secs(3600);

pub(crate) fn start(gateway: &Engine) {
    let (current, retire_every) = (
        &gateway.current,
        gateway.evidence_kept.map_or(RETIRE_EVERY, |keep| RETIRE_EVERY.min(keep / 2)),
    );
    tokio::spawn(every(POLL_EVERY, current.clone(), Engine::poll_changes));
    tokio::spawn(every(TIDY_EVERY, current.clone(), tidy));
    tokio::spawn(every(INDEX_EVERY, current.clone(), Engine::index_if_quiet));
    tokio::spawn(every(PURGE_EVERY, current.clone(), async |gateway| {
        drop(gateway.store.purge().await)
    }));
    tokio::spawn(every(retire_every, current.clone(), retire));
}

async fn every<F: Future>(period: Duration, current: Current, work: impl Fn(Arc<Engine>) -> F) {
    // Even a process that lives for minutes does its share.
    for pause in [period.min(PURGE_EVERY)].into_iter().chain(std::iter::repeat(period)) {
        tokio::time::sleep(pause).await;
        let Some(gateway) = current.get() else { return };
        work(gateway).await;
    }
}

async fn tidy(gateway: Arc<Engine>) {
    gateway.rounds.expire();
    gateway.broker.tidy();
    gateway.gates.tidy();
    gateway.sessions.tidy();
    gateway.shelf.tidy();
    gateway.clients.tidy();
    gateway.routes.iter().for_each(|route| route.tidy());
}

async fn retire(gateway: Arc<Engine>) {
    if let Err(error) = perpro_evidence::retire(
        &gateway.state_dir,
        &gateway.store,
        &gateway.log,
        gateway.evidence_kept,
    )
    .await
        && !gateway.draining.is_cancelled()
    {
        tracing::error!("cannot delete old evidence: {error}");
    }
}
