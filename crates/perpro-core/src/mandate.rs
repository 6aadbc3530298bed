use std::any::Any;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// Limits on one job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Recorded, and never evaluated.
    pub objective: Option<String>,
    /// Globs over `upstream__name`.
    pub tools: Option<Vec<String>>,
    /// A condition that every call must meet.
    pub when: Option<String>,
    /// How many calls it and its descendants may make.
    pub max_calls: Option<u32>,
}

/// Terms as one token carries them. It ends with that token, whose id it has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mandate {
    /// That of the token that carries it.
    pub id: String,
    /// What it narrows the token to.
    #[serde(flatten)]
    pub terms: Terms,
    #[serde(skip)]
    compiled: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Mandate {
    /// `None` if the terms say nothing.
    pub fn new(id: String, terms: Terms) -> Option<Self> {
        (terms != Terms::default()).then(|| Self { id, terms, compiled: OnceLock::new() })
    }

    /// Keeps what the rules make of its terms, in a type that this crate need not know.
    pub fn compiled<T: Any + Send + Sync>(&self, compile: impl FnOnce(&Terms) -> T) -> Option<&T> {
        self.compiled.get_or_init(|| Box::new(compile(&self.terms))).downcast_ref()
    }
}
