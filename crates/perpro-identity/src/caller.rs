use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use perpro_core::{Digest, Identity, Owner, Secret};

use crate::issuer::Issuer;

/// What the gateway verified about one request. Only a [`Verifier`](crate::Verifier) makes one.
#[derive(Clone)]
pub struct Caller(Arc<Verified>);

struct Verified {
    identity: Identity,
    owner: Owner,
    credential: String,
    expires: Timestamp,
    proof: Proof,
}

/// Why the credential was believed, and so what to look at to keep believing it.
pub(crate) enum Proof {
    Signature { issuer: Arc<Issuer>, key: Digest },
    Introspection { token: Secret, until: Timestamp },
    Minted,
}

impl Caller {
    pub(crate) fn new(
        identity: Identity,
        credential: String,
        expires: Timestamp,
        proof: Proof,
    ) -> Self {
        Self(Arc::new(Verified { owner: identity.owner(), identity, credential, expires, proof }))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn owner(&self) -> Owner {
        self.0.owner
    }

    /// Names the credential without revealing it.
    pub fn credential(&self) -> &str {
        &self.0.credential
    }

    /// The expiry that the credential states.
    pub fn expires(&self) -> Timestamp {
        self.0.expires
    }

    pub(crate) fn proof(&self) -> &Proof {
        &self.0.proof
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caller").field(&self.identity().subject).finish()
    }
}
