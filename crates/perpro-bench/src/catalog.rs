//! The tools that the upstream offers.

use serde_json::{Value, json};

pub(crate) const READ_TOOL: &str = "echo";
pub(crate) const WRITE_TOOL: &str = "store";
/// Every other name in the large catalog starts with this, and a rule hides those.
pub(crate) const HIDDEN_PREFIX: &str = "admin_";
/// Every name in the large catalog has this, which tells it from other `name` members.
pub(crate) const LARGE_MARK: &str = "_records_";

pub(crate) fn small() -> Value {
    let tool = |name| tool(name, "Answers with the text that it is given.");
    json!([tool(READ_TOOL), tool(WRITE_TOOL)])
}

pub(crate) fn large() -> Value {
    let describe =
        |name: &str| format!("Finds the records of one project in the table {name}, by date.");
    large_names().map(|name| tool(&name, &describe(&name))).collect()
}

pub(crate) fn large_names() -> impl Iterator<Item = String> {
    (0..250).flat_map(|n| {
        [format!("search{LARGE_MARK}{n:03}"), format!("{HIDDEN_PREFIX}all{LARGE_MARK}{n:03}")]
    })
}

fn tool(name: &str, description: &str) -> Value {
    json!({
        "name": name,
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": {
                "project": { "type": "string" },
                "limit": { "type": "integer", "minimum": 1 },
                "text": { "type": "string" },
            },
            "required": ["project", "text"],
            "additionalProperties": false,
        },
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_large_catalog_has_the_size_that_the_targets_assume() {
        let catalog = super::large();
        assert_eq!(catalog.as_array().unwrap().len(), 500);
        assert_eq!(catalog.to_string().len() / 1000, 161);
    }
}
