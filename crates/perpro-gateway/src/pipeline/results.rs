//! The settle step: records the outcome, and puts the answer in the form of the client's era.

use http::StatusCode;
use perpro_evidence::Outcome;
use perpro_policy::TargetKind;
use perpro_upstream::{Fault, Response};
use perpro_wire::{Abilities, Era, Method, Object, RpcError, Version, elements, meta, quote};

use super::Resolved;
use super::flight::Flight;
use super::rounds::input_request;
use crate::asked::{Asked, upstream_meta};
use crate::refusal::{Stop, Told};
use crate::{Final, Via};

pub(super) enum Settled {
    Answer(Final),
    /// The result that says what is wanted.
    InputRequired(Object),
}

pub(super) fn settle(
    asked: &Asked,
    resolved: &Resolved,
    method: Method,
    flight: &mut Flight,
    response: Response,
) -> Result<Settled, Stop> {
    asked.step("settle");
    let Response { reply, status, era } = response;
    let mut result = match reply {
        Ok(result) => result,
        Err(error) => {
            return failure(
                asked,
                resolved,
                method,
                flight,
                error,
                status.filter(|_| era == asked.era()),
            );
        }
    };
    let receipt = &mut flight.receipt;

    let kind = result.text("resultType").filter(|_| era == Era::New);
    match kind.as_deref() {
        Some("input_required") if method.takes_input() => {
            receipt.settle(Outcome::InputRequired, None);
            return Ok(Settled::InputRequired(result));
        }
        Some("task") if method == Method::CallTool && asked.era() == Era::New => {
            let unusable = || Fault::unknown("not_mcp", "it started a task without a usable id");
            let handle = super::tasks::seal_task(asked, resolved, &result)
                .ok_or_else(|| receipt.fail(&unusable()))?;
            result.set("taskId", quote(&handle));
            receipt.settle(Outcome::TaskStarted, None);
        }
        Some("input_required" | "task") => {
            return Err(receipt.fail(&Fault::unknown(
                "not_mcp",
                "it gave a kind of result that was not asked for",
            )));
        }
        _ if method == Method::GetTask => {
            receipt.answered(&result, result.object("result").as_ref())
        }
        _ => receipt.answered(&result, Some(&result)),
    }
    match (era, asked.era()) {
        (Era::New, Era::Old) => {
            result.retain(|key| !matches!(key, b"resultType" | b"ttlMs" | b"cacheScope"))
        }
        // In the old era the key means nothing, so it must not start to.
        (Era::Old, Era::New) => _ = result.remove("resultType"),
        _ => {}
    }
    let result = match method {
        Method::GetTask | Method::UpdateTask | Method::CancelTask => super::show_task(
            asked,
            resolved,
            &asked.params.text("taskId").unwrap_or_default(),
            result,
        ),
        _ => adapt(asked, resolved, method, result),
    };
    Ok(Settled::Answer(Final::new(
        StatusCode::OK,
        Some(asked.id.clone()),
        Ok(stamp(asked, resolved, result)),
    )))
}

/// `status` is the upstream's, if the client's era would expect the same.
fn failure(
    asked: &Asked,
    resolved: &Resolved,
    method: Method,
    flight: &mut Flight,
    mut error: Object,
    status: Option<StatusCode>,
) -> Result<Settled, Stop> {
    let code: i64 = error.number("code").unwrap_or_default();
    let data = error.object("data").unwrap_or_default();
    let links = data.get("elicitations").and_then(elements).unwrap_or_default();
    if code == RpcError::URL_ELICITATION && asked.era() == Era::New {
        if method.takes_input()
            && !links.is_empty()
            && asked.capabilities.abilities().covers(Abilities::URL)
        {
            let link = |(place, link)| {
                (
                    format!("link-{place}").into(),
                    input_request("elicitation/create", Object::parse(link).unwrap_or_default()),
                )
            };
            flight.receipt.settle(Outcome::InputRequired, None);
            return Ok(Settled::InputRequired(
                Object::new()
                    .with("inputRequests", (1..).zip(&links).map(link).collect::<Object>()),
            ));
        }
        let needs = Object::new().with("requiredCapabilities", r#"{"elicitation":{"url":{}}}"#);
        let error =
            RpcError::new(RpcError::MISSING_CAPABILITY, "The server needs the user to open a link")
                .with_data(needs);
        return Err(Stop::Settled(
            flight.receipt.settle(Outcome::Failed, Some("upstream_error")),
            Told::error(error),
        ));
    }
    let call = flight.receipt.settle(Outcome::Failed, Some("upstream_error"));
    match (method, code) {
        // A hidden resource is answered by the gateway, so a missing one must be too.
        (Method::ReadResource, RpcError::RESOURCE_NOT_FOUND | RpcError::INVALID_PARAMS) => {
            let shown = asked.params.text("uri").unwrap_or_default();
            return Err(Stop::Settled(
                call,
                Told::unknown(TargetKind::Resource, &shown, asked.era()),
            ));
        }
        // The gateway offers completions for all of its upstreams.
        (Method::Complete, RpcError::METHOD_NOT_FOUND) => {
            let nothing =
                stamp(asked, resolved, Object::new().with("completion", r#"{"values":[]}"#));
            return Ok(Settled::Answer(Final::new(
                StatusCode::OK,
                Some(asked.id.clone()),
                Ok(nothing),
            )));
        }
        (_, RpcError::RESOURCE_NOT_FOUND) if asked.era() == Era::New => {
            error.set("code", RpcError::INVALID_PARAMS.to_string())
        }
        _ => {}
    }
    if data.get(meta::REFUSAL).is_some() {
        error.edit("data", |data| _ = data.remove(meta::REFUSAL));
    }
    let status = match asked.era() {
        // There a status is the gateway's word that nothing ran.
        _ if matches!(asked.visit.via, Via::Invoke(_)) => StatusCode::OK,
        Era::New => status.unwrap_or(RpcError::status(code)),
        // To an older client, 404 means that its session is gone.
        Era::Old => {
            status.filter(|status| *status != StatusCode::NOT_FOUND).unwrap_or(StatusCode::OK)
        }
    };
    Ok(Settled::Answer(Final::new(status, Some(asked.id.clone()), Err(error))))
}

/// Says whose identity the upstream saw. An upstream cannot say that, or claim a refusal, itself.
pub(super) fn stamp(asked: &Asked, resolved: &Resolved, result: Object) -> Object {
    let theirs = upstream_meta(&result);
    asked.complete(
        result,
        theirs
            .with(meta::POSTURE, quote(resolved.route.posture(Some(&asked.visit.caller)).as_str())),
    )
}

/// Makes the URIs in a result work at this endpoint, and leaves out what the client cannot read.
pub(super) fn adapt(
    asked: &Asked,
    resolved: &Resolved,
    method: Method,
    mut result: Object,
) -> Object {
    let endpoint = asked.visit.endpoint;
    let show = |holder: &mut Object| {
        if let Some(uri) = holder.text("uri").filter(|_| !endpoint.is_direct()) {
            holder.set("uri", quote(&endpoint.show_uri(resolved.route.name(), &uri)));
        }
    };
    let knows_links = asked.version > Version::V20250326;
    let block = |block: &mut Object| match block.text("type").as_deref() {
        Some("resource") => block.edit("resource", show),
        Some("resource_link") => {
            show(block);
            if !knows_links {
                let text = format!("Resource: {}", block.text("uri").unwrap_or_default());
                *block = Object::new().with("type", r#""text""#).with("text", quote(&text));
            }
        }
        _ => {}
    };
    // Most results hold no resource, and are not opened.
    let refers = |result: &Object, key| {
        (!endpoint.is_direct() || !knows_links)
            && result.get(key).is_some_and(|raw| memchr::memmem::find(raw, br#""uri""#).is_some())
    };
    match method {
        Method::CallTool if refers(&result, "content") => result.edit_each("content", block),
        Method::GetPrompt if refers(&result, "messages") => {
            result.edit_each("messages", |message| message.edit("content", block))
        }
        Method::ReadResource if refers(&result, "contents") => result.edit_each("contents", show),
        _ => {}
    }
    if asked.era() == Era::Old
        && result.get("structuredContent").is_some_and(|content| !content.starts_with(b"{"))
    {
        result.remove("structuredContent");
    }
    if method == Method::ReadResource { asked.private(result) } else { result }
}
