//! The pooled HTTP client behind every outbound request of perpro.

mod address;
mod body;
mod client;
mod connection;
mod form;
mod payload;
mod pool;
mod proxy;
mod public;
mod socket;
mod tls;

pub use address::{Address, AddressError, is_loopback};
pub use body::{BodyError, read_body, read_body_while};
pub use client::{Client, FetchError, SendError};
pub use form::{authorize, authorize_client, form, post};
pub use payload::Payload;
pub use public::is_public;
pub use socket::Socket;
pub use tls::tls_client;
