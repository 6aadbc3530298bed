//! Finds a key that differs only by case from a property of the schema.
//!
//! A reader that ignores case (Go's does) would fill the property from such a key, and the rules
//! would not have seen it there. Where the schema names no such property, any key is fine.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::Value;
use smallvec::SmallVec;

use super::Violation;
use crate::{Kind, Node};

/// Folds as Unicode does, where `ſ` is an `s` and the kelvin sign a `k`.
fn fold(text: &str) -> impl Iterator<Item = char> {
    text.chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

pub(crate) fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold(a).eq(fold(b)) }
}

fn folded(text: &str) -> Cow<'_, str> {
    match text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        true => text.into(),
        false => fold(text).collect(),
    }
}

/// One subschema. The numbers are places in [`Spelling`]'s list.
#[derive(Default)]
struct Shape {
    /// By folded name.
    properties: HashMap<String, Vec<(String, usize)>>,
    /// For the same value.
    also: Vec<usize>,
    /// For its elements, and for its members that are not properties.
    inner: Vec<usize>,
}

/// Every subschema that may apply counts, whichever branch the value takes.
pub struct Spelling(Vec<Shape>);

type Shapes = SmallVec<[usize; 4]>;

impl Spelling {
    pub fn of(schema: &Value) -> Self {
        let mut builder = Builder { root: schema, found: Vec::new(), places: HashMap::default() };
        builder.place(schema);
        // A work list, since references can chain further than a stack is deep.
        let mut shapes = Vec::new();
        while let Some(next) = builder.found.get(shapes.len()).copied() {
            shapes.push(builder.shape(next));
        }
        Self(shapes)
    }

    pub fn check(&self, arguments: Node<'_>) -> Result<(), Violation> {
        self.walk(arguments, Shapes::from_slice(&[0])).map_err(|property| Violation {
            message: format!("a key differs only by case from the property `{property}`"),
            place: format!("the spelling of `{property}`"),
        })
    }

    fn walk(&self, node: Node<'_>, mut places: Shapes) -> Result<(), &str> {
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
        let inner: Shapes = shapes.iter().flat_map(|shape| &shape.inner).copied().collect();
        node.elements().try_for_each(|element| self.walk(element, inner.clone()))?;
        for (key, value) in node.members() {
            let key = key.as_str().unwrap_or_default();
            let folded = folded(&key);
            let mut alike =
                shapes.iter().filter_map(|shape| shape.properties.get(&*folded)).flatten();
            let mut exact: Shapes =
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

struct Builder<'a> {
    root: &'a Value,
    found: Vec<&'a Value>,
    places: HashMap<*const Value, usize>,
}

impl<'a> Builder<'a> {
    fn place(&mut self, schema: &'a Value) -> usize {
        *self.places.entry(schema).or_insert_with(|| {
            self.found.push(schema);
            self.found.len() - 1
        })
    }

    fn shape(&mut self, schema: &'a Value) -> Shape {
        let mut shape = Shape::default();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let named = value.as_object().into_iter().flatten();
            let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            match keyword.as_str() {
                "properties" => {
                    for (name, property) in named {
                        let alike = shape.properties.entry(fold(name).collect()).or_default();
                        alike.push((name.clone(), self.place(property)));
                    }
                }
                "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => {
                    shape.also.extend(listed.iter().map(|schema| self.place(schema)));
                }
                "dependentSchemas" | "dependencies" => {
                    shape.also.extend(named.map(|(_, schema)| self.place(schema)));
                }
                "$ref" | "$dynamicRef" | "$recursiveRef" => {
                    shape
                        .also
                        .extend(self.targets(value).into_iter().map(|schema| self.place(schema)));
                }
                "items"
                | "prefixItems"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties" => {
                    shape.inner.extend(listed.iter().map(|schema| self.place(schema)));
                }
                "patternProperties" => {
                    shape.inner.extend(named.map(|(_, schema)| self.place(schema)))
                }
                _ => {}
            }
        }
        shape
    }

    /// What a reference points at. One by anchor or id stands for every definition.
    fn targets(&self, reference: &Value) -> Vec<&'a Value> {
        let fragment = reference.as_str().and_then(|reference| reference.strip_prefix('#'));
        let pointer =
            fragment.map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
        if let Some(target) = pointer.and_then(|pointer| self.root.pointer(&pointer)) {
            return vec![target];
        }
        let groups = ["$defs", "definitions"].map(|key| self.root.get(key)?.as_object());
        groups.into_iter().flatten().flat_map(|group| group.values()).chain([self.root]).collect()
    }
}
