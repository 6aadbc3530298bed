//! Finds what a request is about. What the caller may not see is not found.

use std::sync::Arc;

use perpro_core::Access;
use perpro_policy::{Target, TargetKind, Verdict};
use perpro_wire::{Arguments, List, Method, Object, quote};

use crate::asked::Asked;
use crate::catalog::{Entry, Unloaded, Want, kind_of};
use crate::endpoint::may_be_stand_in;
use crate::people::LINK_TOOL;
use crate::refusal::{Refusal, Stop, Told};
use crate::route::{Route, UpstreamSession};

pub(crate) struct Resolved {
    pub(crate) route: Arc<Route>,
    pub(crate) session: UpstreamSession,
    pub(crate) target: Arc<Target>,
    /// The name, URI or task id as the upstream knows it.
    pub(crate) name: String,
    /// The request's, with that name in place.
    pub(super) params: Object,
    /// Absent when the request only follows up on something, and has none to be judged by.
    pub(super) arguments: Option<Arguments>,
    pub(super) entry: Option<Arc<Entry>>,
}

impl Resolved {
    pub(super) fn new(asked: &Asked, route: &Arc<Route>, target: Arc<Target>, name: &str) -> Self {
        let session = asked.session_at(route);
        Self {
            route: route.clone(),
            session,
            target,
            name: name.to_owned(),
            params: asked.params.clone(),
            arguments: None,
            entry: None,
        }
    }

    fn named_in(mut self, key: &'static str) -> Self {
        self.params.set(key, quote(&self.name));
        self
    }
}

pub(super) async fn resolve(asked: &Asked, method: Method) -> Result<Resolved, Stop> {
    let Some(key) = method.named_by() else { return Box::pin(completion(asked)).await };
    let shown = asked
        .params
        .text(key)
        .ok_or_else(|| Refusal::invalid("The request does not name what it is about"))?;
    let list = match method {
        Method::CallTool => List::Tools,
        Method::GetPrompt => List::Prompts,
        Method::ReadResource => return Ok(resolve_resource(asked, &shown)?.named_in(key)),
        _ => return Ok(super::resolve_task(asked, &shown)?.named_in(key)),
    };
    let mut resolved = by_name(asked, list, &shown).await?.named_in(key);
    resolved.arguments = Some(asked.arguments.clone());
    // `null` was checked as no arguments, and the older era's tasks are not offered.
    resolved.params.retain(|key| {
        key != b"task" && (key != b"arguments" || asked.params.given("arguments").is_some())
    });
    Ok(resolved)
}

fn unknown(asked: &Asked, kind: TargetKind, shown: &str) -> Box<Refusal> {
    let cause = if asked.visit.endpoint.is_unknown() { "unknown_endpoint" } else { "not_found" };
    // A URI may hold a password, behind any prefix.
    let harmless = shown.split(['?', '#']).next().and_then(|start| start.rsplit('@').next());
    Refusal::new(Told::unknown(kind, shown, asked.era()), cause)
        .because(harmless.unwrap_or_default())
}

fn hidden(
    asked: &Asked,
    verdict: Verdict<'_>,
    target: &Target,
    shown: &str,
) -> Result<(), Box<Refusal>> {
    let refusal = Refusal::by_rules(verdict, || Told::unknown(target.kind(), shown, asked.era()));
    refusal.map(drop).map_err(|refusal| refusal.about(target))
}

/// Resources need not be listed, so only the upstream knows whether one exists.
pub(crate) fn resolve_resource(asked: &Asked, shown: &str) -> Result<Resolved, Box<Refusal>> {
    let missing = || unknown(asked, TargetKind::Resource, shown);
    let (route, uri) = asked
        .visit
        .endpoint
        .split(&asked.gateway, TargetKind::Resource, shown)
        .ok_or_else(missing)?;
    let ambiguous =
        || Refusal::new(Told::unknown(TargetKind::Resource, shown, asked.era()), "ambiguous_uri");
    let target = Target::resource(route.name(), &uri).ok_or_else(ambiguous)?;
    // A server ignores any `arguments` here, so they must not sway a rule.
    hidden(asked, asked.standing().decide(&target, Arguments::NONE.node()), &target, shown)?;
    Ok(Resolved {
        arguments: Some(Arguments::NONE),
        ..Resolved::new(asked, route, Arc::new(target), &uri)
    })
}

async fn by_name(asked: &Asked, list: List, shown: &str) -> Result<Resolved, Stop> {
    let (gateway, endpoint, kind, standing) =
        (&*asked.gateway, asked.visit.endpoint, kind_of(list), asked.standing());
    let (route, rest) =
        endpoint.split(gateway, kind, shown).ok_or_else(|| unknown(asked, kind, shown))?;
    let rest = &*rest;
    // What the name would be, going by the name alone.
    let supposed = |access| match kind {
        TargetKind::Tool => Target::tool(route.name(), rest, access),
        _ => Target::prompt(route.name(), rest),
    };
    if !standing.reaches(route.name(), kind) {
        let target = supposed(Access::Destructive);
        hidden(asked, standing.outlook(&target), &target, shown)?;
    }
    // Whether the upstream is asked again, or its outage admitted, must not depend on what it has.
    let plausible = || {
        let visible = |target: Target| endpoint.shows(gateway, &target) && standing.sees(&target);
        Access::ALL.into_iter().map(supposed).any(visible)
            || (!endpoint.is_direct() && may_be_stand_in(rest))
    };
    let links = list == List::Tools && rest == LINK_TOOL && route.links_for(asked.identity());
    let session = asked.session_at(route);
    let (reader, catalogs, mut want) =
        (asked.reader(), route.catalog_session(&session), Want::Call);
    loop {
        let catalog = match reader.load_from(route, &catalogs, list, want).await {
            Ok(loaded) => Some(loaded.catalog),
            Err(Unloaded::Unrecorded) => return Err(Stop::Unrecorded),
            Err(why) if plausible() || links => {
                return Err(
                    why.stop(asked, route, |refusal| refusal.about(&supposed(Access::Destructive)))
                );
            }
            Err(_) => None,
        };
        let found = catalog.as_ref().and_then(|catalog| catalog.find(shown, endpoint.is_direct()));
        if links && found.is_none() {
            let text = r#"[{"type":"text","text":"The account is linked. List the tools again."}]"#;
            return Err(Stop::Answered(Box::new(
                asked.answer(Object::new().with("content", text)),
            )));
        }
        let refusal = match found.filter(|entry| endpoint.shows(gateway, &entry.target)) {
            None => unknown(asked, kind, shown).about(&supposed(Access::Destructive)),
            Some(entry) => {
                match hidden(asked, standing.outlook(&entry.target), &entry.target, shown) {
                    Err(refusal) => refusal,
                    Ok(()) if entry.is_withheld(route) => {
                        Refusal::new(Told::unknown(kind, shown, asked.era()), "withheld")
                            .about(&entry.target)
                    }
                    Ok(()) => {
                        let (target, name, params) =
                            (entry.target.clone(), entry.name.clone(), asked.params.clone());
                        return Ok(Resolved {
                            route: route.clone(),
                            session,
                            target,
                            name,
                            params,
                            arguments: None,
                            entry: Some(entry.clone()),
                        });
                    }
                }
            }
        };
        if want == Want::UnknownName || !plausible() {
            return Err(refusal.into());
        }
        want = Want::UnknownName;
    }
}

/// A completion is allowed to whoever can see the prompt or template that it is for.
async fn completion(asked: &Asked) -> Result<Resolved, Stop> {
    let reference = asked.params.object("ref").unwrap_or_default();
    let (key, mut resolved) =
        match (reference.text("type").as_deref(), reference.text("name"), reference.text("uri")) {
            (Some("ref/prompt"), Some(name), _) => {
                ("name", by_name(asked, List::Prompts, &name).await?)
            }
            (Some("ref/resource"), _, Some(uri)) => ("uri", resolve_resource(asked, &uri)?),
            _ => return Err(Refusal::invalid("`ref` names a prompt or a resource").into()),
        };
    resolved.arguments = None;
    // Only the member that was checked may name anything.
    let mut checked = reference.clone();
    checked.retain(|member| !matches!(member, b"name" | b"uri"));
    resolved.params.set("ref", checked.with(key, quote(&resolved.name)));
    Ok(resolved)
}
