//! What chains have yielded. Callers who miss together share one walk.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use perpro_core::{Digest, Material};
use perpro_identity::Caller;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::breaker::BackOff;
use crate::chain::time_left;
use crate::hop::Issued;
use crate::{Cause, Failure, Source, Start};

const MOST_ENTRIES: usize = 50_000;
const A_WHILE: Duration = Duration::from_secs(30);
const UNUSED_FOR: Duration = Duration::from_secs(3600);

/// The whole verified input of a chain.
#[derive(Clone, PartialEq, Eq, Hash)]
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
    obtained: Instant,
    renew_at: Timestamp,
    until: Timestamp,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    walking: Option<Walked>,
    back_off: BackOff,
    /// Present once the upstream has rejected a credential, until one has served for a while.
    rejections: Option<BackOff>,
    /// For the next walk.
    rejected: Option<Material>,
}

pub(crate) struct Entry {
    state: Mutex<State>,
    caller: Option<Caller>,
    /// When the caller's token does.
    ends: Timestamp,
    floor: Duration,
    pub(crate) progress: crate::Progress,
}

pub(crate) struct Cache(perpro_core::Cache<Key, Arc<Entry>>);

impl Default for Cache {
    fn default() -> Self {
        // A caller who is let in by leeway still has to back off.
        let lifetime = |entry: &Arc<Entry>| time_left(entry.ends).max(Duration::from_secs(1));
        Self(perpro_core::Cache::new(MOST_ENTRIES).lasting(lifetime).unused_for(UNUSED_FOR))
    }
}

impl Cache {
    pub(crate) fn entry(&self, source: &Source, caller: Option<&Caller>) -> Arc<Entry> {
        self.0.get_or(&Key::new(source, caller), || {
            let ends = caller.map_or(Timestamp::MAX, Caller::expires);
            Arc::new(Entry {
                state: Mutex::default(),
                caller: caller.cloned(),
                ends,
                floor: if source.has_hops() { source.floor } else { Duration::ZERO },
                progress: Default::default(),
            })
        })
    }

    pub(crate) fn forget(&self, revoked: impl Fn(&Caller) -> bool) {
        self.0.retain(|entry| !entry.caller.as_ref().is_some_and(&revoked));
    }

    /// Drops what has expired.
    pub(crate) fn tidy(&self) {
        self.0.tidy();
    }
}

impl Entry {
    /// `walk` runs on a task of its own, since those who wait for it may give up and others come.
    pub(crate) async fn get<F>(
        self: &Arc<Self>,
        deadline: Instant,
        walk: impl FnOnce(Option<Material>) -> F,
    ) -> Result<Material, Failure>
    where
        F: Future<Output = Result<Issued, Failure>> + Send + 'static,
    {
        let mut walked = {
            let (mut state, now) = (self.state.lock(), Timestamp::now());
            state.held.take_if(|held| now >= held.until);
            let State { held, walking, back_off, rejections, rejected } = &mut *state;
            let pausing = || back_off.pausing().or_else(|| rejections.as_ref()?.pausing());
            let start = || self.clone().start(walk(rejected.take()));
            if let Some(held) = held {
                if now >= held.renew_at && pausing().is_none() {
                    walking.get_or_insert_with(start);
                }
                return Ok(held.material.clone());
            }
            if let Some(failure) = pausing().filter(|_| walking.is_none()) {
                return Err(failure.clone());
            }
            walking.get_or_insert_with(start).clone()
        };
        let answer = Box::pin(timeout_at(deadline, walked.wait_for(Option::is_some))).await;
        answer.ok().and_then(|answer| answer.ok()?.clone()).unwrap_or_else(|| {
            let hop = Some(self.progress.hops().len().max(1) as u32);
            Err(Failure { hop, ..Cause::Unreachable.because("the call's time ran out") })
        })
    }

    /// Says whether a new one is worth trying.
    pub(crate) fn evict(&self, material: &Material) -> bool {
        let State { held, rejections, rejected: last, .. } = &mut *self.state.lock();
        if let Some(rejected) = held.take_if(|held| held.material == *material) {
            *last = Some(rejected.material);
            match rejections {
                Some(back_off) if rejected.obtained.elapsed() < A_WHILE => back_off
                    .add(&Cause::Rejected.because("the upstream rejects each new credential")),
                _ => *rejections = Some(BackOff::default()),
            }
        }
        rejections.as_ref().is_none_or(|back_off| back_off.pausing().is_none())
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
        Some(Held {
            material: issued.material.clone(),
            obtained: Instant::now(),
            renew_at,
            until: good_until.min(self.ends),
        })
    }
}
