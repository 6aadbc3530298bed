//! The rules of perpro, as pure functions.

mod condition;
mod dead;
mod mandate;
mod patterns;
mod policy;
mod rule;
mod target;
pub mod uri;

pub use condition::{Condition, ConditionError, Use};
pub use mandate::{Bounds, TermsError};
pub use patterns::Patterns;
pub use policy::{Explanation, Policy, Standing, Verdict};
pub use rule::{Effect, Rule, What, Who};
pub use target::{Target, TargetKind};
