//! JSON objects opened one level deep, whose values stay the bytes that they were.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Decoded keys with raw JSON values, in their order.
#[derive(Clone, Debug, Default)]
pub struct Object(Vec<(Bytes, Bytes)>);

impl Object {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn parse(raw: &Bytes) -> Option<Self> {
        let members: Borrowed<'_> = serde_json::from_str(utf8(raw)?).ok()?;
        Some(members.share(raw))
    }

    /// The last member of that name, which is the one that most readers see.
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Like [`Self::get`], but `null` counts as absent.
    pub fn given(&self, key: &str) -> Option<&Bytes> {
        self.get(key).filter(|value| *value != "null")
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        text(self.get(key)?)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        Self::parse(self.get(key)?)
    }

    pub fn number<N: std::str::FromStr>(&self, key: &str) -> Option<N> {
        str::from_utf8(self.get(key)?).ok()?.parse().ok()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value == "true")
    }

    /// Leaves exactly one member of that name. `value` must be JSON.
    pub fn set(&mut self, key: &'static str, value: impl Into<Bytes>) {
        let member = (Bytes::from_static(key.as_bytes()), value.into());
        match self.0.iter().position(|(name, _)| name == key) {
            Some(place) => {
                self.0.retain(|(name, _)| name != key);
                self.0.insert(place, member);
            }
            None => self.0.push(member),
        }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Bytes>) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Bytes> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn retain(&mut self, keep: impl Fn(&[u8]) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    /// Changes the object under `key`, if there is one.
    pub fn edit(&mut self, key: &'static str, change: impl FnOnce(&mut Self)) {
        if let Some(mut inner) = self.object(key) {
            change(&mut inner);
            self.set(key, inner);
        }
    }

    /// Changes each object in the array under `key`, if there is one.
    pub fn edit_each(&mut self, key: &'static str, mut change: impl FnMut(&mut Self)) {
        let Some(items) = self.get(key).and_then(elements) else { return };
        let edited = items.into_iter().map(|item| match Self::parse(&item) {
            Some(mut object) => {
                change(&mut object);
                object.into()
            }
            None => item,
        });
        self.set(key, array(edited));
    }

    /// A copy with room for this many more members.
    pub fn with_room(&self, more: usize) -> Self {
        let mut members = Vec::with_capacity(self.0.len() + more);
        members.extend_from_slice(&self.0);
        Self(members)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As many bytes as [`Self::write`] adds, unless a key needs escapes.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>().max(1) + 1
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_with(out, |out, value| out.extend_from_slice(value));
    }

    pub(crate) fn write_with(&self, out: &mut Vec<u8>, mut put: impl FnMut(&mut Vec<u8>, &Bytes)) {
        out.push(b'{');
        for (position, (name, value)) in self.0.iter().enumerate() {
            if position > 0 {
                out.push(b',');
            }
            write_utf8(out, name);
            out.push(b':');
            put(out, value);
        }
        out.push(b'}');
    }
}

impl From<Object> for Bytes {
    fn from(object: Object) -> Self {
        let mut out = Vec::with_capacity(object.size());
        object.write(&mut out);
        out.into()
    }
}

impl FromIterator<(Bytes, Bytes)> for Object {
    fn from_iter<I: IntoIterator<Item = (Bytes, Bytes)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl Extend<(Bytes, Bytes)> for Object {
    fn extend<I: IntoIterator<Item = (Bytes, Bytes)>>(&mut self, members: I) {
        self.0.extend(members);
    }
}

impl IntoIterator for Object {
    type Item = (Bytes, Bytes);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

pub(crate) fn utf8(raw: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(raw).ok()
}

/// Adds `text` as a JSON string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    write_utf8(out, text.as_bytes());
}

fn write_utf8(out: &mut Vec<u8>, text: &[u8]) {
    if needs_escapes(text) {
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
    } else {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    }
}

/// Looks at eight bytes at a time, since most keys and names are a few times that.
fn needs_escapes(text: &[u8]) -> bool {
    let special = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    let any = |bytes: &[u8; 8]| bytes.iter().fold(false, |found, byte| found | special(byte));
    match text.last_chunk() {
        Some(last) => any(last) || text.as_chunks().0.iter().any(any),
        None => text.iter().any(special),
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> Bytes {
    let mut out = Vec::with_capacity(text.len() + 2);
    write_string(&mut out, text);
    out.into()
}

/// The content of a JSON string.
pub fn text(raw: &[u8]) -> Option<Cow<'_, str>> {
    match raw {
        [b'"', inner @ .., b'"'] if !needs_escapes(inner) => utf8(inner).map(Cow::Borrowed),
        _ => serde_json::from_slice::<Text<'_>>(raw).ok().map(|text| text.0),
    }
}

/// The items of a JSON array.
pub fn elements(raw: &Bytes) -> Option<Vec<Bytes>> {
    let items: Vec<&RawValue> = serde_json::from_str(utf8(raw)?).ok()?;
    Some(items.into_iter().map(|item| raw.slice_ref(item.get().as_bytes())).collect())
}

/// A JSON array of raw items.
pub fn array(items: impl IntoIterator<Item = Bytes>) -> Bytes {
    let items: Vec<_> = items.into_iter().collect();
    [b"[", items.join(b",".as_slice()).as_slice(), b"]"].concat().into()
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An [`Object`] that still borrows its text.
#[derive(Default)]
pub(crate) struct Borrowed<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl Borrowed<'_> {
    /// `source` must be the text that this was read from.
    pub(crate) fn share(self, source: &Bytes) -> Object {
        let share = |(Text(key), value): (Text<'_>, &RawValue)| {
            let key = match key {
                Cow::Borrowed(plain) => source.slice_ref(plain.as_bytes()),
                Cow::Owned(decoded) => decoded.into(),
            };
            (key, source.slice_ref(value.get().as_bytes()))
        };
        self.0.into_iter().map(share).collect()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Borrowed<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Borrowed::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Borrowed<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
