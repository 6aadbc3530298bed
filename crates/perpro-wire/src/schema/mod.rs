//! Checking arguments against a tool's schema.

mod instance;
mod spelling;

use serde_json::Value;

use crate::Node;
use instance::Indexed;
pub use spelling::Spelling;
pub(crate) use spelling::same_but_for_case;

/// Why arguments do not fit. Neither field holds one of their values.
#[derive(Debug)]
pub struct Violation {
    /// For the caller. It may name their keys.
    pub message: String,
    /// For the evidence: the place in the schema alone.
    pub place: String,
}

pub struct Schema(jsonschema::Validator<Indexed>);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        // `format` is an annotation in the default dialect, and servers treat it so in all.
        let options = jsonschema::options_for::<Indexed>().should_validate_formats(false);
        options.build(schema).map(Self).map_err(|error| error.to_string())
    }

    pub fn check(&self, arguments: Node<'_>) -> Result<(), Violation> {
        self.0.validate(arguments).map_err(|error| Violation {
            message: format!("arguments{}: {}", error.instance_path(), error.masked()),
            place: error.schema_path().to_string(),
        })
    }
}
