use smallvec::SmallVec;

use crate::{Kind, Node};

/// Values up to this size are gathered, because each call of a hash function has a fixed cost.
const CHUNK: usize = 512;

/// Feeds `sink` a form of `node` that key order, spacing and escapes do not change, and that any
/// other difference does. Digests of it are stored, so the form is fixed: see docs/evidence.md.
pub fn canonical(node: Node<'_>, sink: impl FnMut(&[u8])) {
    let mut writer = Writer { gathered: SmallVec::new(), sink };
    writer.value(node);
    writer.flush();
}

struct Writer<S> {
    gathered: SmallVec<[u8; CHUNK]>,
    sink: S,
}

impl<S: FnMut(&[u8])> Writer<S> {
    fn value(&mut self, node: Node<'_>) {
        match node.kind() {
            Kind::Object => {
                let mut members: SmallVec<[_; 8]> =
                    node.members().map(|(key, value)| (key.as_utf8(), value)).collect();
                members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                self.put(b"{");
                for (key, value) in members {
                    self.sized(b's', &key.unwrap_or_default());
                    self.value(value);
                }
                self.put(b"}");
            }
            Kind::Array => {
                self.put(b"[");
                node.elements().for_each(|element| self.value(element));
                self.put(b"]");
            }
            Kind::String => self.sized(b's', &node.as_utf8().unwrap_or_default()),
            Kind::Number | Kind::Bool | Kind::Null => self.sized(b'l', node.raw()),
        }
    }

    fn sized(&mut self, tag: u8, bytes: &[u8]) {
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        self.put(&[tag, a, b, c, d]);
        self.put(bytes);
    }

    fn put(&mut self, bytes: &[u8]) {
        if self.gathered.len() + bytes.len() > CHUNK {
            self.flush();
        }
        if bytes.len() > CHUNK {
            (self.sink)(bytes);
        } else {
            self.gathered.extend_from_slice(bytes);
        }
    }

    fn flush(&mut self) {
        (self.sink)(&self.gathered);
        self.gathered.clear();
    }
}
