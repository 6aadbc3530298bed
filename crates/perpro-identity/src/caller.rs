use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use perpro_core::{Digest, Identity, Owner, Secret};

use crate::claims::LEEWAY;
use crate::issuer::Issuer;

/// What the gateway verified about one request. Only a [`Verifier`](crate::Verifier) makes one.
#[derive(Clone)]
pub struct Caller(Arc<Verified>);

struct Verified {
    identity: Identity,
    owner: Owner,
    fingerprint: Digest,
    credential: String,
    issued: Option<Timestamp>,
    expires: Timestamp,
    proof: Proof,
}

/// Why the credential was believed, and so what to look at to keep believing it.
pub(crate) enum Proof {
    Signature { token: Secret, issuer: Arc<Issuer>, key: Digest },
    Introspection { token: Secret, until: Timestamp },
    Minted,
    Deployment,
}

impl Caller {
    pub(crate) fn new(
        identity: Identity,
        hash: Digest,
        credential: String,
        (issued, expires): (Option<Timestamp>, Timestamp),
        proof: Proof,
    ) -> Self {
        let owner = identity.owner();
        let parts = [hash.as_bytes().as_slice(), owner.as_bytes()].into_iter();
        let fingerprint =
            Digest::of_parts(parts.chain(identity.scopes.iter().map(String::as_bytes)));
        Self(Arc::new(Verified {
            identity,
            owner,
            fingerprint,
            credential,
            issued,
            expires,
            proof,
        }))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn owner(&self) -> Owner {
        self.0.owner
    }

    /// Of the token, the owner and the scopes: all that a credential is obtained from.
    pub fn fingerprint(&self) -> Digest {
        self.0.fingerprint
    }

    /// Their token from their issuer. It goes to token services and nowhere else.
    pub fn issuers_token(&self) -> Option<&Secret> {
        match self.proof() {
            Proof::Signature { token, .. } | Proof::Introspection { token, .. } => Some(token),
            Proof::Minted | Proof::Deployment => None,
        }
    }

    /// Names the credential without revealing it.
    pub fn credential(&self) -> &str {
        &self.0.credential
    }

    /// Whether an issuer's token may have been issued before `moment`, by our clock.
    pub fn may_predate(&self, moment: Timestamp) -> bool {
        self.issuers_token().is_some()
            && self.0.issued.is_none_or(|issued| issued.duration_since(moment) <= LEEWAY)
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
        f.debug_tuple("Caller").field(&self.identity().principal.name()).finish()
    }
}
