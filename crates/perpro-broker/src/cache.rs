//! What chains have yielded. Callers who miss together share one walk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use foldhash::fast::RandomState;
use jiff::Timestamp;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use perpro_core::{Digest, Material};
use perpro_identity::Caller;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::breaker::BackOff;
use crate::chain::time_left;
use crate::hop::Issued;
use crate::{Cause, Failure, Source, Start};

const MOST_ENTRIES: u64 = 50_000;
const UNUSED_FOR: Duration = Duration::from_secs(3600);

/// The whole verified input of a chain.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    source: Digest,
    caller: Option<Digest>,
    shared_secret: Option<Digest>,
}

impl Key {
    fn new(source: &Source, caller: Option<&Caller>) -> Self {
        let shared_secret = match &source.start {
            Start::Shared(secret) => Some(Digest::of(secret.current().expose().as_bytes())),
            _ => None,
        };
        Self { source: source.id, caller: caller.map(Caller::fingerprint), shared_secret }
    }
}

type Walked = watch::Receiver<Option<Result<Material, Failure>>>;

struct Held {
    material: Material,
    renew_at: Timestamp,
    until: Timestamp,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    walking: Option<Walked>,
    back_off: BackOff,
}

pub(crate) struct Entry {
    state: Mutex<State>,
    /// When the caller's token does.
    ends: Timestamp,
    floor: Duration,
    /// The hop under way.
    pub(crate) at: AtomicU32,
}

struct WithItsCaller;

impl moka::Expiry<Key, Arc<Entry>> for WithItsCaller {
    fn expire_after_create(
        &self,
        _: &Key,
        entry: &Arc<Entry>,
        _: std::time::Instant,
    ) -> Option<Duration> {
        // A caller who is let in by leeway still has to back off.
        (entry.ends < Timestamp::MAX).then(|| time_left(entry.ends).max(Duration::from_secs(1)))
    }
}

pub(crate) struct Cache(moka::sync::Cache<Key, Arc<Entry>, RandomState>);

impl Default for Cache {
    fn default() -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(MOST_ENTRIES)
            .eviction_policy(EvictionPolicy::lru());
        Self(
            cache
                .time_to_idle(UNUSED_FOR)
                .expire_after(WithItsCaller)
                .build_with_hasher(RandomState::default()),
        )
    }
}

impl Cache {
    pub(crate) fn entry(&self, source: &Source, caller: Option<&Caller>) -> Arc<Entry> {
        self.0.get_with(Key::new(source, caller), || {
            let ends = caller.map_or(Timestamp::MAX, Caller::expires);
            Arc::new(Entry {
                state: Mutex::default(),
                ends,
                floor: source.floor,
                at: AtomicU32::new(1),
            })
        })
    }

    /// Drops what has expired.
    pub(crate) fn tidy(&self) {
        self.0.run_pending_tasks();
    }
}

impl Entry {
    /// `walk` is told whether the one before it failed. It runs on a task of its own, since those
    /// who wait for it may give up and others come.
    pub(crate) async fn get<F>(
        self: &Arc<Self>,
        deadline: Instant,
        walk: impl FnOnce(bool) -> F,
    ) -> Result<Material, Failure>
    where
        F: Future<Output = Result<Issued, Failure>> + Send + 'static,
    {
        let mut walked = {
            let (mut state, now) = (self.state.lock(), Timestamp::now());
            state.held.take_if(|held| now >= held.until);
            let due = state.held.as_ref().is_none_or(|held| now >= held.renew_at);
            if due && state.walking.is_none() && state.back_off.pausing().is_none() {
                state.walking = Some(self.clone().start(walk(state.back_off.has_failed())));
            }
            match (&state.held, &state.walking) {
                (Some(held), _) => return Ok(held.material.clone()),
                (None, Some(walked)) => walked.clone(),
                (None, None) => return Err(state.back_off.last_failure()),
            }
        };
        let answer = Box::pin(timeout_at(deadline, walked.wait_for(Option::is_some))).await;
        answer.ok().and_then(|answer| answer.ok()?.clone()).unwrap_or_else(|| {
            let hop = Some(self.at.load(Ordering::Relaxed));
            Err(Failure { hop, ..Cause::Unreachable.because("the call's time ran out") })
        })
    }

    pub(crate) fn evict(&self, material: &Material) {
        self.state.lock().held.take_if(|held| held.material == *material);
    }

    fn start(
        self: Arc<Self>,
        walk: impl Future<Output = Result<Issued, Failure>> + Send + 'static,
    ) -> Walked {
        let (done, walked) = watch::channel(None);
        tokio::spawn(async move {
            let result = walk.await;
            let mut state = self.state.lock();
            state.walking = None;
            match &result {
                Ok(issued) => {
                    (state.held, state.back_off) = (self.hold(issued), BackOff::default())
                }
                Err(failure) => state.back_off.add(failure),
            }
            done.send_replace(Some(result.map(|issued| issued.material)));
        });
        walked
    }

    /// What has no known lifetime serves only those who waited for it.
    fn hold(&self, issued: &Issued) -> Option<Held> {
        let good_until = issued.expires?.checked_sub(self.floor).ok()?;
        let renew_at = match good_until < self.ends {
            true => good_until.checked_sub(time_left(good_until) / 3).ok()?,
            false => Timestamp::MAX,
        };
        Some(Held { material: issued.material.clone(), renew_at, until: good_until.min(self.ends) })
    }
}
