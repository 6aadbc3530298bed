use aws_lc_rs::constant_time::verify_slices_are_equal;
use jiff::Timestamp;
use perpro_core::{Digest, Identity, Name, Principal, Secret};

use crate::Caller;
use crate::caller::Proof;

/// A fixed token that names a deployment and no person.
pub struct DeploymentToken {
    hash: Digest,
    caller: Caller,
}

impl DeploymentToken {
    pub fn new(token: &Secret, read_only: bool, workspace: Name) -> Self {
        let hash = Digest::of(token.expose().as_bytes());
        let principal =
            Principal::Deployment { read_only, key: Digest::of(hash.as_bytes()).short(16) };
        let name = principal.name().to_owned();
        let caller = Caller::new(
            Identity::of(principal, workspace),
            hash,
            name,
            (None, Timestamp::MAX),
            Proof::Deployment,
            (None, None),
        );
        Self { hash, caller }
    }

    pub(crate) fn caller_for(&self, hash: &Digest) -> Option<&Caller> {
        verify_slices_are_equal(self.hash.as_bytes(), hash.as_bytes()).ok().map(|()| &self.caller)
    }

    pub(crate) fn is(&self, principal: &Principal) -> bool {
        self.caller.identity().principal == *principal
    }
}
