//! The HTTP surface of perpro.

mod admin;
mod api;
mod bearer;
mod body;
mod console;
mod exchange;
mod form;
mod guard;
mod listener;
mod mcp;
mod oauth;
mod routes;
mod site;

pub use listener::{ServeError, Server};
pub use routes::{Page, ROUTES, Route};
