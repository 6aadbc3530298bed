//! Short client certificates, each for one role.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use perpro_core::{Cache, Certificate};

use crate::{Cause, Failure};

/// How long one is handed out. It lasts a call's timeout longer.
const IN_USE: Duration = Duration::from_secs(300);

/// Signs for a role, until that moment.
pub type Authority = Box<dyn Fn(&str, Timestamp) -> Option<Certificate> + Send + Sync>;

pub struct Certificates {
    authority: Authority,
    pub(crate) issued: Cache<Arc<str>, Arc<Certificate>>,
}

impl Certificates {
    pub fn new(authority: Authority) -> Self {
        Self { authority, issued: Cache::new(10_000).lasting(|_| IN_USE) }
    }

    pub(crate) fn of(&self, role: &Arc<str>, floor: Duration) -> Result<Arc<Certificate>, Failure> {
        let issue = || {
            (self.authority)(role, Timestamp::now().checked_add(IN_USE + floor).ok()?).map(Arc::new)
        };
        self.issued.get_or_try(role, || {
            issue()
                .ok_or_else(|| Cause::NoCredential.because("the certificate could not be signed"))
        })
    }
}
