//! The catalogs as an operator sees them: read as the gateway itself, and filtered by no rule.

use std::sync::Arc;

use futures_util::future::join_all;
use perpro_core::{Access, Posture};
use perpro_wire::{Capabilities, Era, List};
use serde::Serialize;

use super::{Reader, Unloaded, Want};
use crate::Gateway;

pub struct Inspection {
    pub upstream: String,
    pub posture: Posture,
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
}

impl Gateway {
    pub async fn inspect(self: &Arc<Self>, wanted: impl Fn(&str) -> bool) -> Vec<Inspection> {
        let reader = Reader {
            gateway: self,
            caller: None,
            capabilities: &Capabilities::NONE,
            era: Era::New,
        };
        let inspections =
            self.routes.iter().filter(|route| wanted(route.name())).map(async |route| {
                let found = match reader.load(route, List::Tools, Want::SoleListing).await {
                    Ok(loaded) => {
                        let tools = loaded.catalog.entries.iter().map(|entry| ToolSummary {
                            tool: entry.target.full_name().to_owned(),
                            shown: entry.shown.clone(),
                            access: entry.target.access(),
                            withheld: entry.is_withheld(route),
                        });
                        Ok((loaded.server.era, tools.collect()))
                    }
                    Err(Unloaded::Fault(fault)) => Err(fault.detail),
                    Err(Unloaded::Unrecorded) => Err(perpro_evidence::Unrecorded.to_string()),
                };
                Inspection {
                    upstream: route.name().to_owned(),
                    posture: route.source.posture(),
                    found,
                }
            });
        join_all(inspections).await
    }
}
