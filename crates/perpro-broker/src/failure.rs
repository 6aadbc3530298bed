use std::fmt;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use perpro_http::{BodyError, FetchError};

const LONGEST_CODE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// There is nothing to start from.
    NoCredential,
    Unmapped,
    /// The person has yet to link an account, or to let this dispatcher use it.
    Unlinked,
    Refused,
    /// Also a provider that is overloaded, failing or too slow.
    Unreachable,
    Nonsense,
    ShortLifetime,
    /// The upstream has rejected one new credential after another.
    Rejected,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoCredential => "no_credential",
            Self::Unlinked => "not_linked",
            Self::Unmapped => "unmapped_subject",
            Self::Refused => "hop_refused",
            Self::Unreachable => "hop_unreachable",
            Self::Nonsense => "hop_nonsense",
            Self::ShortLifetime => "short_lifetime",
            Self::Rejected => "credential_rejected",
        }
    }

    pub fn because(self, detail: impl fmt::Display) -> Failure {
        let retryable = self == Self::Unreachable;
        Failure {
            cause: self,
            hop: None,
            error: None,
            detail: detail.to_string(),
            retryable,
            pause: None,
        }
    }
}

/// Why there is no credential. Of what a provider wrote it holds only the error code, since
/// descriptions quote tokens.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    /// From 1.
    pub hop: Option<u32>,
    pub error: Option<String>,
    pub detail: String,
    /// All that the caller is told.
    pub retryable: bool,
    /// How long the provider asked to be left alone.
    pub(crate) pause: Option<Duration>,
}

impl Failure {
    /// For an answer that is not a success. `busy` if its code says to try again.
    pub(crate) fn answered<B>(response: &Response<B>, code: Option<&str>, busy: bool) -> Self {
        let status = response.status();
        let passing = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        let cause = if busy || passing || status.is_server_error() {
            Cause::Unreachable
        } else if status.is_client_error() || code.is_some() {
            Cause::Refused
        } else {
            Cause::Nonsense
        };
        let plain = |code: &&str| {
            (1..=LONGEST_CODE).contains(&code.len())
                && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte))
        };
        let seconds = || response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok();
        Self {
            error: code.filter(plain).map(String::from),
            pause: seconds().map(Duration::from_secs),
            ..cause.because(format_args!("it answered HTTP {status}"))
        }
    }
}

impl From<FetchError> for Failure {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Body(BodyError::TooLarge(_)) => Cause::Nonsense.because(error),
            _ => Cause::Unreachable.because(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hop.iter().try_for_each(|hop| write!(f, "hop {hop}: "))?;
        f.write_str(&self.detail)?;
        self.error.iter().try_for_each(|code| write!(f, " ({code})"))
    }
}
