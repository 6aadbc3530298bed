//! Keeps a provider that is down from being hammered.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Cause, Failure};

/// This many callers must fail in a row before the rest are turned away.
const TRIPS_AT: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_ASKED: Duration = Duration::from_secs(60);

/// A pause that doubles with each failure in a row.
#[derive(Default)]
pub(crate) struct BackOff {
    in_a_row: u32,
    last: Option<(Instant, Failure)>,
}

impl BackOff {
    pub(crate) fn add(&mut self, failure: &Failure) {
        let pause = (FIRST_PAUSE * 2_u32.pow(self.in_a_row.min(10))).min(LONGEST_PAUSE);
        let pause = pause.max(failure.pause.unwrap_or_default().min(LONGEST_ASKED));
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.last = Some((Instant::now() + pause, failure.clone()));
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.last.is_some()
    }

    pub(crate) fn last_failure(&self) -> Failure {
        self.last.as_ref().map_or_else(
            || Cause::NoCredential.because("nothing was tried"),
            |(_, failure)| failure.clone(),
        )
    }

    pub(crate) fn pausing(&self) -> Option<&Failure> {
        self.last.as_ref().filter(|(until, _)| Instant::now() < *until).map(|(_, failure)| failure)
    }
}

/// For one hop, over all of its callers.
#[derive(Default)]
pub(crate) struct Breaker(Mutex<(u32, BackOff)>);

impl Breaker {
    /// Once it has tripped, one exchange is let through after each pause.
    pub(crate) fn admit(&self) -> Result<(), Failure> {
        let (_, back_off) = &mut *self.0.lock();
        if let Some(failure) = back_off.pausing() {
            return Err(Failure {
                detail: format!("{}, and is being given a rest", failure.detail),
                ..failure.clone()
            });
        }
        if let Some((_, failure)) = back_off.last.clone() {
            back_off.add(&Failure { pause: None, ..failure });
        }
        Ok(())
    }

    /// One caller's `repeated` failures do not count, since their token may be the cause.
    pub(crate) fn note(&self, failure: Option<&Failure>, repeated: bool) {
        let mut state = self.0.lock();
        let Some(failure) = failure.filter(|failure| failure.cause == Cause::Unreachable) else {
            *state = Default::default();
            return;
        };
        state.0 = state.0.saturating_add(u32::from(!repeated));
        if failure.pause.is_some() || (state.0 >= TRIPS_AT && !state.1.has_failed()) {
            state.1.add(failure);
        }
    }
}
