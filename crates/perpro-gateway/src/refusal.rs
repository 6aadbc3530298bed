//! A refusal has two audiences: the operator gets the cause, the caller only what they may know.

use std::fmt::Display;

use http::StatusCode;
use perpro_broker::Failure;
use perpro_core::{Id, RefusalCode, clip};
use perpro_evidence::{Keyed, Record, Unrecorded};
use perpro_identity::{Cause, Rejection};
use perpro_policy::{Rule, Target, TargetKind, Verdict};
use perpro_upstream::{Fault, Reach};
use perpro_wire::{Era, Method, Object, Reply, RpcError, array, meta, quote};

use crate::asked::Asked;
use crate::route::Route;
use crate::{Final, Via};

/// Of text that a caller chose, this much is recorded.
pub(crate) const RECORDED: usize = 512;

/// Why a request ends without the upstream's answer.
pub(crate) enum Stop {
    Refused(Box<Refusal>),
    /// The outcome of this call says why already.
    Settled(Id, Told),
    /// The gateway has the answer itself.
    Answered(Box<Final>),
    Unrecorded,
    /// It had no effect, and gets no answer.
    Cancelled,
}

pub(crate) enum Told {
    Error(StatusCode, RpcError),
    /// With a sentence for the model, and what else the refusal's `_meta` says.
    Code(RefusalCode, String, Object),
}

pub(crate) struct Refusal {
    told: Told,
    cause: &'static str,
    detail: Option<String>,
    hop: Option<u32>,
    error: Option<String>,
    rule: Option<String>,
    approval: Option<String>,
    /// For one that has no target.
    upstream: Option<String>,
    target: Option<Target>,
    arguments: Option<Keyed>,
}

impl From<Unrecorded> for Stop {
    fn from(_: Unrecorded) -> Self {
        Self::Unrecorded
    }
}

impl From<Box<Refusal>> for Stop {
    fn from(refusal: Box<Refusal>) -> Self {
        Self::Refused(refusal)
    }
}

impl Told {
    pub(crate) fn error(error: RpcError) -> Self {
        Self::Error(RpcError::status(error.code), error)
    }

    /// The one answer for what does not exist and for what the caller may not see.
    pub(crate) fn unknown(kind: TargetKind, shown: &str, era: Era) -> Self {
        Self::error(match kind {
            TargetKind::Tool => RpcError::invalid_params("Unknown tool"),
            TargetKind::Prompt => RpcError::invalid_params("Unknown prompt"),
            TargetKind::Resource => {
                let code = if era == Era::Old {
                    RpcError::RESOURCE_NOT_FOUND
                } else {
                    RpcError::INVALID_PARAMS
                };
                RpcError::new(code, "Resource not found")
                    .with_data(Object::new().with("uri", quote(shown)))
            }
        })
    }

    pub(crate) fn fault(fault: &Fault) -> Self {
        let (code, sentence) = match fault.reach {
            Reach::Unknown => (
                RefusalCode::OutcomeUnknown,
                "The call was sent but no answer came, so it may or may not have taken effect. Check before you repeat it.",
            ),
            Reach::Unauthorized => return Self::no_credential(false),
            Reach::NotRun | Reach::SessionLost => (
                RefusalCode::UpstreamUnavailable,
                "The server is unavailable, so the call did not run. You may retry later.",
            ),
        };
        Self::plain(code, sentence)
    }

    pub(crate) fn plain(code: RefusalCode, sentence: impl Into<String>) -> Self {
        Self::Code(code, sentence.into(), Object::new())
    }

    pub(crate) fn no_credential(retryable: bool) -> Self {
        let advice = if retryable {
            "You may retry later."
        } else {
            "Retrying will not help; tell the user."
        };
        let sentence = format!(
            "There is no credential that the server accepts, so the call did not run. {advice}"
        );
        Self::Code(
            RefusalCode::CredentialUnavailable,
            sentence,
            Object::new().with("retryable", retryable.to_string()),
        )
    }

    pub(crate) fn code(&self) -> Option<RefusalCode> {
        match self {
            Self::Code(code, ..) => Some(*code),
            Self::Error(..) => None,
        }
    }
}

impl Refusal {
    pub(crate) fn new(told: Told, cause: &'static str) -> Box<Self> {
        Box::new(Self {
            told,
            cause,
            detail: None,
            hop: None,
            error: None,
            rule: None,
            approval: None,
            upstream: None,
            target: None,
            arguments: None,
        })
    }

    /// For a request that breaks the protocol. Both audiences may know how.
    pub(crate) fn protocol(error: RpcError) -> Box<Self> {
        let detail = error.message.clone();
        Self::new(Told::error(error), "invalid_request").because(detail)
    }

    pub(crate) fn invalid(message: &'static str) -> Box<Self> {
        Self::protocol(RpcError::invalid_params(message))
    }

    pub(crate) fn fault(fault: &Fault) -> Box<Self> {
        Self::new(Told::fault(fault), fault.cause).because(fault)
    }

    /// Whether a person can end it by going to its link.
    pub(crate) fn awaits_person(&self) -> bool {
        matches!(&self.told, Told::Code(.., more) if more.get("url").is_some())
    }

    /// For a credential that was good when its request began.
    pub(crate) fn lapsed(rejection: &Rejection) -> Box<Self> {
        let status = match rejection.cause {
            Cause::Unverifiable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNAUTHORIZED,
        };
        let error = RpcError::new(RpcError::REFUSED, "The credential is no longer accepted");
        Self::new(Told::Error(status, error), rejection.cause.as_str())
    }

    /// The rule that allows and those that hold, or else the refusal.
    pub(crate) fn by_rules(
        verdict: Verdict<'_>,
        told: impl FnOnce() -> Told,
    ) -> Result<(&Rule, Vec<&Rule>), Box<Self>> {
        let (cause, rule, detail) = match verdict {
            Verdict::Allow(rule) => return Ok((rule, Vec::new())),
            Verdict::Approve(rule, holds) => return Ok((rule, holds)),
            Verdict::Deny(rule) => ("denied_by_rule", Some(rule), None),
            Verdict::Error(rule, error) => {
                ("condition_error", Some(rule), Some(error.kind.to_owned()))
            }
            Verdict::NoRule => ("no_rule", None, None),
            Verdict::Beyond { cause, detail } => (cause, None, Some(detail.to_owned())),
        };
        Err(Box::new(Self {
            rule: rule.map(|rule| rule.name.clone()),
            detail,
            ..*Self::new(told(), cause)
        }))
    }

    pub(crate) fn because(mut self: Box<Self>, detail: impl Display) -> Box<Self> {
        self.detail = Some(detail.to_string());
        self
    }

    pub(crate) fn about(mut self: Box<Self>, target: &Target) -> Box<Self> {
        self.target = Some(target.clone());
        self
    }

    pub(crate) fn awaiting(mut self: Box<Self>, approval: &str, rule: Option<&str>) -> Box<Self> {
        (self.approval, self.rule) = (Some(approval.to_owned()), rule.map(String::from));
        self
    }

    pub(crate) fn at(mut self: Box<Self>, upstream: &str) -> Box<Self> {
        self.upstream = Some(upstream.to_owned());
        self
    }

    pub(crate) fn with_arguments(mut self: Box<Self>, digest: Option<Keyed>) -> Box<Self> {
        self.arguments = digest;
        self
    }

    pub(crate) fn with_status(mut self: Box<Self>, status: StatusCode) -> Box<Self> {
        if let Told::Error(own, _) = &mut self.told {
            *own = status;
        }
        self
    }
}

/// Names the target in the field for its kind.
pub(crate) fn about<'a>(target: &'a Target, record: Record<'a>) -> Record<'a> {
    let (name, record) = (
        Some(clip(target.full_name(), RECORDED)),
        Record { upstream: Some(target.upstream()), ..record },
    );
    match target.kind() {
        TargetKind::Tool => Record { tool: name, ..record },
        TargetKind::Prompt => Record { prompt: name, ..record },
        TargetKind::Resource => Record { resource: Some(clip(target.name(), RECORDED)), ..record },
    }
}

impl Asked {
    pub(crate) fn no_credential(&self, route: &Route, failure: Failure) -> Box<Refusal> {
        let Failure { cause, hop, error, detail, retryable, .. } = failure;
        let relink = cause == perpro_broker::Cause::Rejected && route.links_for(self.identity());
        if cause == perpro_broker::Cause::Unlinked || relink {
            return self.link_required(route.name(), detail);
        }
        Box::new(Refusal {
            hop,
            error,
            detail: Some(detail),
            ..*Refusal::new(Told::no_credential(retryable), cause.as_str())
        })
    }

    pub(crate) async fn record_refusal(&self, refusal: &Refusal) -> Result<Id, Unrecorded> {
        let Refusal {
            told,
            cause,
            detail,
            hop,
            error,
            rule,
            approval,
            upstream,
            target,
            arguments,
        } = refusal;
        self.gateway.metrics.refused(cause);
        tracing::debug!(subject = ?self.identity().principal.name(), cause, "refused a request");
        let record = Record {
            verdict: Some(match told.code() {
                Some(RefusalCode::ApprovalRequired) => perpro_evidence::Verdict::Approve,
                _ => perpro_evidence::Verdict::Deny,
            }),
            approval: approval.as_deref(),
            objective: self.identity().objective(),
            code: told.code(),
            cause: Some(cause),
            detail: detail.as_deref().map(|detail| clip(detail, RECORDED)),
            hop: *hop,
            error: error.as_deref(),
            rule: rule.as_deref(),
            upstream: upstream.as_deref(),
            arguments: *arguments,
            operation: self.operation().unwrap_or_default(),
            ..self.record()
        };
        let written = self.gateway.log.refuse(match target {
            Some(target) => about(target, record),
            None => record,
        });
        written.await
    }

    /// The one place where a stop becomes an answer.
    pub(crate) async fn stopped(&self, stop: Stop) -> Option<Final> {
        self.traced(|timeline| {
            timeline.trouble = match &stop {
                Stop::Refused(refusal) => Some(refusal.cause),
                Stop::Settled(..) => Some("upstream_failed"),
                Stop::Unrecorded => Some("unrecorded"),
                Stop::Answered(_) | Stop::Cancelled => None,
            }
        });
        let settled = match stop {
            Stop::Refused(refusal) => {
                self.record_refusal(&refusal).await.map(|call| (call, refusal.told))
            }
            Stop::Settled(call, told) => Ok((call, told)),
            Stop::Answered(answer) => return Some(*answer),
            Stop::Cancelled => return None,
            Stop::Unrecorded => Err(Unrecorded),
        };
        self.traced(|timeline| {
            timeline.call = timeline.call.or(settled.as_ref().ok().map(|(call, _)| *call))
        });
        let (status, reply) = match settled {
            Ok((call, Told::Code(code, sentence, more))) => {
                (StatusCode::OK, self.refused(call, code, sentence, more))
            }
            // To an older client, 404 means that its session is gone.
            Ok((_, Told::Error(StatusCode::NOT_FOUND, error))) if self.era() == Era::Old => {
                (StatusCode::OK, Err(error.into()))
            }
            Ok((_, Told::Error(status, error))) => (status, Err(error.into())),
            Err(Unrecorded) => {
                let error = RpcError::new(
                    RpcError::INTERNAL,
                    "The gateway cannot record calls now, so it makes none",
                );
                (StatusCode::SERVICE_UNAVAILABLE, Err(error.into()))
            }
        };
        Some(Final::new(status, Some(self.id.clone()), reply))
    }

    fn refused(&self, call: Id, code: RefusalCode, sentence: String, more: Object) -> Reply {
        let url = more.text("url").map(String::from);
        if let (Via::Stdio(pages), Some(url)) = (&self.visit.via, &url) {
            let _ = pages.try_send(url.clone());
        }
        let named = Object::new()
            .with("code", serde_json::json!(code).to_string())
            .with("call", quote(&call.to_string()));
        let facts =
            Object::new().with(meta::REFUSAL, named.into_iter().chain(more).collect::<Object>());
        if let Some(prompt) = url.and_then(|url| self.prompt(call, code, &url, &facts)) {
            return prompt;
        }
        if self.method != Some(Method::CallTool) {
            return Err(RpcError::new(RpcError::REFUSED, sentence).with_data(facts).into());
        }
        let text = Object::new().with("type", r#""text""#).with("text", quote(&sentence));
        Ok(self.complete(
            Object::new().with("content", array([text.into()])).with("isError", "true"),
            facts,
        ))
    }
}
