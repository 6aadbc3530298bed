use std::fmt;

use perpro_http::SendError;

/// How far a failed request came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    NotRun,
    /// Not run: the server would not take the credential.
    Unauthorized,
    /// Not run: the server has forgotten the session.
    SessionLost,
    /// It may have run, so it is never sent again.
    Unknown,
}

/// Why a request has no answer. It holds nothing that the server wrote.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub reach: Reach,
    pub cause: &'static str,
    pub detail: String,
}

impl Fault {
    /// `if_broken` is what may have become of a request whose connection broke.
    pub fn of_sending(error: SendError, if_broken: Reach) -> Self {
        match error {
            SendError::NotSent(_) => Self::not_run("unreachable", error),
            SendError::Broken(_) => Self::new(if_broken, "connection_lost", error),
        }
    }

    /// The cause when another credential might be taken.
    pub const REJECTED: &str = "credential_rejected";

    pub fn new(reach: Reach, cause: &'static str, detail: impl fmt::Display) -> Self {
        Self { reach, cause, detail: detail.to_string() }
    }

    pub fn not_run(cause: &'static str, detail: impl fmt::Display) -> Self {
        Self::new(Reach::NotRun, cause, detail)
    }

    pub fn unknown(cause: &'static str, detail: impl fmt::Display) -> Self {
        Self::new(Reach::Unknown, cause, detail)
    }

    /// For a fault in what comes before a call, which says nothing about the call but that it did not run.
    pub fn before_call(self) -> Self {
        let reach = if self.reach == Reach::Unauthorized { self.reach } else { Reach::NotRun };
        Self { reach, ..self }
    }

    /// Whether the server is there and takes the credential, but not this request.
    pub(crate) fn is_answer(&self) -> bool {
        matches!(
            self.cause,
            "rejected" | "upstream_error" | "server_error" | "not_mcp" | "no_answer"
        )
    }

    pub fn too_large(limit: usize) -> Self {
        Self::unknown("result_too_large", format_args!("its answer is larger than {limit} bytes"))
    }

    /// Names a JSON-RPC error by its code alone.
    pub fn refused(method: &str, error: &perpro_wire::Object) -> Self {
        let code: i64 = error.number("code").unwrap_or_default();
        Self::not_run("upstream_error", format_args!("it answered {method} with error {code}"))
    }
}
