use std::fmt;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

/// A token, a key or a URL that holds one. It has no `Display` and no `Serialize`.
#[derive(Clone)]
pub struct Secret(Arc<SecretString>);

impl Secret {
    /// Takes the text out of sight.
    pub fn new(text: impl Into<String>) -> Self {
        Self(Arc::new(text.into().into()))
    }

    /// The text itself, to be sent where it belongs.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// For telling whether a secret has changed. It is not constant-time, so it checks no input.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// Bytes from the system's secure generator, or `None` if it fails.
pub fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    // Not AWS-LC's, which takes longer to seed itself than most commands take to run.
    getrandom::fill(&mut bytes).ok().map(|()| bytes)
}
