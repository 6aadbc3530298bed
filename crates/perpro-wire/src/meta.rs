//! Keys of `_meta`.

pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const PROGRESS_TOKEN: &str = "progressToken";
pub const TRACE_PARENT: &str = "traceparent";
pub const TRACE_STATE: &str = "tracestate";

/// Only the gateway writes keys that start like this.
pub const OURS: &str = "perpro/";
pub const POSTURE: &str = "perpro/posture";
pub const CALL: &str = "perpro/call";
pub const OPERATION: &str = "perpro/operation";
pub const REFUSAL: &str = "perpro/refusal";

/// The name of the tasks extension, in capabilities.
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

/// How the gateway introduces itself, as a client and as a server.
pub const IMPLEMENTATION: &str =
    concat!(r#"{"name":"perpro","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
