//! Finds a key that differs only by case from a property of the schema.
//!
//! A reader that ignores case (Go's does) would fill the property from such a key, and the rules
//! would not have seen it there. Where the schema names no such property, any key is fine.

use std::borrow::Cow;

use serde_json::Value;
use smallvec::SmallVec;

use super::Violation;
use super::shapes::{Shape, Shapes};
use crate::{Kind, Node};

/// Folds as Unicode does, where `ſ` is an `s` and the kelvin sign a `k`.
pub(super) fn fold(text: &str) -> impl Iterator<Item = char> {
    text.chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

pub fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold(a).eq(fold(b)) }
}

fn folded(text: &str) -> Cow<'_, str> {
    match text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        true => text.into(),
        false => fold(text).collect(),
    }
}

/// Every subschema that may apply counts, whichever branch the value takes.
pub struct Spelling(Shapes);

type Places = SmallVec<[usize; 4]>;

impl Spelling {
    pub fn of(schema: &Value) -> Self {
        Self(Shapes::of(schema))
    }

    pub fn check(&self, arguments: Node<'_>) -> Result<(), Violation> {
        self.walk(arguments, Places::from_slice(&[0])).map_err(|property| Violation {
            message: format!("a key differs only by case from the property `{property}`"),
            place: format!("the spelling of `{property}`"),
        })
    }

    fn walk(&self, node: Node<'_>, mut places: Places) -> Result<(), &str> {
        if places.is_empty() || !matches!(node.kind(), Kind::Object | Kind::Array) {
            return Ok(());
        }
        places.sort_unstable();
        places.dedup();
        let mut shapes = SmallVec::<[&Shape; 4]>::new();
        while let Some(shape) = places.get(shapes.len()).and_then(|place| self.0.get(*place)) {
            shapes.push(shape);
            for place in &shape.also {
                if !places.contains(place) {
                    places.push(*place);
                }
            }
        }
        let inner: Places = shapes.iter().flat_map(|shape| &shape.inner).copied().collect();
        node.elements().try_for_each(|element| self.walk(element, inner.clone()))?;
        for (key, value) in node.members() {
            let key = key.as_str().unwrap_or_default();
            let folded = folded(&key);
            let mut alike =
                shapes.iter().filter_map(|shape| shape.properties.get(&*folded)).flatten();
            let mut exact: Places =
                alike.clone().filter(|(name, _)| *name == key).map(|(_, place)| *place).collect();
            if let (true, Some((property, _))) = (exact.is_empty(), alike.next()) {
                return Err(property);
            }
            exact.extend_from_slice(&inner);
            self.walk(value, exact)?;
        }
        Ok(())
    }
}
