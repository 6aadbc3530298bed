//! Verifies credentials. This is the one place that makes a [`Caller`].
//!
//! Authors of tool servers want [`Protect`]. It needs no database, and nothing of the gateway.
#![warn(missing_docs)]

mod caller;
mod protect;
mod public;
mod rejection;

#[doc(hidden)]
mod bearer;
#[doc(hidden)]
mod claims;
#[doc(hidden)]
mod deployment;
#[doc(hidden)]
mod introspection;
#[doc(hidden)]
mod issuer;
#[doc(hidden)]
mod jwt;
#[doc(hidden)]
mod keys;
#[doc(hidden)]
mod metadata;
#[doc(hidden)]
mod minted;
#[doc(hidden)]
mod provider;
#[doc(hidden)]
mod verifier;

pub use caller::Caller;
pub use perpro_core::{Identity, Name, Owner, Principal, Qualified};
pub use protect::{Protect, ProtectError, Protected};
pub use public::is_public;
pub use rejection::{Cause, Rejection};

// For perpro's own crates.
#[doc(hidden)]
pub use {
    bearer::bearer_token,
    claims::{ClaimNames, claim},
    deployment::DeploymentToken,
    introspection::Introspection,
    issuer::{IssuerSettings, KeySource, Profile, Workspace},
    metadata::Metadata,
    minted::{MINTED_PREFIX, Minted, Registry},
    provider::{IdClaims, Provider},
    verifier::{Trust, Verifier, names_issuers_token},
};
