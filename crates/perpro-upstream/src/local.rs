//! Tools that run in the gateway's own process.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use perpro_core::{Credential, Owner};
use perpro_identity::Caller;
use perpro_wire::{Era, Method, Object, RpcError, Version, array, quote};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::router::Inbox;
use crate::{Event, Fault, Outgoing, Response};

/// Text is handed on in parts of about this size.
const PART: usize = 128 << 10;

/// An upstream that needs no protocol. Its calls have passed the same pipeline as any other's.
pub trait Builtin: Send + Sync {
    /// As a JSON array.
    fn tools(&self) -> Bytes;

    /// It runs to its end, even after [`Call::cancelled`], so that it can say what became of a write.
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Object, Fault>>;

    /// Whether a result with `isError` means that nothing was changed.
    fn is_atomic(&self) -> bool {
        false
    }

    /// Names what stands behind it. Linked accounts are bound to this.
    fn server(&self) -> String {
        String::new()
    }

    /// Tries this caller's credential.
    fn probe<'a>(
        &'a self,
        _caller: &'a Caller,
        _credential: &'a Credential,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async { Ok(()) })
    }

    /// Lets go of all that it keeps for an owner.
    fn forget(&self, _owner: Owner) {}

    /// Runs twice a second.
    fn tidy(&self) {}
}

pub struct Call {
    pub caller: Caller,
    pub tool: String,
    /// A JSON object that fits the tool's schema.
    pub arguments: Bytes,
    pub credential: Option<Credential>,
    pub cancelled: CancellationToken,
    /// Absent if the client takes an answer only whole.
    parts: Option<mpsc::Sender<Result<Event, Fault>>>,
    spilled: bool,
}

/// A block of a result's `content`.
pub fn text_block(text: &str) -> Bytes {
    Object::new().with("type", r#""text""#).with("text", quote(text)).into()
}

pub fn text_result(text: &str) -> Object {
    Object::new().with("content", array([text_block(text)]))
}

pub fn error_result(text: &str) -> Object {
    text_result(text).with("isError", "true")
}

impl Call {
    /// Sends the start of a result's text ahead, once there is enough of it and if the client can
    /// take it so. It waits for a slow client.
    pub async fn spill(&mut self, text: &mut String) {
        if text.len() >= PART {
            self.send(text).await;
        }
    }

    /// The result that ends in this text.
    pub async fn finish(&mut self, mut text: String) -> Object {
        if !self.spilled {
            return text_result(&text);
        }
        self.send(&mut text).await;
        Object::new().with("content", "[]")
    }

    async fn send(&mut self, text: &mut String) {
        if let Some(parts) = &self.parts {
            self.spilled = true;
            let _ = parts.send(Ok(Event::Part(quote(text)))).await;
            text.clear();
        }
    }
}

pub(crate) fn start(
    builtin: &Arc<dyn Builtin>,
    outgoing: &Outgoing,
    credential: Option<&Credential>,
    limit: usize,
) -> (Inbox, CancellationToken) {
    let ((sender, inbox), cancelled) = (mpsc::channel(1), CancellationToken::new());
    let response = |reply| Event::Response(Response { reply, status: None, era: Era::New });
    let reply = match (outgoing.method, &outgoing.caller) {
        (Method::CallTool, Some(caller)) => {
            let call = Call {
                caller: caller.clone(),
                tool: outgoing.params.text("name").unwrap_or_default().into_owned(),
                arguments: outgoing.params.get("arguments").cloned().unwrap_or("{}".into()),
                credential: credential.cloned(),
                cancelled: cancelled.clone(),
                parts: outgoing.in_parts.then(|| sender.clone()),
                spilled: false,
            };
            let builtin = builtin.clone();
            tokio::spawn(async move {
                let fits = |result: Object| {
                    if result.size() > limit {
                        Err(Fault::too_large(limit))
                    } else {
                        Ok(response(Ok(result)))
                    }
                };
                let _ = sender.send(builtin.call(call).await.and_then(fits)).await;
            });
            return (inbox, cancelled);
        }
        (Method::Discover, _) => Ok(Object::new()
            .with("supportedVersions", Version::supported())
            .with("capabilities", r#"{"tools":{}}"#)),
        (Method::List(perpro_wire::List::Tools), _) => {
            Ok(Object::new().with("tools", builtin.tools()))
        }
        _ => Err(RpcError::method_not_found().into()),
    };
    let _ = sender.try_send(Ok(response(reply)));
    (inbox, cancelled)
}
