use futures_util::future::BoxFuture;
use jiff::Timestamp;
use perpro_core::{Material, Secret};
use perpro_identity::Caller;

use crate::Failure;

pub struct Held {
    pub token: Secret,
    /// When it must be asked for again.
    pub until: Timestamp,
}

/// Holds people's tokens, and refreshes them.
pub trait Keeper: Send + Sync {
    /// Whether this role at this source is the caller's: they were the first to come for it.
    fn holds_role<'a>(
        &'a self,
        caller: &'a Caller,
        database: &'a str,
        role: &'a str,
    ) -> BoxFuture<'a, Result<bool, Failure>>;

    /// The one that their provider gave the gateway when they signed in.
    fn sign_in<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Held, Failure>>;

    /// That of the account which they linked. It is not the one that was `rejected`.
    fn connection<'a>(
        &'a self,
        caller: &'a Caller,
        upstream: &'a str,
        rejected: Option<Material>,
    ) -> BoxFuture<'a, Result<Held, Failure>>;
}
