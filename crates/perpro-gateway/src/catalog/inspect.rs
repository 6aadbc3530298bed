//! The catalogs as an operator sees them: filtered by no rule.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use perpro_broker::HopReport;
use perpro_core::{Access, Posture};
use perpro_identity::Caller;
use perpro_policy::Target;
use perpro_wire::{Capabilities, Era, List};
use serde::Serialize;

use super::{Reader, Unloaded, Want};
use crate::Engine;

pub struct Inspection {
    pub upstream: String,
    /// Absent if there is no credential to reach it with.
    pub posture: Option<Posture>,
    /// Whether a credential of its was left untried for want of a caller.
    pub needs_caller: bool,
    /// Those that succeeded.
    pub hops: Vec<HopReport>,
    pub found: Result<(Era, Vec<ToolSummary>), String>,
}

#[derive(Serialize)]
pub struct ToolSummary {
    /// The name that rules match.
    pub tool: String,
    /// The name at `/mcp`.
    pub shown: String,
    pub access: Access,
    pub withheld: bool,
    #[serde(skip)]
    pub target: Arc<Target>,
    /// As the upstream listed it.
    #[serde(skip)]
    pub definition: Bytes,
}

impl Engine {
    /// The upstreams that answer with no credential.
    pub async fn ways_round(&self) -> Vec<&str> {
        let probes = self.routes.iter().map(async |route| {
            perpro_upstream::answers_anybody(route.upstream.settings(), &self.http)
                .await
                .then(|| route.name())
        });
        join_all(probes).await.into_iter().flatten().collect()
    }

    /// With no caller, it reads as the gateway itself.
    pub async fn inspect(
        self: &Arc<Self>,
        caller: Option<&Caller>,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<Inspection> {
        let reader =
            Reader { gateway: self, caller, capabilities: &Capabilities::NONE, era: Era::New };
        let inspections =
            self.routes.iter().filter(|route| wanted(route.name())).map(async |route| {
                let chosen = route.sources.choose(caller);
                let (hops, failure) = match &chosen {
                    Ok((source, _)) => self.broker.trace(source, caller).await,
                    Err(failure) => (Vec::new(), Some(failure.clone())),
                };
                let loaded = match failure {
                    Some(failure) => Err(Unloaded::Credential(failure)),
                    None => reader.load(route, List::Tools, Want::SoleListing).await,
                };
                let probed = async |loaded| {
                    if let Some((builtin, caller)) = route.upstream.settings().builtin().zip(caller)
                        && let Some(credential) = route
                            .credential(Some(caller), route.deadline())
                            .await
                            .map_err(Unloaded::Credential)?
                    {
                        builtin.probe(caller, &credential).await.map_err(Unloaded::Fault)?;
                    }
                    Ok::<_, Unloaded>(loaded)
                };
                let found = match async { probed(loaded?).await }.await {
                    Ok(loaded) => {
                        let tools = loaded.catalog.entries.iter().map(|entry| ToolSummary {
                            tool: entry.target.full_name().to_owned(),
                            shown: entry.shown.clone(),
                            access: entry.target.access(),
                            withheld: entry.is_withheld(route),
                            target: entry.target.clone(),
                            definition: entry.raw.clone(),
                        });
                        Ok((loaded.server.era, tools.collect()))
                    }
                    Err(why) => Err(why.to_string()),
                };
                Inspection {
                    upstream: route.name().to_owned(),
                    needs_caller: caller.is_none()
                        && route.sources.iter().any(|(_, source)| source.needs_caller()),
                    posture: chosen.ok().map(|(_, posture)| posture),
                    hops,
                    found,
                }
            });
        join_all(inspections).await
    }
}
