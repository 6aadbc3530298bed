//! The tasks extension. A task's id is sealed to its owner, with the tool that started it.

use std::sync::Arc;

use perpro_core::Access;
use perpro_policy::{Target, TargetKind};
use perpro_wire::{Method, Object, RpcError, meta, quote};
use serde::{Deserialize, Serialize};

use super::{Resolved, results};
use crate::asked::Asked;
use crate::refusal::{Refusal, Told};
use crate::seal::Handle;

#[derive(Serialize, Deserialize)]
struct Task {
    upstream: String,
    tool: String,
    access: String,
    id: String,
}

impl Handle for Task {
    const KIND: &'static str = "task";
}

pub(super) fn seal_task(asked: &Asked, resolved: &Resolved, result: &Object) -> Option<String> {
    let task = Task {
        upstream: resolved.route.name().to_owned(),
        tool: resolved.name.clone(),
        access: resolved.target.access().as_str().to_owned(),
        id: result.text("taskId")?.into_owned(),
    };
    asked.gateway.seal.close(&task, asked.visit.caller.owner(), &[])
}

/// A task stays in reach for as long as its owner can see its tool.
pub(crate) fn resolve_task(asked: &Asked, shown: &str) -> Result<Resolved, Box<Refusal>> {
    if !asked.capabilities.has_tasks() {
        let needs = Object::new().with("extensions", Object::new().with(meta::TASKS, "{}"));
        let error = RpcError::new(
            RpcError::MISSING_CAPABILITY,
            "The request does not declare the tasks extension",
        );
        return Err(Refusal::protocol(
            error.with_data(Object::new().with("requiredCapabilities", needs)),
        ));
    }
    let (gateway, told) =
        (&*asked.gateway, || Told::error(RpcError::invalid_params("Unknown task")));
    let find = || {
        let task: Task = gateway.seal.open(shown, asked.visit.caller.owner(), &[])?;
        let route = gateway
            .route(&task.upstream)
            .filter(|route| asked.visit.endpoint.reaches(gateway, route, TargetKind::Tool))?;
        let access = Access::ALL.into_iter().find(|access| access.as_str() == task.access)?;
        Some((route, Target::tool(route.name(), &task.tool, access), task.id))
    };
    let (route, target, id) = find().ok_or_else(|| Refusal::new(told(), "not_found"))?;
    Refusal::by_rules(asked.standing().outlook(&target), told)
        .map_err(|refusal| refusal.about(&target))?;
    Ok(Resolved::new(asked, route, Arc::new(target), &id))
}

/// A task's state as its owner sees it, with the tool's result inside treated like any other.
pub(crate) fn show_task(
    asked: &Asked,
    resolved: &Resolved,
    shown: &str,
    mut task: Object,
) -> Object {
    if task.get("taskId").is_some() {
        task.set("taskId", quote(shown));
    }
    if let Some(result) = task.object("result") {
        task.set(
            "result",
            results::stamp(
                asked,
                resolved,
                results::adapt(asked, resolved, Method::CallTool, result),
            ),
        );
    }
    task
}
