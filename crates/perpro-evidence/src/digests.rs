//! Keyed digests, which let a record speak of arguments without holding them.

use std::borrow::Cow;

use aws_lc_rs::hmac;
use perpro_store::{Purpose, Store, StoreError};
use perpro_wire::{Kind, Node, canonical};
use secrecy::ExposeSecret;
use serde::{Serialize, Serializer};

/// Longer values are prose rather than the name of a thing.
const LONGEST_VALUE: usize = 128;
const MOST_VALUES: usize = 256;

/// The first 128 bits of an HMAC-SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keyed([u8; 16]);

impl Keyed {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn hex(&self) -> const_hex::Buffer<16> {
        const_hex::Buffer::new().const_format(&self.0)
    }
}

impl From<hmac::Tag> for Keyed {
    fn from(tag: hmac::Tag) -> Self {
        Self(tag.as_ref().first_chunk().copied().unwrap_or_default())
    }
}

impl Serialize for Keyed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.hex().as_str())
    }
}

pub struct Digests(hmac::Key);

impl Digests {
    pub async fn load(store: &Store) -> Result<Self, StoreError> {
        Ok(Self(hmac::Key::new(
            hmac::HMAC_SHA256,
            store.key(Purpose::Digests).await?.expose_secret(),
        )))
    }

    pub fn arguments(&self, arguments: Node<'_>) -> Keyed {
        let mut context = hmac::Context::with_key(&self.0);
        canonical(arguments, |bytes| context.update(bytes));
        context.sign().into()
    }

    /// Of a string's text or a number's digits.
    pub fn value(&self, value: &[u8]) -> Keyed {
        // No canonical form starts with this byte.
        hmac::sign(&self.0, &[b"=", value].concat()).into()
    }

    /// Of the short strings and numbers in the arguments, outermost first, and whether there were
    /// too many.
    pub fn values(&self, arguments: Node<'_>) -> (Vec<Keyed>, bool) {
        let (mut values, mut level) = (Vec::<Cow<'_, [u8]>>::new(), vec![arguments]);
        while !level.is_empty() && values.len() <= MOST_VALUES {
            let children = level
                .into_iter()
                .flat_map(|node| node.members().map(|(_, value)| value).chain(node.elements()));
            level = Vec::new();
            for node in children {
                let value = match node.kind() {
                    // An escape takes at most six bytes for one.
                    Kind::String if node.raw().len() <= 6 * LONGEST_VALUE + 2 => node.as_utf8(),
                    Kind::Number => Some(node.raw().into()),
                    Kind::Object | Kind::Array => {
                        level.push(node);
                        None
                    }
                    _ => None,
                };
                values.extend(value.filter(|value| {
                    (1..=LONGEST_VALUE).contains(&value.len()) && !values.contains(value)
                }));
                if values.len() > MOST_VALUES {
                    break;
                }
            }
        }
        (
            values.iter().take(MOST_VALUES).map(|value| self.value(value)).collect(),
            values.len() > MOST_VALUES,
        )
    }
}
