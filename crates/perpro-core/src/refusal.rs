use serde::{Deserialize, Serialize};

/// What a caller is told when a call to a tool that they can see has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    /// By a rule, a mandate or an approver.
    Denied,
    /// They do not fit the tool's schema.
    InvalidArguments,
    /// A person must approve this call first.
    ApprovalRequired,
    /// The caller must link an account first.
    ConnectionRequired,
    /// No credential could be had for this caller.
    CredentialUnavailable,
    /// The mandate has no calls left.
    BudgetExhausted,
    /// There are too many calls.
    RateLimited,
    /// The operation id was used for something else.
    OperationConflict,
    /// The operation was sent before.
    OperationRepeated,
    /// The call did not run.
    UpstreamUnavailable,
    /// The call may have run.
    OutcomeUnknown,
}
