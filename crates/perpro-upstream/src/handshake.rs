//! Finds out which era a server speaks, and introduces the gateway to it.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use perpro_core::Credential;
use perpro_wire::{
    Abilities, Capabilities, Era, Message, Method, Notification, Object, RpcError, Version,
    elements, meta, notice, quote, text,
};
use tokio::time::timeout;

use crate::attempt::Attempt;
use crate::router::Router;
use crate::wire::Wire;
use crate::{Fault, Outgoing, Reach, Response};

/// Some old servers on stdio do not answer a request that comes before `initialize`.
const SILENCE: Duration = Duration::from_secs(3);

/// What a server says of itself.
#[derive(Clone, Debug)]
pub struct Server {
    pub era: Era,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl Server {
    fn read(era: Era, result: &Object) -> Self {
        let instructions = result.text("instructions").map(String::from);
        // Copied, so that it does not keep the buffer that the answer was read into.
        let capabilities =
            result.get("capabilities").and_then(|raw| Object::parse(&raw.to_vec().into()));
        Self { era, capabilities: capabilities.unwrap_or_default(), instructions }
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.given(capability).is_some()
    }

    pub fn offers_with(&self, capability: &str, option: &str) -> bool {
        self.capabilities.object(capability).is_some_and(|options| options.is_true(option))
    }
}

pub(crate) struct Handshake<'a> {
    pub(crate) router: &'a Arc<Router>,
    pub(crate) credential: Option<&'a Credential>,
    pub(crate) capabilities: &'a Capabilities,
}

impl Handshake<'_> {
    pub(crate) async fn run(&self, known: Option<Era>) -> Result<Server, Fault> {
        if known == Some(Era::Old) {
            return self.initialize().await;
        }
        let mut probe = self.send(Era::New, Method::Discover, Object::new()).await?;
        let may_be_silent = known.is_none() && matches!(self.router.wire, Wire::Stdio(_));
        let patience = if may_be_silent { SILENCE } else { Duration::MAX };
        if let Ok(answer) = timeout(patience, probe.response()).await {
            return match discovered(answer) {
                Ok(Some(server)) => Ok(server),
                Ok(None) => self.initialize().await,
                // Some old servers stumble over a method that they do not know.
                Err(fault) if fault.is_answer() => self.initialize().await.map_err(|_| fault),
                Err(fault) => Err(fault),
            };
        }
        // Silent, or slow to start. A slow one answers in order, and may refuse the second.
        let refusal = match self.initialize().await {
            Ok(server) => return Ok(server),
            Err(fault) => fault,
        };
        let late = timeout(SILENCE, probe.response()).await.ok();
        late.and_then(|answer| discovered(answer).ok()?).ok_or(refusal)
    }

    async fn send(&self, era: Era, method: Method, params: Object) -> Result<Attempt, Fault> {
        let outgoing =
            Outgoing { capabilities: self.capabilities.clone(), ..Outgoing::new(method, params) };
        Attempt::send(self.router, era, &outgoing, self.credential).await
    }

    async fn initialize(&self) -> Result<Server, Fault> {
        let params = Object::new()
            .with("protocolVersion", quote(Version::LATEST_OLD.as_str()))
            .with("capabilities", self.capabilities.raw().clone())
            .with("clientInfo", meta::IMPLEMENTATION);
        let response = self.send(Era::Old, Method::Initialize, params).await?.response().await?;
        let result = response.reply.map_err(|error| Fault::refused("initialize", &error))?;
        if let Wire::Http(connection) = &self.router.wire {
            let version = result
                .text("protocolVersion")
                .and_then(|version| HeaderValue::from_str(&version).ok());
            let version =
                version.ok_or_else(|| Fault::not_run("not_mcp", "it names no protocol version"))?;
            let _ = connection.version.set(version);
        }
        let initialized = Notification::new(notice::INITIALIZED, Object::new());
        self.router.wire.deliver(Message::Notification(initialized)).await;
        Ok(Server::read(Era::Old, &result))
    }

    /// Lets a server ask for roots at start-up, and be refused, before any call is in flight that
    /// the request could be taken to belong to.
    pub(crate) async fn settle(&self) {
        if self.capabilities.abilities().covers(Abilities::ROOTS)
            && let Ok(mut ping) = self.send(Era::Old, Method::Ping, Object::new()).await
        {
            let _ = timeout(SILENCE, ping.response()).await;
        }
    }
}

/// `None` for an old server. A refused credential or a server error proves nothing either way.
fn discovered(answer: Result<Response, Fault>) -> Result<Option<Server>, Fault> {
    let Response { reply, status, .. } = match answer {
        Err(fault) if fault.reach == Reach::NotRun && fault.cause == "rejected" => return Ok(None),
        answer => answer?,
    };
    match reply {
        Ok(result) => {
            let versions = result.get("supportedVersions").and_then(elements).unwrap_or_default();
            let new = versions
                .iter()
                .any(|version| text(version).is_some_and(|v| v == Version::NEW.as_str()));
            Ok(new.then(|| Server::read(Era::New, &result)))
        }
        Err(error) => {
            let code = error.number("code").unwrap_or_default();
            // Without our version, the old ones are all that could be shared.
            let new = RpcError::is_new(code) && code != RpcError::UNSUPPORTED_VERSION;
            match new || status.is_some_and(|status| status.is_server_error()) {
                true => Err(Fault::refused("server/discover", &error)),
                false => Ok(None),
            }
        }
    }
}
