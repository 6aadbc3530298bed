//! OTLP traces: one span for a request, and one for each step and hop.
//!
//! A request only notes when each step ended. Its spans are made afterwards, with ids that the
//! evidence and the upstream already have, and are dropped if the collector cannot keep up.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use parking_lot::Mutex;
use perpro_broker::HopTime;
use perpro_core::{Id, Printable};
use perpro_http::{Address, Client};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

const BACKLOG: usize = 4096;
const BATCH: usize = 256;
const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Otlp {
    pub(crate) address: Address,
    pub(crate) headers: HeaderMap,
    pub(crate) percent: u64,
}

pub(crate) struct Exporter {
    sender: mpsc::Sender<Timeline>,
    percent: u64,
}

/// What is noted of one request.
#[derive(Default)]
pub(crate) struct Timeline {
    /// Each step, and when it began.
    steps: Vec<(&'static str, Instant)>,
    pub(crate) hops: Vec<HopTime>,
    pub(crate) method: &'static str,
    pub(crate) call: Option<Id>,
    /// The client's `traceparent`.
    pub(crate) parent: Option<String>,
    pub(crate) target: Option<String>,
    pub(crate) trouble: Option<&'static str>,
    ended: Option<(Instant, SystemTime)>,
}

/// Sends its timeline when it is dropped, however the request ends.
pub(crate) struct Tracing {
    pub(crate) timeline: Mutex<Timeline>,
    sender: mpsc::Sender<Timeline>,
}

impl Exporter {
    pub(crate) fn start(otlp: Otlp, http: Client) -> Self {
        let ((sender, receiver), percent) = (mpsc::channel(BACKLOG), otlp.percent);
        tokio::spawn(export(receiver, otlp, http));
        Self { sender, percent }
    }

    /// A client that sends a trace has decided whether it is sampled.
    pub(crate) fn begin(
        &self,
        parent: Option<String>,
        method: &'static str,
        steps: Vec<(&'static str, Instant)>,
    ) -> Option<Box<Tracing>> {
        let flags = parent
            .as_ref()
            .and_then(|parent| u8::from_str_radix(parent.rsplit('-').next()?, 16).ok());
        let sampled =
            flags.map_or_else(|| fastrand::u64(..100) < self.percent, |flags| flags & 1 == 1);
        sampled.then(|| {
            Box::new(Tracing {
                timeline: Timeline { steps, method, parent, ..Timeline::default() }.into(),
                sender: self.sender.clone(),
            })
        })
    }
}

impl Tracing {
    pub(crate) fn step(&self, name: &'static str) {
        self.timeline.lock().steps.push((name, Instant::now()));
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        let _ = self.sender.try_send(Timeline {
            ended: Some((Instant::now(), SystemTime::now())),
            ..std::mem::take(self.timeline.get_mut())
        });
    }
}

/// The ids of the trace that a call starts, and of the call's own span.
pub(crate) fn ids(call: Id) -> (uuid::fmt::Simple, u64) {
    let call = uuid::Uuid::from(call);
    (call.simple(), call.as_u64_pair().1)
}

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

impl Timeline {
    fn spans(&self) -> Option<Vec<Value>> {
        let ((ended, clock), began) = (self.ended?, self.steps.first()?.1);
        let (own_trace, root) = ids(self.call.unwrap_or_else(Id::generate));
        let theirs = |part| self.parent.as_ref()?.split('-').nth(part).map(String::from);
        let (trace, hex) =
            (theirs(1).unwrap_or(own_trace.to_string()), |id: u64| format!("{id:016x}"));
        let nanos = |at: Instant| {
            (clock - (ended - at))
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos()
                .to_string()
        };
        // The kinds are 1 for internal, 2 for server and 3 for client.
        let span = |name: &str,
                    kind: u8,
                    id,
                    parent: Option<String>,
                    (from, to),
                    trouble: Option<&str>,
                    attributes: Vec<Value>| {
            json!({
                "traceId": trace, "spanId": hex(id), "parentSpanId": parent.unwrap_or_default(), "name": name, "kind": kind,
                "startTimeUnixNano": nanos(from), "endTimeUnixNano": nanos(to), "attributes": attributes,
                "status": trouble.map_or(json!({}), |cause| json!({ "code": 2, "message": cause })),
            })
        };
        let named = [
            ("mcp.method.name", Some(self.method.to_owned())),
            ("perpro.target", self.target.clone()),
            ("perpro.call", self.call.map(|call| call.to_string())),
        ];
        let attributes =
            named.iter().filter_map(|(key, value)| Some(attribute(key, value.as_ref()?))).collect();
        let mut spans =
            vec![span(self.method, 2, root, theirs(2), (began, ended), self.trouble, attributes)];
        let mut steps = Vec::new();
        for ((name, from), to) in
            self.steps.iter().zip(self.steps.iter().skip(1).map(|(_, at)| *at).chain([ended]))
        {
            let id = fastrand::u64(1..);
            steps.push((id, *from..=to));
            spans.push(span(
                name,
                if *name == "dispatch" { 3 } else { 1 },
                id,
                Some(hex(root)),
                (*from, to),
                None,
                Vec::new(),
            ));
        }
        // A walk from before the request is one whose credential was merely used.
        for (number, hop) in (1..).zip(&self.hops) {
            let Some((step, _)) = steps.iter().find(|(_, span)| span.contains(&hop.began)) else {
                continue;
            };
            let (to, succeeded) = hop.ended.unwrap_or((ended, false));
            spans.push(span(
                &format!("hop {number} {}", hop.kind),
                3,
                fastrand::u64(1..),
                Some(hex(*step)),
                (hop.began, to),
                (!succeeded).then_some("failed"),
                Vec::new(),
            ));
        }
        Some(spans)
    }
}

async fn export(mut timelines: mpsc::Receiver<Timeline>, otlp: Otlp, http: Client) {
    let (mut batch, mut failing) = (Vec::new(), false);
    while timelines.recv_many(&mut batch, BATCH).await > 0 {
        let spans: Vec<_> =
            batch.drain(..).filter_map(|timeline| timeline.spans()).flatten().collect();
        let resource = json!({ "attributes": [attribute("service.name", "perpro"), attribute("service.version", env!("CARGO_PKG_VERSION"))] });
        let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "scope": { "name": "perpro" }, "spans": spans }] }] });
        let mut request = perpro_http::post("application/json", body.to_string());
        request.headers_mut().extend(otlp.headers.clone());
        let trouble =
            match tokio::time::timeout(PATIENCE, http.exchange(&otlp.address, request)).await {
                Ok(Ok(answer)) => Some(answer.status())
                    .filter(|status| !status.is_success())
                    .map(|status| format!("it answered {status}")),
                Ok(Err(error)) => Some(error.to_string()),
                Err(late) => Some(late.to_string()),
            };
        if let Some(trouble) = trouble.as_ref().filter(|_| !failing) {
            tracing::warn!("traces are being lost: {}", Printable(trouble));
        }
        failing = trouble.is_some();
        if failing || timelines.len() < BATCH {
            tokio::time::sleep(PAUSE).await;
        }
    }
}
