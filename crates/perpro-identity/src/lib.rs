//! Verifies credentials. This is the one place that makes a [`Caller`].

mod caller;
mod claims;
mod deployment;
mod introspection;
mod issuer;
mod jwt;
mod keys;
mod metadata;
mod minted;
mod provider;
mod rejection;
mod verifier;

pub use caller::Caller;
pub use claims::{ClaimNames, claim};
pub use deployment::DeploymentToken;
pub use introspection::Introspection;
pub use issuer::{IssuerSettings, KeySource, Workspace};
pub use metadata::Metadata;
pub use minted::{MINTED_PREFIX, Minted, Registry};
pub use provider::{IdClaims, Provider};
pub use rejection::{Cause, Rejection};
pub use verifier::{Verifier, names_issuers_token};
