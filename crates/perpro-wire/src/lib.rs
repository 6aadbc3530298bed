//! MCP messages of both eras, read and written without losing a byte. No I/O, no identity.
//!
//! What a client sends is read strictly ([`Json`]), because rules decide on it. What an upstream
//! sends is only opened as far as forwarding needs ([`Object`]).

mod canonical;
mod capabilities;
mod error;
mod incoming;
mod json;
mod legible;
mod level;
mod message;
pub mod meta;
mod method;
pub mod mirror;
mod object;
mod schema;
pub mod sse;
mod version;

pub use canonical::canonical;
pub use capabilities::{Abilities, Capabilities};
pub use error::RpcError;
pub use incoming::{Arguments, Incoming, Malformed, Post, Request};
pub use json::{Json, JsonError, Kind, Node};
pub use legible::legible;
pub use level::Level;
pub use message::{Message, Notification, Reply};
pub use method::{List, Method, notice};
pub use object::{Object, array, elements, quote, text, write_string};
pub use schema::{Schema, Spelling, Violation, same_but_for_case};
pub use version::{Era, Version};
