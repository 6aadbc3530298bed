use std::sync::Arc;

use perpro_broker::{Cause, Failure, Source};
use perpro_core::Posture;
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

    /// The one that applies, and whose identity it shows. This makes no network call. With no
    /// caller, it is the first that needs none.
    pub(crate) fn choose(
        &self,
        caller: Option<&Caller>,
    ) -> Result<(&Arc<Source>, Posture), Failure> {
        let applies = |(issuers, source): &(Option<&[String]>, &Arc<Source>)| match caller {
            Some(caller) => issuers.is_none_or(|issuers| {
                issuers.iter().any(|issuer| Some(&**issuer) == caller.identity().issuer())
            }),
            None => !source.needs_caller(),
        };
        let missing = match caller {
            Some(_) => "it has no credential for the caller's issuer",
            None => "its credential needs a caller",
        };
        let (_, source) =
            self.iter().find(applies).ok_or_else(|| Cause::NoCredential.because(missing))?;
        Ok((source, source.posture(caller)?))
    }
}
