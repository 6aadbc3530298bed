use std::fmt;

use serde::{Deserialize, Serialize};

/// The gateway's own issuer name.
pub const LOCAL: &str = "local";

/// Stands as the issuer of a name that a parent chose for its sub-agent, which nobody vouches for.
pub const DELEGATE: &str = "delegate";
const LONGEST: usize = 1024;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum NameError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {LONGEST} bytes")]
    TooLong,
    #[error("it holds a control character")]
    Control,
    #[error("it is not written `issuer:id`")]
    Unqualified,
}

/// A workspace or a context: text that is neither empty nor hides control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Box<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self, NameError> {
        check(text).map(|()| Self(text.into()))
    }

    /// The workspace of callers for whom none is configured.
    pub fn default_workspace() -> Self {
        Self("default".into())
    }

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
    pub fn new(issuer: &str, id: &str) -> Result<Self, NameError> {
        if issuer.contains(':') || check(issuer).is_err() {
            return Err(NameError::Unqualified);
        }
        check(id).map(|()| Self([issuer, ":", id].concat().into()))
    }

    pub fn parse(text: &str) -> Result<Self, NameError> {
        let (issuer, id) = text.split_once(':').ok_or(NameError::Unqualified)?;
        Self::new(issuer, id)
    }

    pub fn id(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, id)| id)
    }

    pub fn issuer(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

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
