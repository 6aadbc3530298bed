//! The HTTP surface of perpro.

mod admin;
mod api;
mod bearer;
mod body;
mod exchange;
mod form;
mod guard;
mod listener;
mod mcp;
mod routes;
mod site;

pub use listener::{ServeError, Server};
pub use routes::{ROUTES, Route};
