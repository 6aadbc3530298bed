//! Limits on how often, and how many at once, so that one caller or upstream cannot starve the rest.

use std::collections::hash_map::Entry;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use perpro_core::{Digest, RefusalCode};
use perpro_identity::Caller;
use perpro_settings::Field;
use perpro_wire::Object;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::refusal::{Refusal, Told};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Allowance {
    at_once: usize,
    per_second: Option<NonZeroU32>,
}

impl Allowance {
    pub(crate) const KEYS: [&str; 2] = ["calls_at_once", "calls_per_second"];

    pub(crate) fn read(table: Option<&Field<'_>>, usual: usize) -> Self {
        let [at_once, per_second] = Self::KEYS.map(|key| table?.number(key, 1..=1_000_000));
        Self {
            at_once: at_once.unwrap_or(usual),
            per_second: per_second.and_then(|rate| NonZeroU32::new(rate as u32)),
        }
    }
}

fn limited(cause: &'static str, pause: Duration) -> Box<Refusal> {
    let millis = pause.as_millis() + 1;
    let sentence = format!(
        "There are too many calls, so this one did not run. Wait {millis} ms, and make fewer at once."
    );
    Refusal::new(
        Told::Code(
            RefusalCode::RateLimited,
            sentence,
            Object::new().with("retry_after_ms", millis.to_string()),
        ),
        cause,
    )
}

const WHEN_FULL: Duration = Duration::from_millis(999);

/// By subject and workspace, so that neither a sub-agent nor a new token gets a fresh allowance.
pub(crate) struct CallerGates {
    allowance: Allowance,
    rates: Option<Arc<DefaultKeyedRateLimiter<Digest>>>,
    running: Counts,
    /// The bytes of large requests.
    held: Counts,
}

type Counts = Arc<Mutex<HashMap<Digest, usize>>>;

/// Counts against a person until it is dropped.
pub struct Turn {
    counts: Counts,
    person: Digest,
    amount: usize,
}

impl Turn {
    fn new(counts: &Counts, caller: &Caller) -> Self {
        Self { counts: counts.clone(), person: caller.person(), amount: 0 }
    }

    /// False if the person would then have more than `most`.
    fn grow(&mut self, more: usize, most: usize) -> bool {
        let mut counts = self.counts.lock();
        let count = counts.entry(self.person).or_default();
        let fits = *count + more <= most;
        if fits {
            (*count, self.amount) = (*count + more, self.amount + more);
        }
        fits
    }
}

/// Smaller requests are bounded by their number.
const LARGE_REQUEST: usize = 128 << 10;
const MOST_HELD: usize = 128 << 20;

impl crate::Engine {
    /// Whether this caller's request may grow to `size` bytes. `held` counts them.
    pub fn has_room(&self, caller: &Caller, held: &mut Option<Turn>, size: usize) -> bool {
        size <= LARGE_REQUEST || {
            let held = held.get_or_insert_with(|| Turn::new(&self.gates.held, caller));
            held.grow(size.saturating_sub(held.amount), MOST_HELD)
        }
    }
}

impl CallerGates {
    /// What is running under `before` still counts.
    pub(crate) fn new(allowance: Allowance, before: Option<&Self>) -> Self {
        let kept = before
            .filter(|before| before.allowance == allowance)
            .and_then(|before| before.rates.clone());
        let rates = kept.or_else(|| {
            Some(Arc::new(RateLimiter::keyed(Quota::per_second(allowance.per_second?))))
        });
        Self {
            allowance,
            rates,
            running: before.map(|before| before.running.clone()).unwrap_or_default(),
            held: before.map(|before| before.held.clone()).unwrap_or_default(),
        }
    }

    pub(crate) fn enter(&self, caller: &Caller) -> Result<Turn, Box<Refusal>> {
        let person = caller.person();
        if let Some(rates) = &self.rates {
            rates.check_key(&person).map_err(|until| {
                limited("caller_rate", until.wait_time_from(rates.clock().now()))
            })?;
        }
        let mut turn = Turn::new(&self.running, caller);
        if turn.grow(1, self.allowance.at_once) {
            Ok(turn)
        } else {
            Err(limited("caller_busy", WHEN_FULL))
        }
    }

    /// For a write that runs on after its caller has left.
    pub(crate) fn linger(&self, caller: &Caller) -> Turn {
        let mut turn = Turn::new(&self.running, caller);
        turn.grow(1, usize::MAX);
        turn
    }

    pub(crate) fn tidy(&self) {
        self.rates.iter().for_each(|rates| rates.retain_recent());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.counts.lock().entry(self.person) {
            *count.get_mut() -= self.amount;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// As many may wait as may run.
pub(crate) struct UpstreamGate {
    rate: Option<DefaultDirectRateLimiter>,
    places: Arc<Semaphore>,
    queue: Semaphore,
}

impl UpstreamGate {
    pub(crate) fn new(Allowance { at_once, per_second }: Allowance) -> Self {
        Self {
            rate: per_second.map(|rate| RateLimiter::direct(Quota::per_second(rate))),
            places: Semaphore::new(at_once).into(),
            queue: Semaphore::new(at_once),
        }
    }

    /// For a call that is about to be sent.
    pub(crate) fn pace(&self) -> Result<(), Box<Refusal>> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check()
            .map_err(|until| limited("upstream_rate", until.wait_time_from(rate.clock().now())))
    }

    pub(crate) async fn enter(
        &self,
        deadline: Instant,
    ) -> Result<OwnedSemaphorePermit, Box<Refusal>> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(place);
        }
        let busy = || limited("upstream_busy", WHEN_FULL);
        let _queued = self.queue.try_acquire().map_err(|_| busy())?;
        Box::pin(timeout_at(deadline, self.places.clone().acquire_owned()))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(busy)
    }
}
