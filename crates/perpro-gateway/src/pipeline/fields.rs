//! The arguments and result fields that the operator chose to have recorded.

use bytes::Bytes;
use perpro_core::Limits;
use perpro_wire::{Json, Node, Object, elements, sse};
use serde_json::value::RawValue;

/// A longer value is left out.
const LONGEST_FIELD: usize = 1024;

pub(super) fn chosen(from: Node<'_>, names: &[String]) -> Option<Box<RawValue>> {
    let field = |name: &String| {
        let value = name.split('.').try_fold(from, Node::get).or_else(|| from.get(name))?;
        let value = match value.raw().len() {
            ..=LONGEST_FIELD => value.bytes(),
            length => format!(r#"{{"omitted_bytes":{length}}}"#).into(),
        };
        Some((Bytes::from(name.clone()), value))
    };
    let fields = Some(names.iter().filter_map(field).collect::<Object>())
        .filter(|fields| !fields.is_empty())?;
    let mut json = Vec::new();
    fields.write(&mut json);
    sse::unfold(&mut json);
    serde_json::from_slice(&json).ok()
}

/// From a tool's structured result, or from JSON in its text, which is where many servers put it.
pub(super) fn effect(result: &Object, names: &[String]) -> Option<Box<RawValue>> {
    names.first()?;
    let blocks = result.get("content").and_then(elements).unwrap_or_default();
    let texts = blocks
        .iter()
        .filter_map(|block| Some(Bytes::from(Object::parse(block)?.text("text")?.into_owned())));
    let mut documents = result.given("structuredContent").cloned().into_iter().chain(texts);
    documents
        .find_map(|raw| chosen(Json::parse(raw, Limits::CEILING.json_depth).ok()?.root(), names))
}
