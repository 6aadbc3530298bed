//! Talks to MCP servers of either era, over HTTP and stdio.
//!
//! An [`Upstream`] keeps a [`Session`] for each owner. A session opens a link (a child process, an
//! old-era session, or just a known era) when it is first needed, and again when that one is lost.
//! One request on it is an [`Exchange`].

mod attempt;
mod exchange;
mod fault;
mod handshake;
mod http;
mod link;
mod local;
mod outgoing;
mod pool;
mod probe;
mod roots;
mod router;
mod scrub;
mod session;
mod settings;
mod stdio;
mod subscription;
mod wire;

pub use self::http::sign_for_s3;
pub use exchange::Exchange;
pub use fault::{Fault, Reach};
pub use handshake::Server;
pub use local::{Builtin, Call, error_result, text_block, text_result};
pub use outgoing::Outgoing;
pub use pool::Upstream;
pub use probe::answers_anybody;
pub use router::{Ask, Event, Holder, Notices, Response};
pub use session::{Edition, Session};
pub use settings::{Account, Command, Endpoint, Home, Settings, Transport};
pub use stdio::{Line, next_line};
pub use subscription::{Subscription, Topic};
