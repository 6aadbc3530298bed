use futures_util::future::BoxFuture;
use jiff::Timestamp;
use perpro_core::{Digest, Identity};

use crate::{Caller, Rejection};

/// Every token of the gateway's own starts with this, so none is ever sent to an issuer.
pub const MINTED_PREFIX: &str = "perpro_";

pub struct Minted {
    pub id: String,
    pub identity: Identity,
    pub expires: Timestamp,
    pub revoked: bool,
}

/// Knows the gateway's own tokens, and what has been revoked.
pub trait Registry: Send + Sync {
    fn find(&self, hash: Digest) -> BoxFuture<'_, Result<Option<Minted>, Rejection>>;
    /// Runs on every request, so it must not wait.
    fn check(&self, caller: &Caller) -> Result<(), Rejection>;
    /// Ends once [`Self::check`] fails for this caller.
    fn withdrawn<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, ()>;
}
