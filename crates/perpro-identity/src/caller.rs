use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use perpro_core::{Digest, Id, Identity, Owner, Secret};

use crate::claims::LEEWAY;
use crate::issuer::Issuer;

/// What was verified about one request.
///
/// Only a verifier makes one, and it cannot be deserialized.
/// A tool server gets one from [`Protect`](crate::Protect), and
/// an application that embeds the gateway gets one from the gateway.
#[derive(Clone)]
pub struct Caller(Arc<Verified>);

struct Verified {
    identity: Identity,
    owner: Owner,
    person: Digest,
    fingerprint: Digest,
    credential: String,
    issued: Option<Timestamp>,
    expires: Timestamp,
    proof: Proof,
    realm: Realm,
    rules: perpro_core::Memo,
}

/// Who believed it: a verifier, and the fingerprint of an issuer's profile.
pub(crate) type Realm = (Option<Id>, Option<Digest>);

/// Why the credential was believed, and so what to look at to keep believing it.
pub(crate) enum Proof {
    Signature {
        token: Secret,
        issuer: Arc<Issuer>,
        key: Digest,
    },
    Introspection {
        token: Secret,
        until: Timestamp,
    },
    Minted,
    Deployment,
    /// The word of the program that the gateway runs in.
    Vouched,
}

impl Caller {
    pub(crate) fn new(
        identity: Identity,
        hash: Digest,
        credential: String,
        (issued, expires): (Option<Timestamp>, Timestamp),
        proof: Proof,
        realm: Realm,
    ) -> Self {
        let owner = identity.owner();
        let parts = [hash.as_bytes().as_slice(), owner.as_bytes()].into_iter();
        let fingerprint =
            Digest::of_parts(parts.chain(identity.scopes.iter().map(String::as_bytes)));
        let person = Digest::of_parts([identity.principal.name(), identity.workspace.as_str()]);
        Self(Arc::new(Verified {
            identity,
            owner,
            person,
            fingerprint,
            credential,
            issued,
            expires,
            proof,
            realm,
            rules: Default::default(),
        }))
    }

    /// The caller of a request that has passed [`Protect`](crate::Protect).
    pub fn of(request: &http::request::Parts) -> Option<&Self> {
        request.extensions.get()
    }

    pub(crate) fn realm(&self) -> Realm {
        self.0.realm
    }

    /// The subject, the actors, the workspace and the rest.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The key to keep anything of theirs under. It survives the renewal of a token.
    pub fn owner(&self) -> Owner {
        self.0.owner
    }

    /// Of the subject and the workspace.
    #[doc(hidden)]
    pub fn person(&self) -> Digest {
        self.0.person
    }

    /// Of the token, the owner and the scopes: all that a credential is obtained from.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Digest {
        self.0.fingerprint
    }

    /// Their token from their issuer. It goes to token services and nowhere else.
    #[doc(hidden)]
    pub fn issuers_token(&self) -> Option<&Secret> {
        match self.proof() {
            Proof::Signature { token, .. } | Proof::Introspection { token, .. } => Some(token),
            Proof::Minted | Proof::Deployment | Proof::Vouched => None,
        }
    }

    /// Names the credential without revealing it.
    pub fn credential(&self) -> &str {
        &self.0.credential
    }

    /// Whether an issuer's token may have been issued before `moment`, by our clock.
    #[doc(hidden)]
    pub fn may_predate(&self, moment: Timestamp) -> bool {
        !matches!(self.proof(), Proof::Minted | Proof::Deployment)
            && self.0.issued.is_none_or(|issued| issued.duration_since(moment) <= LEEWAY)
    }

    /// For the rules that match its identity.
    #[doc(hidden)]
    pub fn memo(&self) -> &perpro_core::Memo {
        &self.0.rules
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
