use std::fmt::Display;

use http::StatusCode;
use perpro_broker::Failure;
use perpro_core::{Identity, Printable, clip};
use perpro_evidence::{Asker, Unrecorded};
use perpro_identity::{Cause, Rejection};
use perpro_store::StoreError;

use crate::Engine;
use crate::tokens::TokenError;

/// Why a person or their client cannot go on.
pub struct Trouble {
    pub status: StatusCode,
    /// For them.
    pub text: String,
    /// For the evidence.
    pub cause: &'static str,
    detail: Option<String>,
    who: Option<Box<Identity>>,
}

impl Trouble {
    pub fn invalid(cause: &'static str, text: impl Display) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            text: text.to_string(),
            cause,
            detail: None,
            who: None,
        }
    }

    pub fn forbidden(cause: &'static str, text: impl Display) -> Self {
        Self { status: StatusCode::FORBIDDEN, ..Self::invalid(cause, text) }
    }

    /// For what does not exist, and for what they may not see.
    pub(crate) fn missing(text: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, ..Self::invalid("not_found", text) }
    }

    pub(crate) fn unavailable(cause: &'static str, detail: impl Display) -> Self {
        tracing::warn!(cause, "{}", Printable(&detail));
        let text =
            "This cannot be done just now. Try again in a moment; the gateway's log says why.";
        Self { status: StatusCode::SERVICE_UNAVAILABLE, ..Self::invalid(cause, text) }
            .because(detail)
    }

    pub(crate) fn because(self, detail: impl Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub fn of(self, identity: &Identity) -> Self {
        Self { who: Some(Box::new(identity.clone())), ..self }
    }

    pub fn is_passing(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub(super) fn detail(&self) -> &str {
        clip(self.detail.as_ref().unwrap_or(&self.text), 512)
    }
}

impl Engine {
    pub async fn record_trouble(&self, trouble: &Trouble, source: &str) {
        let asker = trouble.who.as_deref().map(Asker::of);
        self.turn_away(asker.unwrap_or_default(), source, trouble.cause, Some(trouble.detail()))
            .await;
    }
}

impl From<StoreError> for Trouble {
    fn from(error: StoreError) -> Self {
        Self::unavailable("store_failed", error)
    }
}

impl From<Unrecorded> for Trouble {
    fn from(error: Unrecorded) -> Self {
        Self::unavailable("store_failed", error)
    }
}

impl From<TokenError> for Trouble {
    fn from(error: TokenError) -> Self {
        Self::unavailable("store_failed", error)
    }
}

impl From<Rejection> for Trouble {
    fn from(Rejection { cause, detail, .. }: Rejection) -> Self {
        match cause {
            Cause::Unverifiable => Self::unavailable(cause.as_str(), detail.unwrap_or_default()),
            _ => Self::forbidden(
                cause.as_str(),
                "This account cannot be used here. The gateway's operator can see why.",
            )
            .because(detail.unwrap_or_default()),
        }
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::unavailable("provider_failed", failure)
    }
}
