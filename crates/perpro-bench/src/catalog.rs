//! The tools that the upstream offers.

use serde_json::{Value, json};

pub(crate) const READ_TOOL: &str = "echo";
pub(crate) const WRITE_TOOL: &str = "store";
/// Every other name in the large catalog starts with this, and a rule hides those.
pub(crate) const HIDDEN_PREFIX: &str = "admin_";
/// Every name in the large catalog has this, which tells it from other `name` members.
pub(crate) const LARGE_MARK: &str = "_records_";
/// Takes any JSON as `data`.
pub(crate) const NESTED_TOOL: &str = "search_nested";
/// Answers with more than a result may hold.
pub(crate) const FLOOD_TOOL: &str = "flood";
/// How many tools of a sized catalog come before the numbered ones.
pub(crate) const FIXED_TOOLS: usize = 4;

pub(crate) fn sized(count: usize) -> Value {
    let mut nested = tool(NESTED_TOOL, "Takes any data.");
    if let Some(Value::Object(properties)) = nested.pointer_mut("/inputSchema/properties") {
        properties.insert("data".to_owned(), json!({}));
    }
    let names = [READ_TOOL, WRITE_TOOL, FLOOD_TOOL].map(String::from).into_iter();
    let names = names.chain((FIXED_TOOLS..count).map(sized_name));
    let describe = |name: String| tool(&name, &format!("Finds the records in the table {name}."));
    names.map(describe).chain([nested]).collect()
}

pub(crate) fn sized_name(n: usize) -> String {
    format!("search_table_{n:05}")
}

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
