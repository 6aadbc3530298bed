//! The vocabulary of perpro as types, and secrets. Nothing here does I/O.

mod cache;
mod credential;
mod digest;
mod id;
mod identity;
mod limits;
mod mandate;
mod memo;
mod name;
mod refusal;
mod secret;
mod text;
mod tool;

pub use cache::Cache;
pub use credential::{AwsKeys, Certificate, Credential, Material};
pub use digest::Digest;
pub use id::Id;
pub use identity::{Identity, Owner, Principal};
pub use limits::Limits;
pub use mandate::{Mandate, Terms};
pub use memo::Memo;
pub use name::{DELEGATE, LOCAL, Name, NameError, Qualified};
pub use refusal::RefusalCode;
pub use secret::{Secret, random};
pub use text::{Printable, causes, clip};
pub use tool::{Access, Posture, SEPARATOR};
