//! Short client certificates, each for one role.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moka::sync::Cache;
use perpro_core::Certificate;

use crate::{Cause, Failure};

/// How long one is handed out. It lasts a call's timeout longer.
const IN_USE: Duration = Duration::from_secs(300);

/// Signs for a role, until that moment.
pub type Authority = Box<dyn Fn(&str, Timestamp) -> Option<Certificate> + Send + Sync>;

pub struct Certificates {
    authority: Authority,
    issued: Cache<Arc<str>, Arc<Certificate>>,
}

impl Certificates {
    pub fn new(authority: Authority) -> Self {
        Self {
            authority,
            issued: Cache::builder().max_capacity(10_000).time_to_live(IN_USE).build(),
        }
    }

    pub(crate) fn of(&self, role: &Arc<str>, floor: Duration) -> Result<Arc<Certificate>, Failure> {
        let issue = || {
            (self.authority)(role, Timestamp::now().checked_add(IN_USE + floor).ok()?).map(Arc::new)
        };
        self.issued
            .optionally_get_with_by_ref(role, issue)
            .ok_or_else(|| Cause::NoCredential.because("the certificate could not be signed"))
    }
}
