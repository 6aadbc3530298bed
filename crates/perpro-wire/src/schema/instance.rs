//! Lets the validator read a [`Node`] in place, so that it sees what is forwarded.

use std::borrow::Cow;
use std::cell::Cell;

use bytes::Bytes;
use jsonschema::JsonType;
use jsonschema::json::{self, NodeIdentity};
use serde_json::{Number, Value};

use crate::json::{Elements, Members};
use crate::{Arguments, Json, Kind, Node, quote};

pub(super) struct Indexed;

thread_local! {
    /// How many more values the validator may open. It has no limit of its own, and a recursive
    /// schema can make its work exponential.
    static VISITS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// `None` if `work` needed more visits. From then on it was shown empty objects and arrays.
pub(super) fn within<T>(visits: usize, work: impl FnOnce() -> T) -> Option<T> {
    VISITS_LEFT.set(visits);
    Some(work()).filter(|_| VISITS_LEFT.get() > 0)
}

fn visit() -> bool {
    VISITS_LEFT.replace(VISITS_LEFT.get().saturating_sub(1)) > 0
}

pub(super) struct Counted<I>(I);

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next().filter(|_| visit())
    }
}

impl json::Json for Indexed {
    type Node<'a> = Node<'a>;
    type PreparedKey = Box<str>;
    type StringBuffer = ();

    // A look-up is itself a pass over the members.
    const KEYS_PER_LOOKUP: usize = 1024;
    const MEMBERS_PER_PROPERTY: usize = 1024;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, f: impl FnOnce(Node<'_>) -> T) -> T {
        let literal: Bytes = quote(string);
        match Json::parse(literal, 0) {
            Ok(json) => f(json.root()),
            Err(_) => f(Arguments::NONE.node()),
        }
    }
}

impl<'a> json::Node<'a, Indexed> for Node<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Number;

    fn as_object(&self) -> Option<Self> {
        (self.kind() == Kind::Object).then_some(*self)
    }

    fn as_array(&self) -> Option<Self> {
        (self.kind() == Kind::Array).then_some(*self)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.as_str()
    }

    fn as_number(&self) -> Option<Number> {
        let digits = Node::as_number(*self)?;
        let largest = if digits.starts_with('-') { f64::MIN } else { f64::MAX };
        digits.parse().ok().or_else(|| Number::from_f64(largest))
    }

    fn as_boolean(&self) -> Option<bool> {
        self.as_bool()
    }

    fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    fn json_type(&self) -> JsonType {
        match self.kind() {
            Kind::Null => JsonType::Null,
            Kind::Bool => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        let owned = |node: Self| node.to_value().into_owned();
        Cow::Owned(match self.kind() {
            Kind::Null => Value::Null,
            Kind::Bool => self.as_bool().into(),
            Kind::Number => json::Node::as_number(self).into(),
            Kind::String => self.as_str().into(),
            Kind::Array => Counted(Node::elements(*self)).map(owned).collect(),
            Kind::Object => {
                Named(Node::members(*self)).map(|(key, value)| (key, owned(value))).collect()
            }
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.raw().as_ptr().addr()))
    }
}

pub(super) struct Named<'a>(Members<'a>);

impl<'a> Iterator for Named<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.0
            .next()
            .filter(|_| visit())
            .map(|(key, value)| (key.as_str().unwrap_or_default(), value))
    }
}

impl<'a> json::Object<'a, Indexed> for Node<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Named<'a>;

    fn len(&self) -> usize {
        Node::members(*self).count()
    }

    fn get(&self, key: &Box<str>) -> Option<Self> {
        Node::get(*self, key).filter(|_| visit())
    }

    fn members(&self) -> Named<'a> {
        Named(Node::members(*self))
    }
}

impl<'a> json::Array<'a, Indexed> for Node<'a> {
    type Node = Self;
    type ElementsIter = Counted<Elements<'a>>;

    fn len(&self) -> usize {
        Node::elements(*self).count()
    }

    fn elements(&self) -> Self::ElementsIter {
        Counted(Node::elements(*self))
    }
}
