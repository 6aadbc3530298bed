//! PostgreSQL's text forms and S3's keys. The first line says which.
#![no_main]

use std::path::Path;

use perpro_core::Name;
use perpro_fuzz::{Tree, lines, pick};
use perpro_settings::{Document, Field, Notes, Value};
use postgres_types::Type;

#[path = "../../crates/perpro-sources/src/s3/prefix.rs"]
mod prefix;
#[allow(dead_code)]
#[path = "../../crates/perpro-sources/src/postgres/values.rs"]
mod values;

// All that `prefix` needs of the broker.
extern crate self as perpro_broker;
type SessionPolicy = std::sync::Arc<dyn Fn(&Name) -> String + Send + Sync>;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = match pick(data) {
        Some((b'p', text)) => parameter(text),
        Some((b'c', text)) => column(text),
        Some((b'k', text)) => key(text),
        Some((b'w', text)) => workspaces(lines(text)),
        _ => None,
    }
});

fn written(text: &str, kind: &Type) -> Option<Tree> {
    let mut out = String::new();
    values::write(&mut out, text, Some(kind));
    Tree::read(out.as_bytes())
}

fn parameter(text: &str) -> Option<()> {
    let tree = Tree::read(text.as_bytes())?;
    let raw = serde_json::from_str(text).unwrap();
    let back = |kind: Type| written(&values::parameter(raw, Some(&kind))?, &kind);
    assert_eq!(back(Type::JSONB).as_ref(), Some(&tree).filter(|_| !tree.is_null()));
    let expected = as_text(&tree, text);
    if !matches!(tree, Tree::List(_)) {
        assert_eq!(back(Type::TEXT), Some(expected).filter(|_| !tree.is_null()));
        return None;
    }
    assert_eq!(back(Type::TEXT_ARRAY).as_ref(), Some(&expected));
    assert_eq!(written(&printed(&expected), &Type::TEXT_ARRAY), Some(expected));
    assert_eq!(back(Type::JSONB_ARRAY).as_ref(), Some(&tree));
    if is_numeric(&tree) {
        assert_eq!(back(Type::FLOAT8_ARRAY).as_ref(), Some(&tree));
    }
    Some(())
}

/// As `text`, a number or an object is the JSON that was written.
fn as_text(tree: &Tree, source: &str) -> Tree {
    match tree {
        Tree::List(items) => {
            let raw: Vec<&serde_json::value::RawValue> = serde_json::from_str(source).unwrap();
            Tree::List(items.iter().zip(raw).map(|(item, raw)| as_text(item, raw.get())).collect())
        }
        _ if tree.is_null() || matches!(tree, Tree::Text(_)) => tree.clone(),
        _ => Tree::Text(source.trim().into()),
    }
}

fn is_numeric(tree: &Tree) -> bool {
    match tree {
        Tree::List(items) => items.iter().all(is_numeric),
        Tree::Literal(text) => text != "true" && text != "false",
        _ => false,
    }
}

/// As the server prints an array: with quotes only where they are needed.
fn printed(tree: &Tree) -> String {
    let special = |c: char| "{},\"\\ \t\n\r\x0b\x0c".contains(c);
    match tree {
        Tree::List(items) => {
            format!("{{{}}}", items.iter().map(printed).collect::<Vec<_>>().join(","))
        }
        Tree::Text(text)
            if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(special) =>
        {
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
        }
        Tree::Text(text) => text.clone(),
        _ => "NULL".into(),
    }
}

fn column(text: &str) -> Option<()> {
    for kind in [Type::TEXT, Type::INT8, Type::NUMERIC, Type::BOX_ARRAY] {
        assert_eq!(written(text, &kind), Some(Tree::Text(text.into())));
    }
    // No server prints a broken array, so for one it is enough not to panic.
    for kind in [Type::TEXT_ARRAY, Type::BOOL_ARRAY, Type::INT4_ARRAY, Type::JSON_ARRAY] {
        written(text, &kind);
    }
    Some(())
}

/// Neither a URL parser nor a file system moves a plain key.
fn key(key: &str) -> Option<()> {
    prefix::is_plain(key).then_some(())?;
    let escaped = key.replace('%', "%25").replace('?', "%3F").replace('#', "%23");
    let url = url::Url::parse(&format!("https://example.com/bucket/{escaped}")).unwrap();
    assert!(url.path().starts_with("/bucket/"));
    assert_eq!(url.path().matches('/').count(), key.matches('/').count() + 2);
    let parts = Path::new(key).components().map(|part| match part {
        std::path::Component::Normal(name) => name.to_str().unwrap(),
        other => panic!("{other:?} leads away"),
    });
    assert_eq!(parts.collect::<Vec<_>>().join("/"), key.strip_suffix('/').unwrap_or(key));
    Some(())
}

fn workspaces([template, one, other]: [&str; 3]) -> Option<()> {
    let names = [Name::new(one).ok()?, Name::new(other).ok()?];
    let document = Document { name: "variable".into(), base: Path::new(".").into() };
    let (value, notes) = (Value::variable(template.into(), document), Notes::default());
    let prefix = prefix::Prefix::read(&Field::root(&value, &notes), &names)?;
    let [own, others] = names.each_ref().map(|name| prefix.of(name));
    if one != other && template.contains("{workspace}") {
        assert!(!others.starts_with(&own), "one workspace's keys lie within another's");
    }
    let policy = prefix.policy("bucket", true).unwrap()(&names[0]);
    let policy: serde_json::Value = serde_json::from_str(&policy).unwrap();
    assert_eq!(policy["Statement"][0]["Resource"][0], format!("arn:aws:s3:::bucket/{own}*"));
    assert!(own.ends_with('/') && !own.contains(['*', '?', '$']));
    Some(())
}
