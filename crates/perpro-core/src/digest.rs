use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256, digest};

/// A SHA-256 value, written as lowercase hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_output(digest(&SHA256, bytes).as_ref())
    }

    /// Each part is preceded by its length, so that no two different lists hash alike.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        Self::of_stream(|feed| {
            for part in parts {
                feed(&(part.as_ref().len() as u64).to_le_bytes());
                feed(part.as_ref());
            }
        })
    }

    /// Of whatever `write` feeds to the function that it is given.
    pub fn of_stream(write: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Self {
        let mut context = Context::new(&SHA256);
        write(&mut |bytes| context.update(bytes));
        Self::from_output(context.finish().as_ref())
    }

    fn from_output(output: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(output);
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn hex(&self) -> const_hex::Buffer<32> {
        const_hex::Buffer::new().const_format(&self.0)
    }

    /// The first `digits` hex digits, for naming a thing rather than proving it.
    pub fn short(&self, digits: usize) -> String {
        crate::clip(self.hex().as_str(), digits).to_owned()
    }
}

impl FromStr for Digest {
    type Err = const_hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const_hex::decode_to_array(text).map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.hex().as_str())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.hex().as_str())
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}
