//! perpro as a library: the pipeline that `perpro serve` runs, for a program of your own.
//!
//! Start a [`Gateway`] from a [`Source`] of configuration, get a [`Caller`], and
//! [`invoke`](Gateway::invoke). Each request goes `verify → parse → resolve → authorize → approve →
//! broker → commit → dispatch → settle`, and every step returns a value that only it can build and
//! that the next one demands.
//!
//! ```
//! use perpro_gateway::{Gateway, Invocation, Outcome, Request, Source, ToolCall, Tools};
//! use serde_json::{Value, json};
//!
//! struct Me;
//!
//! impl Tools for Me {
//!     fn list(&self) -> Vec<Value> {
//!         vec![json!({ "name": "whoami", "inputSchema": { "type": "object" } })]
//!     }
//!
//!     async fn call(&self, call: ToolCall) -> Result<Value, String> {
//!         Ok(call.caller.identity().principal.name().into())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let state = tempfile::tempdir()?;
//! # let state_dir = state.path();
//! let toml = format!(r#"
//!     state_dir = {state_dir:?}
//!     issuers.app = {{ embedded = true }}
//!     upstreams.me = {{ builtin = "me", credential.from = "none" }}
//!     rules = [{{ name = "all", effect = "allow", issuers = ["app"] }}]
//! "#);
//! let gateway = Gateway::start(Source::text("my config", &toml)?.with_tools("me", Me)).await?;
//!
//! // The program has authenticated alice in its own way.
//! let alice = gateway.vouch("app", &json!({ "sub": "alice", "exp": 4_102_444_800_u64 })).await?;
//! let request = Request::call_tool("me__whoami", &json!({}))?;
//! let Outcome::Answered(answer) = gateway.invoke(&alice, request, Invocation::default()).await? else {
//!     panic!("refused");
//! };
//! assert_eq!(answer.text().as_deref(), Some("app:alice"));
//! gateway.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! What is hidden from this documentation serves perpro's own crates, and may change in any release.
#![warn(missing_docs)]

mod gateway;
mod invoke;
mod source;
mod tools;

#[doc(hidden)]
pub mod approvals;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod people;
#[doc(hidden)]
pub mod tokens;

#[doc(hidden)]
mod asked;
#[doc(hidden)]
mod catalog;
#[doc(hidden)]
mod endpoint;
#[doc(hidden)]
mod engine;
#[doc(hidden)]
mod intake;
#[doc(hidden)]
mod metrics;
#[doc(hidden)]
mod operator;
#[doc(hidden)]
mod session;
#[doc(hidden)]
mod sources;
#[doc(hidden)]
mod steps;
#[doc(hidden)]
mod visit;

mod changes;
mod gates;
mod hub;
mod introduce;
mod ledger;
mod listen;
mod pipeline;
mod prompt;
mod refusal;
mod reload;
mod route;
mod seal;
mod serve;
mod spans;
mod upkeep;
mod users;
mod vault;

pub use gateway::{Gateway, StartError, Verify};
pub use invoke::{Answer, Invocation, InvokeError, Outcome, Refused, Request};
pub use perpro_broker::{Hop, HopError, Token};
pub use perpro_core::{Identity, RefusalCode, Secret};
pub use perpro_identity::{Caller, Cause, Rejection};
pub use perpro_settings::Problem;
pub use source::{ConfigError, Source};
pub use tokio_util::sync::CancellationToken;
pub use tools::{ToolCall, Tools};
pub use uuid::Uuid;

#[doc(hidden)]
pub use {
    catalog::{Inspection, ToolSummary},
    endpoint::Endpoint,
    engine::{Engine, Lasting},
    operator::Operator,
    session::Session,
    sources::Sources,
    steps::{Final, Step, Steps},
    visit::{Via, Visit},
};
