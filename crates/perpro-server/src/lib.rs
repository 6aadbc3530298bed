//! The HTTP surface of perpro.

mod bearer;
mod body;
mod guard;
mod listener;
mod mcp;
mod routes;
mod site;

pub use listener::{ServeError, Server};
pub use routes::{ROUTES, Route};
