//! Checking arguments against a tool's schema.

mod instance;
mod shapes;
mod spelling;

use serde_json::Value;

use crate::Node;
use instance::{Indexed, within};
use shapes::Shapes;
pub use spelling::{Spelling, same_but_for_case};

const SPARE_VISITS: usize = 200_000;
const VISITS_PER_VALUE: usize = 64;
const VISITS_TO_LOCATE: usize = 10_000;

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
        Shapes::of(schema).check_size()?;
        // `format` is an annotation in the default dialect, and servers treat it so in all.
        let options = jsonschema::options_for::<Indexed>().should_validate_formats(false);
        options.build(schema).map(Self).map_err(|error| error.to_string())
    }

    pub fn check(&self, arguments: Node<'_>) -> Result<(), Violation> {
        let general = |message: &str| Violation { message: message.into(), place: "/".into() };
        let visits = SPARE_VISITS + VISITS_PER_VALUE * arguments.count();
        match within(visits, || self.0.is_valid(arguments)) {
            Some(true) => return Ok(()),
            Some(false) => {}
            None => return Err(general("the arguments are too deeply nested to be checked")),
        }
        // Saying where costs memory for each branch that fails.
        let located = within(VISITS_TO_LOCATE, || {
            self.0.validate(arguments).err().map(|error| Violation {
                message: format!("arguments{}: {}", error.instance_path(), error.masked()),
                place: error.schema_path().to_string(),
            })
        });
        Err(located.flatten().unwrap_or_else(|| general("the arguments do not fit the schema")))
    }
}
