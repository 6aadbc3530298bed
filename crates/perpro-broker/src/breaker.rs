//! Keeps a provider that is down from being hammered.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Cause, Failure};

/// This many people must fail in a row before the rest are turned away.
const TRIPS_AT: usize = 5;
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

    pub(crate) fn pausing(&self) -> Option<&Failure> {
        self.last.as_ref().filter(|(until, _)| Instant::now() < *until).map(|(_, failure)| failure)
    }
}

#[derive(Default)]
struct Outage {
    /// The first who failed. One person's tokens may be the cause, so each counts once.
    people: Vec<String>,
    back_off: BackOff,
}

/// For one hop, over all of its callers.
#[derive(Default)]
pub(crate) struct Breaker(Mutex<Outage>);

impl Breaker {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.0.lock().back_off.pausing().map_or(Ok(()), |failure| {
            Err(Failure {
                detail: format!("{}, and is being given a rest", failure.detail),
                ..failure.clone()
            })
        })
    }

    /// Once it has tripped, one exchange is let through after each pause. Those who tripped it
    /// do not take that turn from others.
    pub(crate) fn admit(&self, person: &str) -> Result<(), Failure> {
        self.check()?;
        let Outage { people, back_off } = &mut *self.0.lock();
        if let Some((_, failure)) =
            back_off.last.clone().filter(|_| !people.iter().any(|known| known == person))
        {
            back_off.add(&Failure { pause: None, ..failure });
        }
        Ok(())
    }

    pub(crate) fn note(&self, person: &str, failure: Option<&Failure>) {
        let mut outage = self.0.lock();
        let Some(failure) = failure.filter(|failure| failure.cause == Cause::Unreachable) else {
            *outage = Outage::default();
            return;
        };
        if outage.people.len() < TRIPS_AT && !outage.people.iter().any(|known| known == person) {
            outage.people.push(person.to_owned());
            if outage.people.len() == TRIPS_AT {
                outage.back_off.add(failure);
            }
        }
    }
}
