use std::fmt;

/// Why a credential was not accepted. This is for the operator: the caller is told nothing.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The kind of failure.
    pub cause: Cause,
    /// Holds nothing from a token that was not proven genuine.
    pub detail: Option<String>,
    /// The id of a credential that was genuine.
    pub credential: Option<String>,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.as_str())?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

impl std::error::Error for Rejection {}

/// The kinds of [`Rejection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// There is no credential.
    Missing,
    /// There is more than one.
    Doubled,
    /// It has no known form.
    Malformed,
    /// It is beyond `limits.token_bytes`.
    TooLarge,
    /// It has no signature.
    Unsigned,
    /// Its algorithm is symmetric, or not that of its key.
    Algorithm,
    /// Its issuer is not trusted.
    WrongIssuer,
    /// Its issuer does not have the key.
    UnknownKey,
    /// Its signature is wrong.
    BadSignature,
    /// It is meant for somebody else.
    WrongAudience,
    /// Its time is over.
    Expired,
    /// Its time has not begun.
    NotYetValid,
    /// It is bound to a key, which is not supported.
    SenderConstrained,
    /// It does not meet the issuer's `require`.
    Requirement,
    /// A claim is missing or unusable.
    Claim,
    /// Its workspace is not declared.
    Workspace,
    /// The gateway did not mint it.
    UnknownToken,
    /// Its issuer does not call it active.
    Inactive,
    /// It has been revoked.
    Revoked,

    /// Nothing is known against the credential, but it cannot be checked now.
    Unverifiable,
}

impl Cause {
    /// As the evidence has it.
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

    /// With a detail for the operator, which must hold no secret.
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
