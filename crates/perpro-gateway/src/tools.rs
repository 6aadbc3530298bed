use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use perpro_core::{Material, Secret};
use perpro_identity::Caller;
use perpro_upstream::{Builtin, Call, Fault, error_result, text_result};
use perpro_wire::Object;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

/// Tools that run in the embedding program, behind the same pipeline as any upstream's.
///
/// Add them with [`Source::with_tools`](crate::Source::with_tools).
pub trait Tools: Send + Sync + 'static {
    /// MCP tool definitions, each with at least `name` and `inputSchema`.
    fn list(&self) -> Vec<Value>;

    /// A string becomes the result's text, and any other value its structured content. An error is
    /// shown to the model.
    ///
    /// It runs on a task of its own and is never dropped half way, so what a write returns is recorded
    /// even if its caller has left, until a minute past the upstream's `timeout`.
    fn call(&self, call: ToolCall) -> impl Future<Output = Result<Value, String>> + Send;
}

/// A call that the rules have allowed, and whose decision is in the evidence.
#[non_exhaustive]
pub struct ToolCall {
    /// Who asks.
    pub caller: Caller,
    /// As in [`Tools::list`].
    pub tool: String,
    /// What the upstream's `credential` yields for this caller, if that is a token.
    pub token: Option<Secret>,
    /// Fires when the call is cancelled, or its time is over.
    pub cancelled: CancellationToken,
    arguments: Bytes,
}

impl ToolCall {
    /// Reads the very bytes that the schema and the rules were applied to.
    ///
    /// # Errors
    /// If they do not fit `T`. The text can be returned from [`Tools::call`].
    pub fn arguments<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        serde_json::from_slice(&self.arguments).map_err(|error| error.to_string())
    }
}

pub(crate) struct InProcess<T>(pub(crate) T);

impl<T: Tools> Builtin for InProcess<T> {
    fn tools(&self) -> Bytes {
        Value::from(self.0.list()).to_string().into()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Object, Fault>> {
        let Call { caller, tool, arguments, credential, cancelled, .. } = call;
        let token = credential.and_then(|credential| match credential.material {
            Material::Token(token) => Some(token),
            _ => None,
        });
        self.0
            .call(ToolCall { caller, tool, token, cancelled, arguments })
            .map(|result| {
                Ok(match result {
                    Ok(Value::String(text)) => text_result(&text),
                    Ok(value) => {
                        let json = value.to_string();
                        text_result(&json).with("structuredContent", json)
                    }
                    Err(text) => error_result(&text),
                })
            })
            .boxed()
    }
}
