//! The HTTP surface of perpro: MCP, OAuth, the admin API and the console.
//!
//! To serve it from a router of your own, use [`Surface`].
#![warn(missing_docs)]

mod admin;
mod api;
mod console;
mod exchange;
mod form;
mod guard;
mod health;
mod mcp;
mod oauth;
mod site;
mod surface;

#[doc(hidden)]
mod body;
#[doc(hidden)]
mod listener;
#[doc(hidden)]
mod routes;
#[doc(hidden)]
mod server;
#[doc(hidden)]
mod stdio;

pub use surface::Surface;

// For the command line.
#[doc(hidden)]
pub use {
    routes::{Page, ROUTES, Route},
    server::{Reloader, ServeError, Server},
    stdio::serve_stdio,
};
