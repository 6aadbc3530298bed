//! What Prometheus is told. No label names a person, or holds anything that a caller chose.

use std::time::Duration;

use perpro_evidence::Outcome;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Engine;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    calls: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    refusals: Family<Labels<1>, Counter>,
    reloads: Family<Labels<1>, Counter>,
}

/// One upstream's, found once and not for each call.
pub(crate) struct Meter {
    calls: [Counter; Outcome::ALL.len()],
    seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let (calls, refusals, reloads) = Default::default();
        Self {
            calls,
            refusals,
            reloads,
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 9))
            }),
        }
    }
}

impl Metrics {
    pub(crate) fn meter(&self, upstream: &str) -> Meter {
        let upstream = ("upstream", upstream.to_owned());
        Meter {
            calls: Outcome::ALL.map(|outcome| {
                self.calls
                    .get_or_create_owned(&[upstream.clone(), ("outcome", outcome.as_str().into())])
            }),
            seconds: self.seconds.get_or_create_owned(&[upstream]),
        }
    }

    pub(crate) fn refused(&self, cause: &str) {
        self.refusals.get_or_create(&[("cause", cause.into())]).inc();
    }

    pub(crate) fn reloaded(&self, result: &str) {
        self.reloads.get_or_create(&[("result", result.into())]).inc();
    }
}

impl Meter {
    pub(crate) fn count(&self, outcome: Outcome, took: Duration) {
        self.calls.get(outcome as usize).map(Counter::inc);
        self.seconds.observe(took.as_secs_f64());
    }
}

impl Engine {
    /// Why no call could be served now.
    pub fn unready(&self) -> Option<&'static str> {
        let troubles = [
            (self.draining.is_cancelled(), "it is stopping"),
            (self.log.is_failing(), "the evidence cannot be written"),
            (self.changes.is_blind(), "the database does not answer"),
        ];
        troubles.into_iter().find_map(|(has, trouble)| has.then_some(trouble))
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let (mut registry, Metrics { calls, seconds, refusals, reloads }) =
            (Registry::with_prefix("perpro"), &self.metrics);
        registry.register("calls", "Calls that were allowed, by outcome", calls.clone());
        registry.register("call_seconds", "From a call's decision to its outcome", seconds.clone());
        registry.register(
            "refusals",
            "Refused requests, by their cause in the evidence",
            refusals.clone(),
        );
        registry.register("reloads", "Reloads of the configuration", reloads.clone());
        let gauges = [
            ("requests_in_flight", "Requests and streams under way", self.underway.count() as i64),
            ("ready", "1 if calls can be served", self.unready().is_none().into()),
        ];
        for (name, help, value) in gauges {
            let gauge = Gauge::<i64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
