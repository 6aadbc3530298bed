//! Keeps a flood of refusals from filling the disk, without losing count of them.

use std::collections::HashMap;
use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use perpro_core::Id;

use crate::record::Body;
use crate::{Asker, Record};

const BURST: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const PER_SECOND: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// With this many folds open, new ones drop the target; with this many, the caller too.
const DETAILED_FOLDS: usize = 32;
const NAMED_FOLDS: usize = 128;

pub(crate) struct Flood {
    /// Apart, so that strangers cannot blur the refusals of known callers.
    strangers: DefaultDirectRateLimiter,
    callers: DefaultDirectRateLimiter,
    folds: Mutex<HashMap<Body, (Id, u64)>>,
}

impl Default for Flood {
    fn default() -> Self {
        let limiter = || RateLimiter::direct(Quota::per_second(PER_SECOND).allow_burst(BURST));
        Self { strangers: limiter(), callers: limiter(), folds: Mutex::default() }
    }
}

impl Flood {
    /// Counts the refusal into a fold and names it, unless it may have a record of its own.
    pub(crate) fn fold(&self, refusal: &Record<'_>) -> Option<Id> {
        let limiter = if refusal.asker.subject.is_some() { &self.callers } else { &self.strangers };
        limiter.check().err()?;
        let Record {
            kind,
            verdict,
            code,
            cause,
            upstream,
            tool,
            prompt,
            resource,
            rule,
            asker,
            ..
        } = *refusal;
        let bare = Record { kind, verdict, code, cause, ..Record::default() };
        let named = Record { asker: Asker { credential: None, ..asker }, ..bare };
        let detailed = Record { upstream, tool, prompt, resource, rule, ..named }.body();

        let mut folds = self.folds.lock();
        let body = Some(detailed)
            .filter(|body| folds.len() < DETAILED_FOLDS || folds.contains_key(body))
            .or_else(|| {
                Some(named.body())
                    .filter(|body| folds.len() < NAMED_FOLDS || folds.contains_key(body))
            })
            .unwrap_or_else(|| bare.body());
        let (call, count) = folds.entry(body).or_insert_with(|| (Id::generate(), 0));
        *count += 1;
        Some(*call)
    }

    pub(crate) fn drain(&self) -> Vec<Body> {
        let folds = std::mem::take(&mut *self.folds.lock());
        folds.into_iter().map(|(body, (call, count))| body.folded(call, count)).collect()
    }
}
