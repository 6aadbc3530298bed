//! Requests from the embedding program. They become a message, and enter where any other does.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::StatusCode;
use perpro_core::RefusalCode;
use perpro_http::BodyError;
use perpro_identity::{Caller, Cause, Rejection};
use perpro_wire::{List, Message, Method, Object, RpcError, Version, elements, meta, quote};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{Final, Gateway, Step, Via, Visit};

/// As the evidence has it.
pub(crate) const SOURCE: &str = "invoke";
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

/// What to ask for. Names and URIs are as at `/mcp`, like `tracker__create_issue`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Request {
    /// The tools that the caller may see.
    ListTools,
    /// The prompts that the caller may see.
    ListPrompts,
    /// The resources that the caller may see.
    ListResources,
    /// A tool's name, and its arguments as a JSON object.
    CallTool(String, Box<RawValue>),
    /// A prompt's name, and its arguments as a JSON object.
    GetPrompt(String, Box<RawValue>),
    /// A resource's URI.
    ReadResource(String),
}

/// The terms of one [`Gateway::invoke`]. What is left out is as the configuration has it.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// With one, a repeat is refused and does not run again.
    pub operation: Option<Uuid>,
    /// From 1 to the gateway's `limits.request_bytes`, for the whole request as an MCP message.
    pub request_bytes: Option<usize>,
    /// From 1 to the gateway's `limits.result_bytes`.
    pub result_bytes: Option<usize>,
    /// Up to a day. It cancels like [`Self::cancel`], and the upstream's own `timeout` still holds.
    pub timeout: Option<Duration>,
    /// A read, or a write that has not been sent, ends once its caller is confirmed. A sent write is
    /// waited for, up to five seconds, so that the outcome is the true one.
    pub cancel: CancellationToken,
}

/// What became of a request.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// There is a result. A tool's may still say that it [failed](Answer::is_error).
    Answered(Answer),
    /// The gateway did not run it, or cannot say whether it ran.
    Refused(Refused),
    /// A JSON-RPC error. What is hidden from the caller gets the same as what does not exist.
    Error {
        /// Such as -32602.
        code: i64,
        /// For the caller.
        message: String,
    },
    /// It ran, but its result is larger than [`Invocation::result_bytes`].
    TooLarge,
    /// The server stopped to ask for input, which only a client can give.
    InputRequired,
    /// It was cancelled or ran out of time, and wrote nothing.
    Cancelled,
}

/// An MCP result.
#[derive(Debug)]
pub struct Answer(Object);

/// A refusal, as the caller may know it.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Refused {
    /// [`RefusalCode::OutcomeUnknown`] is the one after which it may have run.
    pub code: RefusalCode,
    /// Its id in the evidence.
    pub call: Uuid,
    /// A sentence that a model can act on.
    #[serde(default)]
    pub message: String,
    /// Where a person approves it, or links an account.
    pub url: Option<String>,
    /// The id of the approval that it waits for.
    pub approval: Option<String>,
    /// For a repeated operation: `committed`, `none` or `unknown`.
    pub write: Option<String>,
}

/// Why a request was not taken up. Nothing ran.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvokeError {
    /// This term of the [`Invocation`] is zero, or above its ceiling.
    #[error("`{0}` is zero, or above its ceiling")]
    Limit(&'static str),
    /// The caller has expired, is revoked, or is another gateway's.
    #[error("the caller is not accepted: {0}")]
    Caller(#[from] Rejection),
    /// The gateway cannot record or verify now.
    #[error("the gateway cannot record or verify now")]
    Unavailable,
}

impl Request {
    /// A [`Self::CallTool`].
    ///
    /// # Errors
    /// If the arguments cannot be written as JSON.
    pub fn call_tool(name: &str, arguments: &impl Serialize) -> serde_json::Result<Self> {
        Ok(Self::CallTool(name.to_owned(), serde_json::value::to_raw_value(arguments)?))
    }

    fn message(self, operation: Option<Uuid>) -> Bytes {
        let named = |name: &str, arguments: Box<RawValue>| {
            Object::new()
                .with("name", quote(name))
                .with("arguments", String::from(Box::<str>::from(arguments)))
        };
        let (method, params) = match self {
            Self::ListTools => (Method::List(List::Tools), Object::new()),
            Self::ListPrompts => (Method::List(List::Prompts), Object::new()),
            Self::ListResources => (Method::List(List::Resources), Object::new()),
            Self::CallTool(name, arguments) => (Method::CallTool, named(&name, arguments)),
            Self::GetPrompt(name, arguments) => (Method::GetPrompt, named(&name, arguments)),
            Self::ReadResource(uri) => {
                (Method::ReadResource, Object::new().with("uri", quote(&uri)))
            }
        };
        let terms = Object::new()
            .with(meta::VERSION, quote(Version::NEW.as_str()))
            .with(meta::CAPABILITIES, "{}");
        let terms = operation
            .iter()
            .fold(terms, |terms, id| terms.with(meta::OPERATION, quote(&id.to_string())));
        Message::Request {
            id: "0".into(),
            method: method.as_str().into(),
            params: params.with("_meta", terms),
        }
        .encode()
        .into()
    }
}

impl Answer {
    /// The whole of it as JSON, with the upstream's numbers digit for digit.
    pub fn json(&self) -> String {
        String::from_utf8_lossy(&Bytes::from(self.0.clone())).into_owned()
    }

    /// The first text in a tool's result.
    pub fn text(&self) -> Option<String> {
        elements(self.0.get("content")?)?
            .iter()
            .find_map(|block| Some(Object::parse(block)?.text("text")?.into_owned()))
    }

    /// Whether the tool says that it failed.
    pub fn is_error(&self) -> bool {
        self.0.is_true("isError")
    }
}

fn within<T: PartialOrd + Default>(
    given: Option<T>,
    ceiling: T,
    name: &'static str,
) -> Result<T, InvokeError> {
    match given {
        Some(given) if given == T::default() || given > ceiling => Err(InvokeError::Limit(name)),
        given => Ok(given.unwrap_or(ceiling)),
    }
}

fn outcome(
    Final { status, parts, .. }: Final,
    result_bytes: usize,
) -> Result<Outcome, InvokeError> {
    let text = match <[Bytes; 1]>::try_from(parts) {
        Ok([whole]) => whole,
        Err(parts) => parts.concat().into(),
    };
    let reply = match (status, Message::parse(&text)) {
        (StatusCode::UNAUTHORIZED, _) => {
            return Err(Cause::Revoked.because("or it has just expired").into());
        }
        (_, Some(Message::Response { reply, .. })) => reply,
        _ => return Err(InvokeError::Unavailable),
    };
    let refused = |holder: &Object, key| {
        serde_json::from_slice::<Refused>(holder.object(key)?.get(meta::REFUSAL)?).ok()
    };
    Ok(match reply {
        Ok(result) => match (refused(&result, "_meta"), Answer(result)) {
            (Some(refused), answer) => {
                Outcome::Refused(Refused { message: answer.text().unwrap_or_default(), ..refused })
            }
            (None, answer)
                if answer.0.text("resultType").is_some_and(|kind| kind != "complete") =>
            {
                Outcome::InputRequired
            }
            (None, answer) if answer.0.size() > result_bytes => Outcome::TooLarge,
            (None, answer) => Outcome::Answered(answer),
        },
        Err(error) => {
            let (code, message) = (
                error.number("code").unwrap_or(RpcError::INTERNAL),
                error.text("message").unwrap_or_default().into_owned(),
            );
            match refused(&error, "data") {
                Some(refused) => Outcome::Refused(Refused { message, ..refused }),
                None if status == StatusCode::SERVICE_UNAVAILABLE => {
                    return Err(InvokeError::Unavailable);
                }
                None => Outcome::Error {
                    code,
                    message: perpro_core::clip(&message, result_bytes).into(),
                },
            }
        }
    })
}

impl Gateway {
    /// Runs one request through the pipeline, with no listener and no headers.
    ///
    /// Dropping the future cancels the request, and only the evidence then has its outcome. Use
    /// [`Invocation::cancel`] to learn it.
    ///
    /// # Errors
    /// See [`InvokeError`]. A refusal is no error, but an [`Outcome`].
    pub async fn invoke(
        &self,
        caller: &Caller,
        request: Request,
        terms: Invocation,
    ) -> Result<Outcome, InvokeError> {
        let (gateway, arrived, cancel) =
            (self.engine(), Instant::now(), terms.cancel.child_token());
        let request_bytes =
            within(terms.request_bytes, gateway.limits.request_bytes, "request_bytes")?;
        let result_bytes = within(terms.result_bytes, gateway.limits.result_bytes, "result_bytes")?;
        let timeout = within(terms.timeout, LONGEST_TIMEOUT, "timeout")?;
        let visit = Visit {
            caller: gateway.confirm(caller, SOURCE).await?,
            endpoint: gateway.endpoint(None),
            source: SOURCE.into(),
            session: None,
            streams: false,
            via: Via::Invoke(cancel.clone()),
            times: [arrived, Instant::now()],
        };
        let message = request.message(terms.operation);
        let body = if message.len() > request_bytes {
            Err(BodyError::TooLarge(request_bytes))
        } else {
            Ok(message)
        };
        let mut steps = gateway.receive(Arc::new(visit), body).ok_or(InvokeError::Unavailable)?;
        let ended = tokio::select! {
        biased;
        last = tokio::time::timeout_at(arrived + timeout, steps.next()) => last.ok(),
        () = gateway.underway.stopped() => None,
        };
        let last = match ended {
            Some(last) => last,
            None => {
                cancel.cancel();
                steps.next().await
            }
        };
        match last {
            Some(Step::Final(last)) => outcome(last, result_bytes),
            _ => Ok(Outcome::Cancelled),
        }
    }
}
