use serde::Serialize;

/// Stands between an upstream's name and its tool's.
pub const SEPARATOR: &str = "__";

/// What a tool may do to the system behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Access {
    Read,
    /// A write that a trusted hint says destroys nothing.
    Write,
    Destructive,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Destructive];

    pub fn is_write(self) -> bool {
        self != Self::Read
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Destructive => "destructive",
        }
    }
}

impl From<Access> for &'static str {
    fn from(access: Access) -> Self {
        access.as_str()
    }
}

/// Whose identity the upstream saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Posture {
    /// The caller's, on their own issuer's word.
    Delegated,
    /// The caller's, on the gateway's word.
    Asserted,
    /// The account that the caller linked.
    Connected,
    /// One account that stands for everybody.
    Shared,
    None,
}

impl Posture {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delegated => "delegated",
            Self::Asserted => "asserted",
            Self::Connected => "connected",
            Self::Shared => "shared",
            Self::None => "none",
        }
    }
}

impl From<Posture> for &'static str {
    fn from(posture: Posture) -> Self {
        posture.as_str()
    }
}
