//! The `Mcp-*` headers, which repeat parts of a request's body.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::{Kind, Node, RpcError};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const PARAM_PREFIX: &str = "mcp-param-";

const ANNOTATION: &str = "x-mcp-header";

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    let value = match plain {
        true => HeaderValue::from_str(text),
        false => HeaderValue::try_from(format!("=?base64?{}?=", BASE64_STANDARD.encode(text))),
    };
    value.unwrap_or_else(|_| HeaderValue::from_static(""))
}

fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match wrapped(text) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
        }
        None => Some(text.into()),
    }
}

fn check(
    headers: &HeaderMap,
    name: &HeaderName,
    agrees: impl FnOnce(Option<&str>) -> bool,
) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    let agreed = match (values.next(), values.next()) {
        (None, _) => agrees(None),
        (Some(value), None) => decode(value).is_some_and(|text| agrees(Some(&text))),
        _ => false,
    };
    agreed.then_some(()).ok_or_else(|| {
        let message = format!("The {name} header is missing or does not match the body");
        RpcError::new(RpcError::HEADER_MISMATCH, message)
    })
}

/// Checks that the header is there once, and says what the body says.
pub fn expect(headers: &HeaderMap, name: &HeaderName, body: &str) -> Result<(), RpcError> {
    check(headers, name, |header| header == Some(body))
}

/// The arguments that a tool's schema asks to have mirrored, each with its path.
#[derive(Debug, Default)]
pub struct Params(Vec<(HeaderName, Vec<String>)>);

impl Params {
    /// Fails for a schema whose tool the specification says to leave out.
    pub fn of(schema: &[u8]) -> Result<Self, &'static str> {
        let mut params = Self::default();
        let holds = |text: &str| memchr::memmem::find(schema, text.as_bytes()).is_some();
        // The key may be written with escapes.
        if holds(ANNOTATION) || holds(r"\u00") {
            let schema = serde_json::from_slice(schema).map_err(|_| "its schema cannot be read")?;
            params.collect(&schema, Some(Vec::new()))?;
        }
        Ok(params)
    }

    /// `path` is `None` once the way here has left `properties`.
    fn collect(&mut self, schema: &Value, path: Option<Vec<String>>) -> Result<(), &'static str> {
        let members = match schema {
            Value::Object(members) => members,
            Value::Array(items) => {
                return items.iter().try_for_each(|item| self.collect(item, None));
            }
            _ => return Ok(()),
        };
        for (keyword, value) in members {
            match (keyword.as_str(), value) {
                (ANNOTATION, _) => self.add(value, schema, path.clone())?,
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        let deeper =
                            path.as_deref().map(|path| [path, std::slice::from_ref(name)].concat());
                        self.collect(property, deeper)?;
                    }
                }
                ("default" | "const" | "enum" | "examples", _) => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        name: &Value,
        schema: &Value,
        path: Option<Vec<String>>,
    ) -> Result<(), &'static str> {
        let path = path.filter(|path| !path.is_empty());
        let path = path.ok_or("x-mcp-header is on something other than a property")?;
        let name = name.as_str().filter(|name| !name.is_empty());
        let header = name.and_then(|name| HeaderName::try_from([PARAM_PREFIX, name].concat()).ok());
        let header = header.ok_or("x-mcp-header is not a header name")?;
        let types = match schema.get("type") {
            Some(Value::Array(types)) => types.as_slice(),
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        let simple =
            |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean" | "null"));
        if !types.iter().all(simple) {
            return Err("x-mcp-header is on a property that is not a string, integer or boolean");
        }
        if self.has(&header) {
            return Err("two properties have the same x-mcp-header");
        }
        self.0.push((header, path));
        Ok(())
    }

    pub fn has(&self, header: &HeaderName) -> bool {
        self.0.iter().any(|(name, _)| name == header)
    }

    fn values<'a>(
        &'a self,
        arguments: Node<'a>,
    ) -> impl Iterator<Item = (&'a HeaderName, Option<Node<'a>>)> {
        self.0.iter().map(move |(header, path)| {
            let value = path.iter().try_fold(arguments, |node, key| node.get(key));
            (
                header,
                value.filter(|value| {
                    matches!(value.kind(), Kind::String | Kind::Number | Kind::Bool)
                }),
            )
        })
    }

    pub fn headers<'a>(
        &'a self,
        arguments: Node<'a>,
    ) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        self.values(arguments)
            .filter_map(|(header, value)| Some((header.clone(), encode(&spell(value?)))))
    }

    pub fn check(&self, headers: &HeaderMap, arguments: Node<'_>) -> Result<(), RpcError> {
        self.values(arguments).try_for_each(|(name, value)| {
            check(headers, name, |header| match (header, value) {
                (Some(header), Some(value)) if value.kind() == Kind::Number => {
                    whole(header) == spell(value)
                }
                (header, value) => header == value.map(spell).as_deref(),
            })
        })
    }
}

fn spell(value: Node<'_>) -> Cow<'_, str> {
    let number = value.as_number().map(|digits| whole(digits).into());
    number.or_else(|| value.as_str()).unwrap_or_else(|| String::from_utf8_lossy(value.raw()))
}

/// `42.0` is `42`.
fn whole(digits: &str) -> &str {
    match digits.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => digits,
    }
}
