//! Keeps a flood of refusals from filling the disk, without losing count of them.

use std::collections::HashMap;
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use perpro_core::{Id, Qualified};

use crate::record::Body;
use crate::{Asker, Record};

const BURST: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const PER_SECOND: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// When a party has this many folds open, new ones keep only the subject and the cause.
const DETAILED_FOLDS: usize = 32;

/// Each has an allowance of its own, so that none can blur the refusals of another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Party {
    Strangers,
    /// Holders of tokens that are genuine, and no longer or not here accepted.
    Lapsed,
    Deployment,
    Subject(Qualified),
}

type Folds = HashMap<Body, (Id, u64)>;

pub(crate) struct Flood {
    allowances: DefaultKeyedRateLimiter<Party>,
    folds: Mutex<HashMap<Party, Folds>>,
}

impl Default for Flood {
    fn default() -> Self {
        let allowances = RateLimiter::keyed(Quota::per_second(PER_SECOND).allow_burst(BURST));
        Self { allowances, folds: Mutex::default() }
    }
}

impl Flood {
    /// Counts the refusal into a fold and names it, unless it may have a record of its own.
    pub(crate) fn fold(&self, refusal: &Record<'_>) -> Option<Id> {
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
            hop,
            error,
            ..
        } = *refusal;
        let party = match (asker.subject, asker.credential) {
            (Some(subject), _) => Party::Subject(subject.clone()),
            (None, Some(_)) if asker.workspace.is_some() => Party::Deployment,
            (None, Some(_)) => Party::Lapsed,
            (None, None) => Party::Strangers,
        };
        self.allowances.check_key(&party).err()?;

        let subject = Asker { subject: asker.subject, ..Asker::default() };
        let bare = Record { kind, verdict, code, cause, asker: subject, ..Record::default() };
        let detailed =
            Record { upstream, tool, prompt, resource, rule, asker, hop, error, ..bare }.body();
        let mut all = self.folds.lock();
        let folds = all.entry(party).or_default();
        let body = if folds.len() < DETAILED_FOLDS || folds.contains_key(&detailed) {
            detailed
        } else {
            bare.body()
        };
        let (call, count) = folds.entry(body).or_insert_with(|| (Id::generate(), 0));
        *count += 1;
        Some(*call)
    }

    pub(crate) fn drain(&self) -> Vec<Body> {
        self.allowances.retain_recent();
        let folds = std::mem::take(&mut *self.folds.lock()).into_values().flatten();
        folds.map(|(body, (call, count))| body.folded(call, count)).collect()
    }
}
