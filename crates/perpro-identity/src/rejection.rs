use std::fmt;

/// Why a credential was not accepted. This is for the operator: the caller is told nothing.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub cause: Cause,
    /// Holds nothing from a token that was not proven genuine.
    pub detail: Option<String>,
    /// The id of a credential that was genuine.
    pub credential: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Missing,
    Doubled,
    Malformed,
    TooLarge,
    Unsigned,
    Algorithm,
    WrongIssuer,
    UnknownKey,
    BadSignature,
    WrongAudience,
    Expired,
    NotYetValid,
    SenderConstrained,
    Requirement,
    Claim,
    Workspace,
    UnknownToken,
    Inactive,
    Revoked,
    /// Nothing is known against the credential, but it cannot be checked now.
    Unverifiable,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Missing => "missing_credential",
            Self::Doubled => "doubled_credential",
            Self::Malformed => "malformed_credential",
            Self::TooLarge => "oversized_credential",
            Self::Unsigned => "unsigned_token",
            Self::Algorithm => "forbidden_algorithm",
            Self::WrongIssuer => "wrong_issuer",
            Self::UnknownKey => "unknown_key",
            Self::BadSignature => "bad_signature",
            Self::WrongAudience => "wrong_audience",
            Self::Expired => "expired",
            Self::NotYetValid => "not_yet_valid",
            Self::SenderConstrained => "sender_constrained",
            Self::Requirement => "requirement_not_met",
            Self::Claim => "unusable_claim",
            Self::Workspace => "unknown_workspace",
            Self::UnknownToken => "unknown_token",
            Self::Inactive => "inactive_token",
            Self::Revoked => "revoked",
            Self::Unverifiable => "unverifiable",
        }
    }

    pub fn because(self, detail: impl fmt::Display) -> Rejection {
        Rejection { detail: Some(detail.to_string()), ..self.into() }
    }
}

impl Rejection {
    pub(crate) fn of(self, credential: &str) -> Self {
        Self { credential: Some(credential.to_owned()), ..self }
    }
}

impl From<Cause> for Rejection {
    fn from(cause: Cause) -> Self {
        Self { cause, detail: None, credential: None }
    }
}
