//! What the sources' tools have in common.

use perpro_upstream::{Call, Fault, error_result};
use perpro_wire::Object;
use serde::Deserialize;
use serde_json::{Value, json};

/// Why a call has no result.
pub(crate) enum Failure {
    /// For the model. Nothing was changed.
    Told(String),
    Fault(Fault),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(crate) fn told<T>(text: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Told(text.into()))
}

pub(crate) fn cancelled() -> Failure {
    Fault::not_run("cancelled", "it was stopped, and changed nothing").into()
}

pub(crate) fn answer(result: Result<Object, Failure>) -> Result<Object, Fault> {
    result.or_else(|failure| match failure {
        Failure::Told(text) => Ok(error_result(&text)),
        Failure::Fault(fault) => Err(fault),
    })
}

pub(crate) fn arguments<'a, T: Deserialize<'a>>(call: &'a Call) -> Result<T, Failure> {
    serde_json::from_slice(&call.arguments)
        .or_else(|error| told(format!("The arguments cannot be used: {error}")))
}

pub(crate) fn define(name: &str, description: &str, properties: Value, required: &[&str]) -> Value {
    let reads = crate::KINDS.iter().any(|(_, reading)| reading.contains(&name));
    json!({
        "name": name,
        "description": description,
        "inputSchema": { "type": "object", "properties": properties, "required": required, "additionalProperties": false },
        "annotations": { "readOnlyHint": reads },
    })
}
