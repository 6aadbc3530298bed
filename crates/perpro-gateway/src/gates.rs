//! Limits on how often, and how many at once, so that one caller or upstream cannot starve the rest.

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
use tokio::sync::{Semaphore, SemaphorePermit};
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
    running: Arc<Mutex<HashMap<Digest, usize>>>,
}

pub(crate) struct Turn<'a>(&'a CallerGates, Digest);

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
        }
    }

    pub(crate) fn enter(&self, caller: &Caller) -> Result<Turn<'_>, Box<Refusal>> {
        let person = caller.person();
        if let Some(rates) = &self.rates {
            rates.check_key(&person).map_err(|until| {
                limited("caller_rate", until.wait_time_from(rates.clock().now()))
            })?;
        }
        let mut running = self.running.lock();
        let count = running.entry(person).or_default();
        if *count >= self.allowance.at_once {
            return Err(limited("caller_busy", WHEN_FULL));
        }
        *count += 1;
        Ok(Turn(self, person))
    }

    pub(crate) fn tidy(&self) {
        self.running.lock().retain(|_, count| *count > 0);
        self.rates.iter().for_each(|rates| rates.retain_recent());
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.running.lock().entry(self.1).and_modify(|count| *count -= 1);
    }
}

/// As many may wait as may run.
pub(crate) struct UpstreamGate {
    rate: Option<DefaultDirectRateLimiter>,
    places: Semaphore,
    queue: Semaphore,
}

impl UpstreamGate {
    pub(crate) fn new(Allowance { at_once, per_second }: Allowance) -> Self {
        Self {
            rate: per_second.map(|rate| RateLimiter::direct(Quota::per_second(rate))),
            places: Semaphore::new(at_once),
            queue: Semaphore::new(at_once),
        }
    }

    pub(crate) async fn enter(
        &self,
        deadline: Instant,
    ) -> Result<SemaphorePermit<'_>, Box<Refusal>> {
        if let Some(rate) = &self.rate {
            rate.check().map_err(|until| {
                limited("upstream_rate", until.wait_time_from(rate.clock().now()))
            })?;
        }
        if let Ok(place) = self.places.try_acquire() {
            return Ok(place);
        }
        let busy = || limited("upstream_busy", WHEN_FULL);
        let _queued = self.queue.try_acquire().map_err(|_| busy())?;
        Box::pin(timeout_at(deadline, self.places.acquire()))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(busy)
    }
}
