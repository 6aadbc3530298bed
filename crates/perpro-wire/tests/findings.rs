//! Inputs that broke a property of a fuzz target.
#![cfg(test)]

use http::HeaderName;
use perpro_wire::Message;
use perpro_wire::mirror::Params;

#[test]
fn an_annotation_written_with_escapes_is_mirrored() {
    let schema = br#"{"properties":{"sku":{"x-mcp-\u0068eader":"Sku"}}}"#;
    assert!(Params::of(schema).unwrap().has(&HeaderName::from_static("mcp-param-sku")));
}

#[test]
fn an_array_is_not_a_message() {
    assert!(Message::parse(&r#"["2.0",1,null,null,{},null]"#.into()).is_none());
    assert!(Message::parse(&r#" {"jsonrpc":"2.0","id":1,"result":{}}"#.into()).is_some());
}
