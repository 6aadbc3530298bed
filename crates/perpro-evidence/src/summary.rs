//! A record in one line, for a list.

use jiff::Timestamp;
use perpro_core::Printable;
use perpro_wire::Object;

/// Each text is safe to print.
pub struct Summary {
    pub time: Timestamp,
    pub call: Option<String>,
    pub kind: String,
    pub who: String,
    pub about: String,
    pub result: String,
}

pub(crate) fn parse(line: &str) -> Object {
    Object::parse(&line.to_owned().into()).unwrap_or_default()
}

/// A string's text, or any other value's JSON.
pub(crate) fn shown(record: &Object, key: &str) -> Option<String> {
    let raw = record.given(key)?;
    Some(perpro_wire::text(raw).unwrap_or_else(|| String::from_utf8_lossy(raw)).into_owned())
}

/// The id comes first, since a name is the issuer's to choose and could imitate one.
pub(crate) fn named(record: &Object, id: &str, name: &str) -> Option<String> {
    let id = shown(record, id)?;
    Some(shown(record, name).map_or(id.clone(), |name| format!("{id} ({name})")))
}

impl Summary {
    /// Without `causes`, it has only what the caller was told.
    pub fn of(line: &str, causes: bool) -> Self {
        let record = parse(line);
        let text = |key| shown(&record, key);
        let printable =
            |text: Option<String>| Printable(text.as_deref().unwrap_or("-")).to_string();
        let result = [
            text("verdict"),
            text("outcome"),
            text(if causes { "cause" } else { "code" }),
            text("rule").filter(|_| causes).map(|rule| format!("rule {rule}")),
            text("approver").map(|approver| format!("approver {approver}")),
            text("effect"),
            text("count").map(|count| format!("{count} times")),
            record.is_true("more_values").then(|| "too many values to record".into()),
        ];
        Self {
            time: text("time").and_then(|time| time.parse().ok()).unwrap_or_default(),
            call: text("call").map(|call| Printable(call).to_string()),
            kind: printable(text("kind")),
            who: printable(named(&record, "subject", "name")),
            about: printable(
                ["tool", "prompt", "resource", "upstream", "method"].into_iter().find_map(text),
            ),
            result: printable(Some(result.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        }
    }
}
