//! Between JSON and PostgreSQL's text forms. No value passes through a binary number.

use perpro_wire::quote;
use postgres_types::{Kind, Type};
use serde_json::value::RawValue;

fn element(kind: &Type) -> Option<&Type> {
    // Boxes are parted by semicolons.
    match kind.kind() {
        Kind::Array(element) if *element != Type::BOX => Some(element),
        _ => None,
    }
}

fn is_json(kind: Option<&Type>) -> bool {
    matches!(kind, Some(&Type::JSON | &Type::JSONB))
}

pub(super) fn type_name(kind: &Type) -> String {
    element(kind).map_or_else(|| kind.name().to_owned(), |element| format!("{}[]", element.name()))
}

/// What has no exact form in every JSON reader is a string, as the server printed it.
pub(super) fn write(out: &mut String, text: &str, kind: Option<&Type>) {
    match kind {
        Some(&Type::BOOL) => out.push_str(if text == "t" { "true" } else { "false" }),
        // Not NaN or Infinity.
        Some(&Type::INT2 | &Type::INT4 | &Type::OID | &Type::FLOAT4 | &Type::FLOAT8)
            if text.ends_with(|c: char| c.is_ascii_digit()) =>
        {
            out.push_str(text)
        }
        _ if is_json(kind) => out.push_str(text),
        // One that does not count from 1 starts with its bounds, and stays a string.
        Some(kind)
            if let Some(element) = element(kind)
                && text.starts_with('{') =>
        {
            write_array(out, text, element)
        }
        _ => out.push_str(&String::from_utf8_lossy(&quote(text))),
    }
}

fn write_array(out: &mut String, literal: &str, element: &Type) {
    let (mut chars, mut item) = (literal.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        item.clear();
        match c {
            '{' => out.push('['),
            '}' => out.push(']'),
            ',' => out.push(','),
            '"' => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    item.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                write(out, &item, Some(element));
            }
            _ => {
                item.push(c);
                item.extend(std::iter::from_fn(|| chars.next_if(|c| !matches!(c, ',' | '}'))));
                if item == "NULL" { out.push_str("null") } else { write(out, &item, Some(element)) }
            }
        }
    }
}

/// `None` is NULL.
pub(super) fn parameter(value: &RawValue, kind: Option<&Type>) -> Option<String> {
    let json = value.get();
    match json.as_bytes().first() {
        Some(b'n') => None,
        _ if is_json(kind) => Some(json.to_owned()),
        Some(b'"') => serde_json::from_str(json).ok(),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let item = |item: &RawValue| match parameter(item, kind.and_then(element)) {
                None => "NULL".into(),
                Some(inner) if item.get().starts_with('[') && !is_json(kind.and_then(element)) => {
                    inner
                }
                Some(text) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
            };
            Some(format!("{{{}}}", items.into_iter().map(item).collect::<Vec<_>>().join(",")))
        }
        _ => Some(json.to_owned()),
    }
}
