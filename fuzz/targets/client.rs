//! What a client posts.
#![no_main]

use bytes::Bytes;
use perpro_fuzz::{DEPTH, Tree, json};
use perpro_wire::{Incoming, Json, Malformed, Node, Post, canonical, legible};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let body = Bytes::copy_from_slice(data);
    let (parsed, post) = (Json::parse(body.clone(), DEPTH), Post::parse(&body, DEPTH));
    let tree = Tree::read(data);
    assert_eq!(parsed.as_ref().ok().map(|json| Tree::of(json.root())), tree);
    let (Ok(parsed), Some(tree)) = (parsed, tree) else {
        return answerable(&post.err().unwrap());
    };
    digests(parsed.root(), &tree);
    shows(parsed.root(), &tree);
    match (post, &tree) {
        (Ok(Post::Batch(batch)), Tree::List(items)) => {
            assert_eq!(batch.len(), items.len());
            for (message, item) in batch.into_iter().zip(items) {
                message.map_or_else(|error| answerable(&error), |message| agrees(message, item));
            }
        }
        (Ok(Post::Batch(_)), _) => panic!("a batch is an array"),
        (Ok(Post::Single(message)), _) => agrees(message, &tree),
        (Err(error), _) => answerable(&error),
    }
});

fn digests(node: Node<'_>, tree: &Tree) {
    let form = |node| {
        let mut all = Vec::new();
        canonical(node, |bytes| all.extend_from_slice(bytes));
        all
    };
    let (own, respelt) = (form(node), json(&tree.respelt()).unwrap());
    assert_eq!(own, form(respelt.root()));
    // It can be read back, so no two values share it.
    let mut rest = own.as_slice();
    assert_eq!(decode(&mut rest), sorted(tree.clone()));
    assert!(rest.is_empty());
}

fn decode(form: &mut &[u8]) -> Tree {
    let tag = *form.split_off_first().unwrap();
    if matches!(tag, b's' | b'l') {
        let size = u32::from_le_bytes(form.split_off(..4).unwrap().try_into().unwrap());
        let text = String::from_utf8(form.split_off(..size as usize).unwrap().into()).unwrap();
        return if tag == b's' { Tree::Text(text) } else { Tree::Literal(text) };
    }
    let mut items = Vec::new();
    while !matches!(form[0], b']' | b'}') {
        items.push(decode(form));
    }
    let member = |pair: &[Tree]| match pair {
        [Tree::Text(key), value] => (key.clone(), value.clone()),
        _ => panic!("a member is a key and a value"),
    };
    match &[tag, *form.split_off_first().unwrap()] {
        b"[]" => Tree::List(items),
        b"{}" => Tree::Members(items.chunks(2).map(member).collect()),
        _ => panic!("the brackets do not match"),
    }
}

fn sorted(tree: Tree) -> Tree {
    match tree {
        Tree::List(items) => Tree::List(items.into_iter().map(sorted).collect()),
        Tree::Members(mut members) => {
            members.sort();
            Tree::Members(members.into_iter().map(|(key, value)| (key, sorted(value))).collect())
        }
        scalar => scalar,
    }
}

fn shows(node: Node<'_>, tree: &Tree) {
    let text = legible(node);
    let hides = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
            || matches!(c, '\u{fe00}'..='\u{fe0f}')
    };
    assert!(!text.contains(hides), "{text:?}");
    assert_eq!(Tree::read(text.replace("\\n\n", "\\n").as_bytes()).as_ref(), Some(tree));
}

/// The id goes into the answer as it is.
fn answerable(error: &Malformed) {
    if let Some(id) = &error.id {
        serde_json::from_slice::<serde::de::IgnoredAny>(id).unwrap();
    }
}

fn agrees(message: Incoming, tree: &Tree) {
    let Tree::Members(envelope) = tree else { panic!("a message is an object") };
    for field in ["jsonrpc", "id", "method", "params"] {
        assert!(envelope.iter().all(|(key, _)| key == field || !key.eq_ignore_ascii_case(field)));
    }
    assert_eq!(tree.given("jsonrpc"), Some(&Tree::Text("2.0".into())));
    let empty = Tree::Members(Vec::new());
    let params = tree.given("params").unwrap_or(&empty);
    match message {
        Incoming::Request(request) => {
            assert_eq!(Tree::read(&request.id).as_ref(), tree.given("id"));
            assert_eq!(Some(&Tree::Text(request.method)), tree.given("method"));
            assert_eq!(&Tree::of_object(request.meta), params.given("_meta").unwrap_or(&empty));
            // The rules see the bytes that are forwarded.
            let seen = request.arguments.node();
            assert_eq!(seen.raw(), request.params.given("arguments").map_or(&b"{}"[..], |raw| raw));
            assert_eq!(&Tree::of(seen), params.given("arguments").unwrap_or(&empty));
            let Tree::Members(mut rest) = params.clone() else { panic!("params are an object") };
            rest.retain(|(key, _)| key != "_meta");
            assert_eq!(Tree::of_object(request.params), Tree::Members(rest));
        }
        Incoming::Notification(notice) => {
            assert_eq!(tree.given("id"), None);
            assert_eq!(Some(&Tree::Text(notice.method.into())), tree.given("method"));
            assert_eq!(&Tree::of_object(notice.params), params);
        }
        Incoming::Response { id, reply } => {
            assert_eq!(Tree::read(&id).as_ref(), tree.given("id"));
            let field = if reply.is_ok() { "result" } else { "error" };
            let sent = tree.given(field).filter(|sent| matches!(sent, Tree::Members(_)));
            assert_eq!(&Tree::of_object(reply.unwrap_or_else(|e| e)), sent.unwrap_or(&empty));
        }
    }
}
