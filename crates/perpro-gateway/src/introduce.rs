//! `initialize` and `server/discover`: what the gateway says of itself and of its upstreams.

use futures_util::future::join_all;
use perpro_policy::TargetKind;
use perpro_wire::{Capabilities, Era, List, Object, Version, meta, quote};

use crate::Final;
use crate::asked::{Asked, declared};
use crate::catalog::{Reader, Want};
use crate::refusal::Stop;

impl Asked {
    pub(crate) async fn initialize(&self) -> Result<Final, Stop> {
        let wanted =
            self.params.text("protocolVersion").and_then(|version| Version::parse(&version));
        let version =
            wanted.filter(|version| version.era() == Era::Old).unwrap_or(Version::LATEST_OLD);
        let capabilities = self
            .params
            .get("capabilities")
            .and_then(Capabilities::parse)
            .unwrap_or(Capabilities::NONE);
        let result = (self.introduction(&capabilities).await)
            .with("protocolVersion", quote(version.as_str()))
            .with("serverInfo", meta::IMPLEMENTATION);
        let declared = declared(self.params.get("clientInfo"));
        let session = self.gateway.new_session_id(
            self.visit.caller.owner(),
            version,
            &capabilities,
            declared,
        );
        Ok(Final { session, ..self.answer(result) })
    }

    pub(crate) async fn discover(&self) -> Result<Final, Stop> {
        let result = self
            .introduction(&self.capabilities)
            .await
            .with("supportedVersions", Version::supported());
        Ok(self.answer(self.private(result)))
    }

    /// An upstream that is slow or down adds nothing, and fails nothing.
    async fn introduction(&self, client: &Capabilities) -> Object {
        let routes = self.routes(&[TargetKind::Tool, TargetKind::Prompt, TargetKind::Resource]);
        let reader = Reader { capabilities: client, ..self.reader() };
        let loads = routes.iter().map(async |route| {
            Some((route, reader.load(route, List::Tools, Want::Introduction).await.ok()?.server))
        });
        let direct = self.visit.endpoint.is_direct();

        let (mut capabilities, mut extensions, mut instructions) =
            (Object::new(), Object::new(), Vec::new());
        for (route, server) in join_all(loads).await.into_iter().flatten() {
            let theirs = server.capabilities.object("extensions").unwrap_or_default();
            if direct {
                capabilities.clone_from(&server.capabilities);
                capabilities.retain(|key| !matches!(key, b"extensions" | b"tasks"));
                extensions = theirs;
            } else if let Some(tasks) = theirs.get(meta::TASKS) {
                extensions.set(meta::TASKS, tasks.clone());
            }
            // Instructions steer a model as a tool's description does, and nobody has accepted them.
            let text = server
                .instructions
                .as_deref()
                .filter(|text| !route.outline.pin && !text.is_empty());
            instructions.extend(text.map(|text| match direct {
                true => text.to_owned(),
                false => format!("# For the tools named {}__*\n\n{text}", route.name()),
            }));
        }
        if self.era() == Era::Old {
            extensions.remove(meta::TASKS);
        }
        let mut capabilities = capabilities
            .with("tools", r#"{"listChanged":true}"#)
            .with("prompts", r#"{"listChanged":true}"#)
            .with("resources", r#"{"listChanged":true,"subscribe":true}"#)
            .with("completions", "{}")
            .with("logging", "{}");
        if !extensions.is_empty() {
            capabilities.set("extensions", extensions);
        }
        let result = Object::new().with("capabilities", capabilities);
        if instructions.is_empty() {
            result
        } else {
            result.with("instructions", quote(&instructions.join("\n\n")))
        }
    }
}
