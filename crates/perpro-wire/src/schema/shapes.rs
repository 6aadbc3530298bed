//! A schema as the graph of its subschemas.

use foldhash::HashMap;
use serde_json::Value;

use super::spelling::fold;

/// The validator follows both kinds of chain by recursion.
const DEEPEST: usize = 256;
const DEEPEST_ON_ONE_VALUE: usize = 24;
/// References can multiply the subschemas that apply to one value.
const MOST_ON_ONE_VALUE: usize = 10_000;
const MOST_NAMED: usize = 1024;

/// One subschema. The numbers are places in [`Shapes`].
#[derive(Default)]
pub(super) struct Shape {
    /// By folded name.
    pub(super) properties: HashMap<String, Vec<(String, usize)>>,
    /// For the same value.
    pub(super) also: Vec<usize>,
    /// For its elements, and for its members that are not properties.
    pub(super) inner: Vec<usize>,
}

/// The root comes first.
pub(super) struct Shapes {
    shapes: Vec<Shape>,
    named: usize,
}

/// The longest chain from a subschema, and how many chains there are.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    width: usize,
}

impl Shapes {
    pub(super) fn of(schema: &Value) -> Self {
        let mut builder = Builder {
            root: schema,
            named: Vec::new(),
            found: Vec::new(),
            places: HashMap::default(),
        };
        builder.find_named(schema);
        builder.place(schema);
        // A work list, since references can chain further than a stack is deep.
        let mut shapes = Vec::new();
        while let Some(next) = builder.found.get(shapes.len()).copied() {
            shapes.push(builder.shape(next));
        }
        Self { shapes, named: builder.named.len() }
    }

    pub(super) fn get(&self, place: usize) -> Option<&Shape> {
        self.shapes.get(place)
    }

    pub(super) fn check_size(&self) -> Result<(), &'static str> {
        let all = |shape: &Shape| {
            let properties = shape.properties.values().flatten().map(|(_, place)| place);
            properties.chain(&shape.also).chain(&shape.inner).copied().collect()
        };
        let (also, mut known) = (|shape: &Shape| shape.also.clone(), HashMap::default());
        let fits = self.named <= MOST_NAMED
            && self.extent(0, DEEPEST, all, &mut HashMap::default()).is_some()
            && (0..self.shapes.len()).all(|place| {
                let extent = self.extent(place, DEEPEST_ON_ONE_VALUE, also, &mut known);
                extent.is_some_and(|extent| extent.width <= MOST_ON_ONE_VALUE)
            });
        fits.then_some(()).ok_or("its subschemas and references are nested too deeply")
    }

    /// `None` if a chain is longer than `room`. A cycle counts once.
    fn extent(
        &self,
        place: usize,
        room: usize,
        edges: fn(&Shape) -> Vec<usize>,
        known: &mut HashMap<usize, Extent>,
    ) -> Option<Extent> {
        if let Some(extent) = known.get(&place) {
            return Some(*extent).filter(|extent| extent.depth <= room);
        }
        known.insert(place, Extent::default());
        let (room, mut extent) = (room.checked_sub(1)?, Extent { depth: 1, width: 1 });
        for next in edges(self.get(place)?) {
            let below = self.extent(next, room, edges, known)?;
            extent.depth = extent.depth.max(below.depth + 1);
            extent.width = extent.width.saturating_add(below.width);
        }
        known.insert(place, extent);
        Some(extent)
    }
}

const NAMES: [&str; 4] = ["$id", "id", "$anchor", "$dynamicAnchor"];

struct Builder<'a> {
    root: &'a Value,
    /// What has an id or an anchor, under that name.
    named: Vec<(&'a str, &'a Value)>,
    found: Vec<&'a Value>,
    places: HashMap<*const Value, usize>,
}

impl<'a> Builder<'a> {
    fn find_named(&mut self, value: &'a Value) {
        self.named.extend(NAMES.iter().filter_map(|key| Some((value.get(key)?.as_str()?, value))));
        let members = value.as_object().into_iter().flat_map(|members| members.values());
        members
            .chain(value.as_array().into_iter().flatten())
            .for_each(|inner| self.find_named(inner));
    }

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
                | "unevaluatedProperties"
                | "propertyNames" => {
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

    /// All that a reference could point at, whichever base it is resolved against.
    fn targets(&self, reference: &Value) -> Vec<&'a Value> {
        let reference = reference.as_str().unwrap_or_default();
        let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (file, fragment) = (
            base.rsplit('/').next().unwrap_or_default(),
            percent_encoding::percent_decode_str(fragment).decode_utf8_lossy(),
        );
        let named = |end: &str| {
            let fits = |(name, _): &&(&str, _)| name.trim_end_matches('#').ends_with(end);
            self.named
                .iter()
                .take(MOST_NAMED)
                .filter(fits)
                .map(|(_, schema)| *schema)
                .collect::<Vec<_>>()
        };
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return named(&fragment);
        }
        let mut documents = named(file);
        if base.is_empty() && !documents.iter().any(|schema| std::ptr::eq(*schema, self.root)) {
            documents.push(self.root);
        }
        documents.into_iter().filter_map(|schema| schema.pointer(&fragment)).collect()
    }
}
