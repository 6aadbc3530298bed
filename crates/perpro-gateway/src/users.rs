use jiff::Timestamp;
use parking_lot::Mutex;
use perpro_identity::Caller;

const MOST: usize = 16;

/// The credentials with which an owner has lately used an upstream session, newest last.
#[derive(Default)]
pub(crate) struct Users(Mutex<Vec<Caller>>);

impl Users {
    pub(crate) fn add(&self, caller: &Caller) {
        let mut users = self.0.lock();
        if users.last().is_none_or(|last| last.fingerprint() != caller.fingerprint()) {
            let now = Timestamp::now();
            users.retain(|user| user.fingerprint() != caller.fingerprint() && user.expires() > now);
            if users.len() == MOST {
                users.remove(0);
            }
            users.push(caller.clone());
        }
    }

    /// Whether they were all tokens minted for one job, and have expired.
    pub(crate) fn have_finished(&self, now: Timestamp) -> bool {
        let finished = |caller: &Caller| {
            let identity = caller.identity();
            caller.expires() <= now
                && caller.issuers_token().is_none()
                && (identity.mandates().next().is_some()
                    || (identity.context.is_some() && !identity.is_signed_in()))
        };
        let users = self.0.lock();
        !users.is_empty() && users.iter().all(finished)
    }

    /// Whether a revocation has left the session to nobody.
    pub(crate) fn are_gone(
        &self,
        revoked: impl Fn(&Caller) -> bool,
        admitted: impl Fn(&Caller) -> bool,
    ) -> bool {
        let users = self.0.lock();
        users.iter().any(revoked) && !users.iter().any(admitted)
    }
}
