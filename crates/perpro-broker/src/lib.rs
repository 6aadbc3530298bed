//! Obtains the credential that an upstream accepts for a caller.
//!
//! A [`Source`] says where it starts and which hops follow. The [`Broker`] walks them, and keeps
//! what comes out for as long as it may be used.

mod assertion;
mod breaker;
mod broker;
mod cache;
mod certificates;
mod chain;
mod failure;
mod hop;
mod hops;
mod keeper;
pub mod oauth;
mod roles;
mod source;

pub use assertion::{Assertions, Signer};
pub use broker::Broker;
pub use certificates::{Authority, Certificates};
pub use chain::{Chain, HopReport, HopTime, Progress};
pub use failure::{Cause, Failure};
pub use hop::{Form, Issued, SessionPolicy};
pub use hops::custom::{Hop, HopError, HopKind, Token};
pub use keeper::{Held, Keeper};
pub use roles::Roles;
pub use source::{Source, Start};
