use std::sync::Arc;

use perpro_broker::{Cause, Failure, Source};
use perpro_core::{Identity, Posture};
use perpro_identity::Caller;

/// An upstream's credentials, each with the issuers whose callers it is for. One with none is
/// the only one, and is for all.
pub struct Sources(pub(crate) Vec<(Option<Vec<String>>, Arc<Source>)>);

impl Sources {
    pub fn iter(&self) -> impl Iterator<Item = (Option<&[String]>, &Arc<Source>)> {
        self.0.iter().map(|(issuers, source)| (issuers.as_deref(), source))
    }

    /// Whether every caller presents the same credential, or none.
    pub(crate) fn are_common(&self) -> bool {
        matches!(self.0.as_slice(), [(_, only)] if !only.is_personal())
    }

    pub(crate) fn of(&self, identity: &Identity) -> Option<&Arc<Source>> {
        let applies =
            |issuers: &[String]| issuers.iter().any(|issuer| Some(&**issuer) == identity.issuer());
        self.iter().find(|(issuers, _)| issuers.is_none_or(applies)).map(|(_, source)| source)
    }

    /// The one that applies, and whose identity it shows. This makes no network call. With no
    /// caller, it is the first that needs none.
    pub(crate) fn choose(
        &self,
        caller: Option<&Caller>,
    ) -> Result<(&Arc<Source>, Posture), Failure> {
        let (source, missing) = match caller {
            Some(caller) => {
                (self.of(caller.identity()), "it has no credential for the caller's issuer")
            }
            None => (
                self.iter().map(|(_, source)| source).find(|source| !source.needs_caller()),
                "its credential needs a caller",
            ),
        };
        let source = source.ok_or_else(|| Cause::NoCredential.because(missing))?;
        Ok((source, source.posture(caller)?))
    }
}
