//! Where a client's bytes enter, whichever way they came.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use perpro_http::BodyError;
use perpro_wire::{Incoming, Malformed, Post, RpcError, Version};

use crate::{Engine, Final, Step, Steps, Visit};

impl Engine {
    /// `None` for what has no answer.
    pub fn receive(
        self: &Arc<Self>,
        visit: Arc<Visit>,
        body: Result<Bytes, BodyError>,
    ) -> Option<Steps> {
        let (status, cause, error) = match body
            .map(|body| Post::parse(&body, self.limits.json_depth))
        {
            Ok(Ok(Post::Single(message))) => return self.take(visit, Ok(message)),
            Ok(Ok(Post::Batch(messages))) => return self.batch(visit, messages),
            Ok(Err(malformed)) => return self.take(visit, Err(malformed)),
            Err(error @ BodyError::TooLarge(_)) => {
                (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", error)
            }
            Err(error @ BodyError::NoRoom) => (StatusCode::TOO_MANY_REQUESTS, "caller_busy", error),
            Err(error) => (StatusCode::BAD_REQUEST, "invalid_request", error),
        };
        Some(self.reject(
            visit,
            status,
            cause,
            None,
            RpcError::new(
                RpcError::INVALID_REQUEST,
                format!("The request cannot be read: {error}"),
            ),
        ))
    }

    pub fn reject(
        self: &Arc<Self>,
        visit: Arc<Visit>,
        status: StatusCode,
        cause: &'static str,
        id: Option<Bytes>,
        error: RpcError,
    ) -> Steps {
        let gateway = self.clone();
        Steps::new(&self.underway, false, |_| async move {
            gateway.turn_away(visit.asker(), &visit.source, cause, Some(&error.message)).await;
            Some(Final::new(status, id, Err(error.into())))
        })
    }

    fn take(
        self: &Arc<Self>,
        visit: Arc<Visit>,
        message: Result<Incoming, Malformed>,
    ) -> Option<Steps> {
        match message {
            Ok(Incoming::Request(request)) => Some(self.request(visit, request)),
            Ok(Incoming::Notification(notification)) => {
                self.notify(&visit, notification);
                None
            }
            // With one process, an answer that nobody waits for is merely late.
            Ok(Incoming::Response { id, reply }) => (!visit.session.as_ref()?.answer(&id, reply)
                && self.store.is_shared())
            .then(|| {
                let error = RpcError::new(
                    RpcError::INVALID_REQUEST,
                    "No call waits for this answer here: it has ended, or waits on another replica",
                );
                self.reject(visit, StatusCode::BAD_REQUEST, "unknown_question", None, error)
            }),
            Err(Malformed { id, error, ambiguous }) => Some(self.reject(
                visit,
                StatusCode::BAD_REQUEST,
                if ambiguous { "ambiguous_input" } else { "invalid_request" },
                id,
                error,
            )),
        }
    }

    /// Each item goes through the whole pipeline, as if it had come alone.
    fn batch(
        self: &Arc<Self>,
        visit: Arc<Visit>,
        messages: Vec<Result<Incoming, Malformed>>,
    ) -> Option<Steps> {
        let opens = |message: &Result<Incoming, _>| matches!(message, Ok(Incoming::Request(request)) if request.method == "initialize");
        if visit.old_version() != Version::V20250326 || messages.iter().any(opens) {
            let error = RpcError::new(
                RpcError::INVALID_REQUEST,
                "Only revision 2025-03-26 has batches, and none holds initialize",
            );
            return Some(self.reject(
                visit,
                StatusCode::BAD_REQUEST,
                "invalid_request",
                None,
                error,
            ));
        }
        let mut steps = stream::select_all(
            messages.into_iter().filter_map(|message| self.take(visit.clone(), message)),
        );
        (!steps.is_empty()).then(|| {
            Steps::new(&self.underway, false, |outlet| async move {
                let mut finals = Vec::new();
                while let Some(step) = steps.next().await {
                    match step {
                        Step::Final(last) => finals.push(last),
                        step => outlet.put(step).await,
                    }
                }
                let unrecorded =
                    finals.iter().all(|last| last.status == StatusCode::SERVICE_UNAVAILABLE);
                let marks = std::iter::once("[").chain(std::iter::repeat(","));
                let parts: Vec<_> = marks
                    .zip(finals)
                    .flat_map(|(mark, last)| [mark.into()].into_iter().chain(last.parts))
                    .chain(["]".into()])
                    .collect();
                let status =
                    if unrecorded { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
                (parts.len() > 1).then_some(Final { status, parts, session: None })
            })
        })
    }
}
