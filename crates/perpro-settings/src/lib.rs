//! Reads settings one at a time, each with its place, so that a mistake comes with a remedy.

mod field;
mod secret;
mod value;

use std::fmt;

use perpro_core::Printable;

pub use field::{Field, Notes, suggest, with_home};
pub use secret::LiveSecret;
pub use value::{Data, Document, Origin, Value};

/// One mistake in a configuration.
#[derive(Clone, Debug)]
pub struct Problem {
    /// `file:line`, or a variable's name.
    pub place: String,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [place, cause, remedy] = [&self.place, &self.cause, &self.remedy].map(Printable);
        write!(f, "{place}: {cause}\n  help: {remedy}")
    }
}
