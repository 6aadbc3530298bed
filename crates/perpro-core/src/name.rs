use std::fmt;

use serde::{Deserialize, Serialize};

/// The gateway's own issuer name.
pub const LOCAL: &str = "local";

/// Stands as the issuer of a name that a parent chose for its sub-agent, which nobody vouches for.
pub const DELEGATE: &str = "delegate";
const LONGEST: usize = 1024;

/// Why a text is no name.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum NameError {
    /// There is nothing in it.
    #[error("it is empty")]
    Empty,
    /// It has too many bytes.
    #[error("it is longer than {LONGEST} bytes")]
    TooLong,
    /// It holds a control character.
    #[error("it holds a control character")]
    Control,
    /// It has no `issuer:` in front.
    #[error("it is not written `issuer:id`")]
    Unqualified,
}

/// A workspace or a context: text that is neither empty nor hides control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Box<str>);

impl Name {
    /// Fails for a text that is empty, too long or holds a control character.
    pub fn new(text: &str) -> Result<Self, NameError> {
        check(text).map(|()| Self(text.into()))
    }

    /// The workspace of callers for whom none is configured.
    pub fn default_workspace() -> Self {
        Self("default".into())
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A subject, group, client or actor, written `issuer:id`.
///
/// An issuer's name holds no colon, so no `id` can pass for another issuer's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Qualified(Box<str>);

impl Qualified {
    /// Joins the two, each of which must be a name.
    pub fn new(issuer: &str, id: &str) -> Result<Self, NameError> {
        if issuer.contains(':') || check(issuer).is_err() {
            return Err(NameError::Unqualified);
        }
        check(id).map(|()| Self([issuer, ":", id].concat().into()))
    }

    /// Reads `issuer:id`.
    pub fn parse(text: &str) -> Result<Self, NameError> {
        let (issuer, id) = text.split_once(':').ok_or(NameError::Unqualified)?;
        Self::new(issuer, id)
    }

    /// What follows the issuer.
    pub fn id(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, id)| id)
    }

    /// The issuer's name in the configuration.
    pub fn issuer(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

    /// `issuer:id`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn check(text: &str) -> Result<(), NameError> {
    if text.trim().is_empty() {
        Err(NameError::Empty)
    } else if text.len() > LONGEST {
        Err(NameError::TooLong)
    } else if text.chars().any(char::is_control) {
        Err(NameError::Control)
    } else {
        Ok(())
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        Self::new(&text)
    }
}

impl TryFrom<String> for Qualified {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        Self::parse(&text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Qualified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
