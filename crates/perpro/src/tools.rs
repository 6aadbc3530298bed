use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand};
use perpro_core::{Printable, SEPARATOR};
use perpro_gateway::config::Outline;
use perpro_gateway::{Gateway, Inspection, Operator};
use perpro_store::{Definition, DefinitionState, Store};
use serde_json::{Value, json};
use similar::TextDiff;

use crate::{Common, Usage, output, runtime, verdict};

#[derive(Subcommand)]
pub(crate) enum Tools {
    /// Ask the upstreams for their tools, and show how each counts
    List(Which),
    /// Show the new and changed definitions of pinned upstreams
    Diff(Which),
    /// Accept the definitions that `diff` showed
    Accept(Which),
}

#[derive(Args)]
pub(crate) struct Which {
    /// Upstreams, tools as upstream__name, or versions as upstream__name@digest [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

/// A definition that waits, with the one that it would replace.
struct Pending {
    upstream: String,
    definition: Definition,
    accepted: Option<Definition>,
}

impl Tools {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let outline = common.outline()?;
        let (Self::List(which) | Self::Diff(which) | Self::Accept(which)) = &self;
        if let Some(name) = which
            .names
            .iter()
            .find(|name| outline.upstreams.iter().all(|known| known.name != upstream_of(name)))
        {
            return Err(Usage(format!("`{}` names no upstream", Printable(name))).into());
        }
        match &self {
            Self::List(_) => list(common, which).await,
            Self::Diff(_) => diff(common, &outline, which).await,
            Self::Accept(_) => accept(common, &outline, which).await,
        }
    }
}

fn upstream_of(name: &str) -> &str {
    name.split(SEPARATOR).next().unwrap_or_default()
}

impl Which {
    fn has_upstream(&self, upstream: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| upstream_of(name) == upstream)
    }

    fn has_tool(&self, tool: &str) -> bool {
        self.names.is_empty()
            || self.names.iter().any(|name| name == tool || name == upstream_of(tool))
    }

    fn pinned<'a>(&'a self, outline: &'a Outline) -> impl Iterator<Item = &'a str> {
        outline
            .upstreams
            .iter()
            .filter(|upstream| upstream.pin && self.has_upstream(&upstream.name))
            .map(|upstream| upstream.name.as_str())
    }

    /// Also names the earlier versions that were never accepted.
    async fn pending(
        &self,
        outline: &Outline,
        store: &Store,
    ) -> anyhow::Result<(Vec<Pending>, Vec<String>)> {
        let (mut pending, mut earlier) = (Vec::new(), Vec::new());
        for upstream in self.pinned(outline) {
            let definitions = store.definitions(upstream).await?;
            for versions in definitions.chunk_by(|a, b| a.tool == b.tool) {
                let accepted =
                    versions.iter().rfind(|version| version.state == DefinitionState::Accepted);
                let waiting = versions
                    .iter()
                    .rev()
                    .enumerate()
                    .filter(|(_, version)| version.state != DefinitionState::Accepted);
                for (age, definition) in waiting {
                    let version = Pending {
                        upstream: upstream.into(),
                        definition: definition.clone(),
                        accepted: accepted.cloned(),
                    };
                    // An earlier version may be one that the operator turned down.
                    let chosen = (age == 0 && self.has_tool(&version.tool()))
                        || self.names.contains(&version.version());
                    if chosen {
                        pending.push(version);
                    } else if self.has_tool(&version.tool()) {
                        earlier.push(version.version());
                    }
                }
            }
        }
        Ok((pending, earlier))
    }
}

impl Pending {
    fn tool(&self) -> String {
        [&self.upstream, SEPARATOR, &self.definition.tool].concat()
    }

    fn version(&self) -> String {
        format!("{}@{}", self.tool(), self.definition.digest.short(16))
    }

    fn print(&self, json: bool) -> anyhow::Result<()> {
        let change = if self.accepted.is_some() { "changed" } else { "new" };
        if json {
            let raw =
                |definition: &Definition| serde_json::from_str::<Value>(&definition.json).ok();
            let (before, after) = (self.accepted.as_ref().and_then(raw), raw(&self.definition));
            let line = json!({ "tool": self.tool(), "change": change, "digest": self.definition.digest, "before": before, "after": after });
            return Ok(output::json(&line)?);
        }
        let pretty = |definition: &Definition| match serde_json::from_str::<Value>(&definition.json)
        {
            Ok(value) => format!("{value:#}\n"),
            Err(_) => definition.json.clone(),
        };
        let (before, after) =
            (self.accepted.as_ref().map(pretty).unwrap_or_default(), pretty(&self.definition));
        output::say(format_args!("{} ({change})", Printable(self.tool())))?;
        for line in TextDiff::from_lines(&before, &after).iter_all_changes() {
            output::say(format_args!("{} {}", line.tag(), Printable(line.value().trim_end())))?;
        }
        Ok(output::say("")?)
    }
}

/// Reading a catalog also notes its definitions in the store. Says whether all could be read.
async fn inspect(
    common: &Common,
    wanted: impl Fn(&str) -> bool,
) -> anyhow::Result<(Vec<Inspection>, bool)> {
    let running = Gateway::start_with(common.load()?).await?;
    let gateway = running.engine();
    let inspections = gateway.inspect(None, wanted).await;
    gateway.close().await;
    for inspection in inspections.iter().filter(|inspection| inspection.posture.is_none()) {
        output::remark(format_args!(
            "{} was not asked: it lists its tools only for a caller.",
            inspection.upstream
        ));
    }
    let reached = inspections
        .iter()
        .all(|inspection| inspection.found.is_ok() || inspection.posture.is_none());
    Ok((inspections, reached))
}

async fn list(common: &Common, which: &Which) -> anyhow::Result<ExitCode> {
    let (inspections, reached) = inspect(common, |upstream| which.has_upstream(upstream)).await?;
    let found = inspections.into_iter().filter_map(|inspection| inspection.found.ok());
    let mut tools = found.flat_map(|(_, tools)| tools).filter(|tool| which.has_tool(&tool.tool));
    if common.json {
        tools.try_for_each(|tool| output::json(&tool))?;
    } else {
        let rows = tools.map(|tool| {
            [
                tool.tool,
                tool.shown,
                tool.access.as_str().into(),
                if tool.withheld { "withheld" } else { "served" }.into(),
            ]
        });
        output::table(["TOOL", "SHOWN AT /mcp", "ACCESS", "STATE"], rows)?;
    }
    Ok(verdict(reached))
}

async fn diff(common: &Common, outline: &Outline, which: &Which) -> anyhow::Result<ExitCode> {
    let reached =
        match inspect(common, |upstream| which.pinned(outline).any(|pinned| pinned == upstream))
            .await
        {
            Ok((_, reached)) => reached,
            Err(error) => {
                output::remark(format_args!(
                    "warning: showing only what a gateway has seen, since {error}"
                ));
                false
            }
        };
    let store = crate::evidence::open_store(outline).await?;
    let (pending, earlier) = which.pending(outline, &store).await?;
    pending.iter().try_for_each(|pending| pending.print(common.json))?;
    for (upstream, definitions) in by_upstream(&pending) {
        store.mark_definitions(upstream, &definitions, DefinitionState::Shown).await?;
    }
    for version in earlier {
        output::remark(format_args!(
            "An earlier version is shown and accepted only by name: {}",
            Printable(version)
        ));
    }
    match pending.len() {
        0 => output::remark("No pinned tool is waiting."),
        waiting => output::remark(format_args!(
            "{waiting} definitions are withheld until `perpro tools accept`."
        )),
    }
    Ok(verdict(reached || !pending.is_empty()))
}

fn by_upstream(pending: &[Pending]) -> impl Iterator<Item = (&str, Vec<&Definition>)> {
    let groups = pending.chunk_by(|a, b| a.upstream == b.upstream);
    groups.filter_map(|group| {
        Some((
            group.first()?.upstream.as_str(),
            group.iter().map(|pending| &pending.definition).collect(),
        ))
    })
}

async fn accept(common: &Common, outline: &Outline, which: &Which) -> anyhow::Result<ExitCode> {
    let store = crate::evidence::open_store(outline).await?;
    let (pending, _) = which.pending(outline, &store).await?;
    // What changed between `diff` and now has not been read.
    let (shown, unread): (Vec<_>, Vec<_>) =
        pending.into_iter().partition(|pending| pending.definition.state == DefinitionState::Shown);
    let operator = Operator::open(outline, runtime::account()).await?;
    let accepted = async {
        for (upstream, definitions) in by_upstream(&shown) {
            operator.accept(upstream, &definitions).await?;
        }
        anyhow::Ok(())
    };
    let accepted = accepted.await;
    operator.close().await;
    accepted?;
    Operator::let_gateways_notice().await;
    for pending in &shown {
        match common.json {
            true => output::json(
                &json!({ "tool": pending.tool(), "digest": pending.definition.digest }),
            )?,
            false => output::say(format_args!("Accepted {}.", Printable(pending.tool())))?,
        }
    }
    if !unread.is_empty() {
        bail!(
            "{} definitions have not been shown yet, and stay withheld\n  help: read them with `perpro tools diff`",
            unread.len()
        );
    }
    if shown.is_empty() {
        output::remark("No pinned tool is waiting. `perpro tools diff` looks for changes.");
    }
    Ok(ExitCode::SUCCESS)
}
