//! What the targets share: a second reading of JSON, by serde_json.

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;
use perpro_wire::{Json, Kind, Node, Object};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub const DEPTH: usize = 32;

/// JSON with its numbers as written and its members in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tree {
    Literal(String),
    Text(String),
    List(Vec<Tree>),
    Members(Vec<(String, Tree)>),
}

impl Tree {
    /// `None` also for a repeated key, a half surrogate, or nesting beyond [`DEPTH`].
    pub fn read(text: &[u8]) -> Option<Self> {
        Self::within(serde_json::from_str(str::from_utf8(text).ok()?).ok()?, DEPTH)
    }

    fn within(raw: &RawValue, room: usize) -> Option<Self> {
        let text = raw.get();
        Some(match text.as_bytes()[0] {
            b'"' => Self::Text(serde_json::from_str(text).ok()?),
            b'[' => {
                let room = room.checked_sub(1)?;
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                let items = items.into_iter().map(|item| Self::within(item, room));
                Self::List(items.collect::<Option<_>>()?)
            }
            b'{' => {
                let (room, mut seen) = (room.checked_sub(1)?, BTreeSet::new());
                let members = members(text)?.into_iter().map(|(key, value)| {
                    seen.insert(key.clone()).then_some((key, Self::within(value, room)?))
                });
                Self::Members(members.collect::<Option<_>>()?)
            }
            _ => Self::Literal(text.into()),
        })
    }

    pub fn of(node: Node<'_>) -> Self {
        let text = |node: Node<'_>| node.as_str().unwrap().into_owned();
        match node.kind() {
            Kind::Object => Self::Members(
                node.members().map(|(key, value)| (text(key), Self::of(value))).collect(),
            ),
            Kind::Array => Self::List(node.elements().map(Self::of).collect()),
            Kind::String => Self::Text(text(node)),
            _ => Self::Literal(String::from_utf8(node.raw().into()).unwrap()),
        }
    }

    pub fn of_object(object: Object) -> Self {
        Self::read(&Bytes::from(object)).unwrap()
    }

    /// `null` counts as absent.
    pub fn given(&self, key: &str) -> Option<&Self> {
        let Self::Members(members) = self else { return None };
        let (_, value) = members.iter().find(|(name, _)| name == key)?;
        Some(value).filter(|value| !value.is_null())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Literal(text) if text == "null")
    }

    /// The same value with its keys reversed, other spacing, and each character escaped.
    pub fn respelt(&self) -> String {
        let string = |text: &str| {
            let escapes: String =
                text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
            format!("\"{escapes}\"")
        };
        match self {
            Self::Literal(text) => text.clone(),
            Self::Text(text) => string(text),
            Self::List(items) => {
                format!("[ {}\n]", items.iter().map(Self::respelt).collect::<Vec<_>>().join("\t,"))
            }
            Self::Members(members) => {
                let member = |(key, value): &(String, Self)| string(key) + " : " + &value.respelt();
                format!(
                    "{{\r{} }}",
                    members.iter().rev().map(member).collect::<Vec<_>>().join(", ")
                )
            }
        }
    }
}

/// An object's members, repeated ones too.
pub fn members(text: &str) -> Option<Vec<(String, &RawValue)>> {
    struct All;

    impl<'de> Visitor<'de> for All {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    let mut reader = serde_json::Deserializer::from_str(text);
    reader.deserialize_map(All).ok().filter(|_| reader.end().is_ok())
}

pub fn json(text: &str) -> Option<Json> {
    Json::parse(text.to_owned().into(), DEPTH).ok()
}

/// The input as `N` lines. The last takes the rest, and missing ones are empty.
pub fn lines<const N: usize>(text: &str) -> [&str; N] {
    let mut lines = text.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default())
}

/// The first letter of the input, which picks a parser, and the text after the first line.
pub fn pick(data: &[u8]) -> Option<(u8, &str)> {
    Some((*data.first()?, str::from_utf8(data).ok()?.split_once('\n')?.1))
}
