use std::sync::Arc;

use perpro_wire::Message;
use tokio::sync::mpsc;

use crate::http::Connection;

/// The way to one server.
#[derive(Clone)]
pub(crate) enum Wire {
    Http(Arc<Connection>),
    /// Lines for the child's standard input.
    Stdio(mpsc::Sender<Vec<u8>>),
    Builtin(Arc<dyn crate::Builtin>),
}

impl Wire {
    /// Sends a notification or a response. Nothing comes back, so a failure shows only later.
    pub(crate) async fn deliver(&self, message: Message) {
        match self {
            Self::Http(connection) => connection.deliver(&message).await,
            Self::Builtin(_) => {}
            Self::Stdio(stdin) => drop(stdin.try_send(message.encode_line())),
        }
    }

    /// Like [`Self::deliver`], from where there is no waiting.
    pub(crate) fn tell(&self, message: Message) {
        let wire = self.clone();
        detach(async move { wire.deliver(message).await });
    }
}

/// Destructors also run while the runtime shuts down, when there is nobody left to tell.
pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
