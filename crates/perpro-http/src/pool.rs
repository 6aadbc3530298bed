//! The connections that wait for their next request.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::connection::{Connection, Single};

/// Node and uvicorn close an idle connection after five seconds. A call sent at that moment
/// would have an unknown outcome, so this side lets go first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// By host and port, each with when it was last used, and the latest last.
type Idle = HashMap<Box<str>, Vec<(Connection, Instant)>>;

/// Of one scheme. While it has an origin, a task closes what has been idle too long.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

impl Pool {
    pub(crate) fn take(&self, origin: &str) -> Option<Connection> {
        let (now, mut all) = (Instant::now(), self.0.lock());
        let idle = all.get_mut(origin)?;
        let (connection, _) = std::iter::from_fn(|| idle.pop())
            .find(|(connection, used)| now < *used + IDLE_TIMEOUT && connection.is_ready())?;
        idle.extend(connection.share().map(|shared| (shared, now)));
        Some(connection)
    }

    /// That is when its response has been read.
    pub(crate) fn put_when_ready(&self, origin: &str, mut single: Box<Single>) {
        if single.sender.is_ready() {
            return self.put(origin, Connection::Single(single));
        }
        let (pool, origin) = (self.clone(), origin.to_owned());
        tokio::spawn(async move {
            if single.sender.ready().await.is_ok() {
                pool.put(&origin, Connection::Single(single));
            }
        });
    }

    pub(crate) fn put(&self, origin: &str, connection: Connection) {
        let (idle, mut all) = ((connection, Instant::now()), self.0.lock());
        if let Some(others) = all.get_mut(origin) {
            return others.push(idle);
        }
        if all.is_empty() {
            tokio::spawn(close_idle(Arc::downgrade(&self.0)));
        }
        all.insert(origin.into(), vec![idle]);
    }
}

async fn close_idle(pool: Weak<Mutex<Idle>>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut all = pool.lock();
        all.retain(|_, idle| {
            idle.retain(|(_, used)| used.elapsed() < IDLE_TIMEOUT);
            !idle.is_empty()
        });
        if all.is_empty() {
            return;
        }
    }
}
