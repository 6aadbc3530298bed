use std::fmt;

use serde::Serialize;
use uuid::{Builder, Uuid};

/// Names a call, a stream or a token. It sorts by time (UUIDv7) and is not a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Id(Uuid);

impl Id {
    pub fn generate() -> Self {
        let millis = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        let mut random = [0; 10];
        fastrand::fill(&mut random);
        Self(Builder::from_unix_timestamp_millis(millis, &random).into_uuid())
    }

    /// Adds its text, which needs no escapes.
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
    }
}

impl From<Id> for Uuid {
    fn from(id: Id) -> Self {
        id.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Uuid> for Id {
    fn from(id: Uuid) -> Self {
        Self(id)
    }
}
