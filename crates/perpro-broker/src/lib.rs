//! Obtains the credential that an upstream accepts for a caller.

mod assertion;

use arc_swap::ArcSwap;
use perpro_core::{Posture, Secret};
use perpro_identity::Caller;

pub use assertion::{Assertions, Signer};

#[derive(Debug, thiserror::Error)]
#[error("the assertion could not be signed")]
pub struct Unavailable;

/// Where one upstream's credential starts.
pub enum Source {
    None,
    /// Replaced when its file changes.
    Shared(ArcSwap<Secret>),
    Assertion(Assertions),
}

impl Source {
    pub fn posture(&self) -> Posture {
        match self {
            Self::None => Posture::None,
            Self::Shared(_) => Posture::Shared,
            Self::Assertion(_) => Posture::Asserted,
        }
    }

    pub fn audience(&self) -> Option<&str> {
        match self {
            Self::Assertion(assertions) => Some(assertions.audience()),
            _ => None,
        }
    }

    /// With no caller, the credential is the gateway's own, for reading a catalog.
    pub fn obtain(&self, caller: Option<&Caller>) -> Result<Option<Secret>, Unavailable> {
        match (self, caller) {
            (Self::None, _) => Ok(None),
            (Self::Shared(secret), _) => Ok(Some(Secret::clone(&secret.load()))),
            (Self::Assertion(assertions), Some(caller)) => assertions.for_caller(caller).map(Some),
            (Self::Assertion(assertions), None) => assertions.for_gateway().map(Some),
        }
    }
}
