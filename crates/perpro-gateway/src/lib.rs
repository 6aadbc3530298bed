//! The configuration and the call pipeline of perpro.
//!
//! Each request goes `verify → parse → resolve → authorize → approve → broker → commit →
//! dispatch → settle`.
//! Every step returns a value that only it can build and that the next one demands.

pub mod approvals;
mod asked;
mod catalog;
mod changes;
pub mod config;
mod endpoint;
mod gateway;
mod hub;
mod introduce;
mod ledger;
mod listen;
mod operator;
pub mod people;
mod pipeline;
mod prompt;
mod refusal;
mod route;
mod seal;
mod serve;
mod session;
mod sources;
mod steps;
pub mod tokens;
mod users;
mod vault;

pub use asked::Visit;
pub use catalog::{Inspection, ToolSummary};
pub use endpoint::Endpoint;
pub use gateway::{Gateway, StartError};
pub use operator::Operator;
pub use session::Session;
pub use sources::Sources;
pub use steps::{Final, Step, Steps};
