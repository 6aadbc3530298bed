use serde::{Deserialize, Serialize};

/// What a caller is told when a call to a tool that they can see has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    Denied,
    InvalidArguments,
    ApprovalRequired,
    ConnectionRequired,
    CredentialUnavailable,
    BudgetExhausted,
    RateLimited,
    OperationConflict,
    OperationRepeated,
    /// The call did not run.
    UpstreamUnavailable,
    /// The call may have run.
    OutcomeUnknown,
}
