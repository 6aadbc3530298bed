//! Connections, each for one owner and one credential, and bounded in number.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use perpro_core::{Credential, Material, Owner};
use perpro_identity::Caller;
use perpro_upstream::Fault;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::Connection;
use super::login::{Server, no_login};

const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// A password or a role that the database has withdrawn is tried again after this.
const LONGEST_LIFE: Duration = Duration::from_secs(300);

pub(super) struct Pool {
    pub(super) server: Arc<Server>,
    /// Those in use hold one each. Those that are idle are never more than what is left.
    places: Arc<Semaphore>,
    per_role: usize,
    roles: Mutex<HashMap<Arc<str>, Arc<Semaphore>>>,
    /// Longest idle first.
    idle: Mutex<Vec<(Open, Instant)>>,
}

/// A connection, with whom it serves.
struct Open {
    connection: Connection,
    owner: Owner,
    credential: Credential,
    opened: Instant,
    /// When the credential ends, or that of the caller who used it last.
    until: Timestamp,
}

/// Dropping it puts the connection back, if that is fit for another call.
pub(super) struct Lease<'a> {
    pool: &'a Pool,
    held: Option<(Open, [OwnedSemaphorePermit; 2])>,
}

impl Open {
    fn is_over(&self) -> bool {
        self.until <= Timestamp::now() || self.opened.elapsed() > LONGEST_LIFE
    }
}

impl Pool {
    pub(super) fn new(server: Arc<Server>, most: usize, per_role: usize) -> Self {
        Self {
            server,
            places: Arc::new(Semaphore::new(most)),
            per_role,
            roles: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    pub(super) async fn lease(
        &self,
        caller: &Caller,
        credential: &Credential,
    ) -> Result<Lease<'_>, Fault> {
        let role = credential.role.clone().ok_or_else(no_login)?;
        let turns = self
            .roles
            .lock()
            .entry(role)
            .or_insert_with(|| Arc::new(Semaphore::new(self.per_role)))
            .clone();
        let closed = |error| Fault::not_run("unreachable", error);
        let places = [
            turns.acquire_owned().await.map_err(closed)?,
            self.places.clone().acquire_owned().await.map_err(closed)?,
        ];
        let until = match &credential.material {
            Material::Certificate(certificate) => certificate.expires.min(caller.expires()),
            _ => caller.expires(),
        };
        while let Some(mut open) = self.take(caller.owner(), credential) {
            if open.connection.is_fresh().await {
                return Ok(Lease { pool: self, held: Some((Open { until, ..open }, places)) });
            }
        }
        let surplus: Vec<_> = {
            let mut idle = self.idle.lock();
            let over = idle.len().saturating_sub(self.places.available_permits());
            idle.drain(..over).collect()
        };
        for (open, _) in surplus {
            self.server.clone().end(open.connection, open.credential).await;
        }
        let connection = self.server.log_in(credential, caller.identity().principal.name()).await?;
        let open = Open {
            connection,
            owner: caller.owner(),
            credential: credential.clone(),
            opened: Instant::now(),
            until,
        };
        Ok(Lease { pool: self, held: Some((open, places)) })
    }

    fn take(&self, owner: Owner, credential: &Credential) -> Option<Open> {
        let mut idle = self.idle.lock();
        let place = idle.iter().rposition(|(open, _)| {
            open.owner == owner && open.credential == *credential && !open.is_over()
        })?;
        Some(idle.remove(place).0)
    }

    /// `places` are free once it has ended.
    fn end(&self, open: Open, places: impl Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let ended = self.server.clone().end(open.connection, open.credential);
            runtime.spawn(async move {
                ended.await;
                drop(places);
            });
        }
    }

    fn close(&self, chosen: impl Fn(&Open, Instant) -> bool) {
        self.idle
            .lock()
            .extract_if(.., |(open, since)| chosen(open, *since))
            .for_each(|(open, _)| self.end(open, ()));
    }

    pub(super) fn forget(&self, owner: Owner) {
        self.close(|open, _| open.owner == owner);
    }

    pub(super) fn tidy(&self) {
        self.close(|open, since| open.is_over() || since.elapsed() > LONGEST_IDLE);
        self.roles.lock().retain(|_, turns| Arc::strong_count(turns) > 1);
    }
}

impl Lease<'_> {
    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        self.held.as_mut().map(|(open, _)| &mut open.connection)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        match self.held.take() {
            Some((open, _places)) if open.connection.reusable && !open.is_over() => {
                self.pool.idle.lock().push((open, Instant::now()))
            }
            Some((open, places)) => self.pool.end(open, places),
            None => {}
        }
    }
}
