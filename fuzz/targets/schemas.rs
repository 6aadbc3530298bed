//! A tool's schema on the first line, and arguments after it.
#![no_main]

use http::HeaderMap;
use perpro_fuzz::{Tree, json, lines};
use perpro_wire::mirror::{self, Params};
use perpro_wire::{Node, Schema, Spelling, same_but_for_case};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    run(data);
});

fn run(data: &[u8]) -> Option<()> {
    // serde_json reads a key that starts like this as a marker of its own.
    let text = str::from_utf8(data).ok().filter(|text| !text.contains("$serde_json"))?;
    let [source, given] = lines(text);
    let (schema, arguments) = (serde_json::from_str(source).ok()?, json(given)?);
    let respelt = json(&Tree::of(arguments.root()).respelt()).unwrap();
    let value = serde_json::from_str(given).ok();
    let nodes = [arguments.root(), respelt.root()];
    spelling(&schema, nodes, value.as_ref());
    params(source, nodes);
    validates(&schema, nodes, value.as_ref())
}

/// Reading in place gives the answer that the validator gives on a `Value`.
fn validates(schema: &Value, nodes: [Node<'_>; 2], value: Option<&Value>) -> Option<()> {
    let ours = Schema::compile(schema).ok()?;
    let [fits, respelt_fits] = nodes.map(|node| match ours.check(node) {
        Err(violation) if violation.message.ends_with("too deeply nested to be checked") => None,
        answer => Some(answer.is_ok()),
    });
    assert_eq!(fits?, respelt_fits?);
    let plain = jsonschema::options().should_validate_formats(false).build(schema).unwrap();
    assert_eq!(fits?, plain.is_valid(value?));
    Some(())
}

fn keys(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(members) => {
            members.iter().flat_map(|(key, value)| [vec![&**key], keys(value)].concat()).collect()
        }
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        _ => Vec::new(),
    }
}

fn spelling(schema: &Value, nodes: [Node<'_>; 2], value: Option<&Value>) {
    let (spelling, known) = (Spelling::of(schema), keys(schema));
    let [passes, respelt_passes] = nodes.map(|node| spelling.check(node).is_ok());
    assert_eq!(passes, respelt_passes);
    if let (false, Some(value)) = (passes, value) {
        let alike = |key: &str| known.iter().any(|own| *own != key && same_but_for_case(own, key));
        assert!(keys(value).into_iter().any(alike));
    }
    let properties = schema.get("properties").and_then(Value::as_object);
    for name in properties.into_iter().flat_map(|properties| properties.keys()).take(4) {
        for other in [name.to_ascii_uppercase(), name.replace('s', "ſ").replace('k', "\u{212a}")] {
            let arguments = json(&serde_json::json!({ &other: 0 }).to_string()).unwrap();
            assert!(known.contains(&&*other) || spelling.check(arguments.root()).is_err());
        }
    }
}

fn params(source: &str, [node, respelt]: [Node<'_>; 2]) {
    let read = |source: &str| Params::of(source.as_bytes()).ok();
    let headers = |params: &Params| params.headers(node).collect::<HeaderMap>();
    let params = read(source);
    if let Some(tree) = Tree::read(source.as_bytes()) {
        assert_eq!(params.as_ref().map(headers), read(&tree.respelt()).as_ref().map(headers));
    }
    let Some(params) = params else { return };
    let sent = headers(&params);
    params.check(&sent, node).unwrap();
    params.check(&sent, respelt).unwrap();
    for (name, value) in &sent {
        let (mut missing, mut doubled, mut changed) = (sent.clone(), sent.clone(), sent.clone());
        missing.remove(name);
        doubled.append(name, value.clone());
        changed.insert(name, mirror::encode(&format!("{}1", value.to_str().unwrap())));
        assert!([missing, doubled, changed].iter().all(|wrong| params.check(wrong, node).is_err()));
    }
}
