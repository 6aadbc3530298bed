use serde::{Deserialize, Serialize};

/// Old revisions open a session with `initialize`. New ones describe themselves on each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Era {
    Old,
    New,
}

/// The protocol revisions served to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    V20250326,
    V20250618,
    V20251125,
    V20260728,
}

impl Version {
    pub const NEW: Self = Self::V20260728;
    pub const NEW_AS_JSON: &str = r#""2026-07-28""#;
    pub const LATEST_OLD: Self = Self::V20251125;
    pub const ALL: [Self; 4] = [Self::V20260728, Self::V20251125, Self::V20250618, Self::V20250326];

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V20250326 => "2025-03-26",
            Self::V20250618 => "2025-06-18",
            Self::V20251125 => "2025-11-25",
            Self::V20260728 => "2026-07-28",
        }
    }

    pub fn era(self) -> Era {
        if self > Self::LATEST_OLD { Era::New } else { Era::Old }
    }

    /// Every revision, as a JSON array.
    pub fn supported() -> bytes::Bytes {
        crate::array(Self::ALL.map(|version| crate::quote(version.as_str())))
    }
}
