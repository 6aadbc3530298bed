//! What an upstream sends, and how it is passed on.
#![no_main]

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use perpro_fuzz::{Tree, lines, members};
use perpro_wire::{Abilities, Capabilities, Level, Message, Object};
use perpro_wire::{array, elements, mirror, quote, sse, text};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let raw = Bytes::copy_from_slice(data);
    object(&raw);
    message(&raw);
    capabilities(&raw);
    if let Some(items) = elements(&raw) {
        assert_eq!(elements(&array(items.clone())), Some(items));
    }
    if let Some(level) = Level::parse(data) {
        assert_eq!(Level::parse(&level.encode()), Some(level));
    }
    if let Some(tree) = Tree::read(data) {
        let (start, end) = (raw.slice(..raw.len() / 2), raw.slice(raw.len() / 2..));
        let event = sse::event(&[start, end]);
        let line = event.strip_prefix(&*sse::START).unwrap().strip_suffix(b"\n\n").unwrap();
        assert!(is_one_line(line));
        assert_eq!(Tree::read(line), Some(tree));
    }
    if let Ok(plain) = str::from_utf8(data) {
        assert_eq!(text(&quote(plain)).as_deref(), Some(plain));
        headers(plain);
    }
});

fn is_one_line(text: &[u8]) -> bool {
    !text.contains(&b'\n') && !text.contains(&b'\r')
}

fn pairs(object: Object) -> Vec<(Bytes, Bytes)> {
    object.into_iter().collect()
}

fn expected_pairs(raw: &[u8]) -> Option<Vec<(Bytes, Bytes)>> {
    let members = members(str::from_utf8(raw).ok()?)?.into_iter();
    Some(members.map(|(key, value)| (key.into(), value.get().to_owned().into())).collect())
}

fn object(raw: &Bytes) {
    let (object, expected) = (Object::parse(raw), expected_pairs(raw));
    assert_eq!(object.clone().map(pairs), expected);
    let (Some(mut object), Some(mut expected)) = (object, expected) else { return };
    assert_eq!(expected_pairs(&Bytes::from(object.clone())).unwrap(), expected);

    // A key that is set leaves no second copy for another reader to pick.
    object.edit("result", |result| result.set("_meta", "{}"));
    object.edit_each("result", |item| drop(item.remove("name")));
    object.set("id", "7");
    let mut edited = expected_pairs(&Bytes::from(object)).unwrap();
    let ids: Vec<_> = edited.extract_if(.., |(key, _)| key == "id").collect();
    assert_eq!(ids, [("id".into(), "7".into())]);
    for members in [&mut edited, &mut expected] {
        members.retain(|(key, _)| key != "id" && key != "result");
    }
    assert_eq!(edited, expected);
}

fn message(raw: &Bytes) {
    let Some(message) = Message::parse(raw) else { return };
    assert!(raw.trim_ascii_start().starts_with(b"{"), "a message is an object");
    let encoded = Bytes::from(message.encode());
    assert_eq!(Message::parse(&encoded).unwrap().encode(), encoded);
    let line = message.encode_line();
    assert!(is_one_line(line.strip_suffix(b"\n").unwrap()));
    assert_eq!(Tree::read(&line), Tree::read(&encoded));

    let (Some(sent), Some(passed)) = (Tree::read(raw), Tree::read(&encoded)) else { return };
    let field = match message {
        Message::Response { reply: Ok(_), .. } => "result",
        Message::Response { reply: Err(_), .. } => "error",
        _ => "params",
    };
    let empty = Tree::Members(Vec::new());
    assert_eq!(passed.given("id"), sent.given("id"));
    assert_eq!(passed.given("method"), sent.given("method"));
    assert_eq!(passed.given(field).unwrap(), sent.given(field).unwrap_or(&empty));
}

fn capabilities(raw: &Bytes) {
    let Some(own) = Capabilities::parse(raw) else { return };
    let read = |written: &Capabilities| Capabilities::parse(written.raw()).unwrap().abilities();
    assert_eq!(read(&Capabilities::of(own.abilities())), own.abilities());
    for abilities in [Abilities::NONE, own.abilities(), Abilities::ALL] {
        let session = own.for_session(abilities);
        assert_eq!(read(&session), abilities);
        assert!(!session.has_tasks());
    }
}

fn headers(input: &str) {
    let says = |value: &HeaderValue, body: &str| {
        let headers = HeaderMap::from_iter([(mirror::NAME, value.clone())]);
        mirror::expect(&headers, &mirror::NAME, body).is_ok()
    };
    let encoded = mirror::encode(input);
    assert!(says(&encoded, input));
    // HTTP drops the spaces around a value.
    assert_eq!(encoded.as_bytes().trim_ascii(), encoded.as_bytes());

    let [header, body] = lines(input);
    if let Ok(value) = HeaderValue::from_str(header) {
        let wrapped = format!("=?base64?{}?=", BASE64_STANDARD.encode(body));
        assert!(!says(&value, body) || header == body || header == wrapped);
        assert_eq!(says(&mirror::encode(header), body), header == body);
    }
}
