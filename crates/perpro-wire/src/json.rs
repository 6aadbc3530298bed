//! An index over JSON text that every reader would understand alike.

use std::borrow::Cow;

use bytes::Bytes;
use jiter::{Jiter, JiterError, Peek};
use smallvec::SmallVec;

use crate::Object;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("the text is not UTF-8")]
    Encoding,
    #[error("{0}")]
    Syntax(String),
    #[error("a key is repeated at byte {0}")]
    RepeatedKey(u32),
    #[error("it is nested more than {0} levels deep")]
    TooDeep(usize),
    #[error("it is larger than 4 GiB")]
    TooLarge,
}

impl From<JiterError> for JsonError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error.to_string())
    }
}

/// Where one key or value stands in the text, and the first token after it and its contents.
#[derive(Clone, Copy, Debug, Default)]
struct Token {
    start: u32,
    end: u32,
    next: u32,
}

/// Valid JSON with no repeated key and no half surrogate. Numbers stay as they were written.
#[derive(Debug)]
pub struct Json {
    text: Bytes,
    tokens: Vec<Token>,
    /// Whether any key has an escape, as hardly any does.
    escaped_keys: bool,
}

impl Json {
    pub fn parse(text: Bytes, depth: usize) -> Result<Self, JsonError> {
        u32::try_from(text.len()).map_err(|_| JsonError::TooLarge)?;
        simdutf8::basic::from_utf8(&text).map_err(|_| JsonError::Encoding)?;
        let mut indexer = Indexer {
            text: &text,
            jiter: Jiter::new(&text),
            tokens: Vec::with_capacity(32),
            depth,
            escaped_keys: false,
        };
        let first = indexer.jiter.peek()?;
        indexer.value(first, 0)?;
        indexer.jiter.finish()?;
        let Indexer { tokens, escaped_keys, .. } = indexer;
        Ok(Self { text, tokens, escaped_keys })
    }

    pub fn root(&self) -> Node<'_> {
        self.node(0)
    }

    pub(crate) fn node(&self, index: u32) -> Node<'_> {
        Node { json: self, index, plain: false }
    }
}

struct Indexer<'a> {
    text: &'a [u8],
    jiter: Jiter<'a>,
    tokens: Vec<Token>,
    depth: usize,
    escaped_keys: bool,
}

// `Json::parse` bounds the text, and with it every offset and count, to 32 bits.
impl<'a> Indexer<'a> {
    fn value(&mut self, first: Peek, level: usize) -> Result<(), JsonError> {
        let (slot, start) = (self.tokens.len(), self.jiter.current_index() as u32);
        self.tokens.push(Token::default());
        match first {
            Peek::Object | Peek::Array if level >= self.depth => {
                return Err(JsonError::TooDeep(self.depth));
            }
            Peek::Object => self.members(level + 1)?,
            Peek::Array => {
                let mut element = self.jiter.known_array()?;
                while let Some(first) = element {
                    self.value(first, level + 1)?;
                    element = self.jiter.array_step()?;
                }
            }
            _ => self.jiter.known_skip(first)?,
        }
        let (end, next) = (self.jiter.current_index() as u32, self.tokens.len() as u32);
        if let Some(token) = self.tokens.get_mut(slot) {
            *token = Token { start, end, next };
        }
        Ok(())
    }

    fn members(&mut self, level: usize) -> Result<(), JsonError> {
        let text = self.text;
        let quoted = |key: &[u8]| {
            let start = key.as_ptr().addr() - text.as_ptr().addr() - 1;
            start..start + key.len() + 2
        };
        let mut keys = SmallVec::<[(Cow<'a, [u8]>, u32); 8]>::new();
        let mut key = self.jiter.next_object_bytes()?.map(quoted);
        while let Some(span) = key {
            let (start, end) = (span.start as u32, span.end as u32);
            let name = unquote(text.get(span).unwrap_or_default(), false);
            self.escaped_keys |= matches!(name, Cow::Owned(_));
            keys.push((name, start));
            self.tokens.push(Token { start, end, next: self.tokens.len() as u32 + 1 });
            let first = self.jiter.peek()?;
            self.value(first, level)?;
            key = self.jiter.next_key_bytes()?.map(quoted);
        }
        keys.sort_unstable_by(|a, b| (a.0.len(), a).cmp(&(b.0.len(), b)));
        match keys.array_windows().find(|[a, b]| a.0 == b.0) {
            Some([_, (_, at)]) => Err(JsonError::RepeatedKey(*at)),
            None => Ok(()),
        }
    }
}

/// The UTF-8 of a valid string literal.
#[inline]
fn unquote(literal: &[u8], plain: bool) -> Cow<'_, [u8]> {
    if !plain && memchr::memchr(b'\\', literal).is_some() {
        return unescape(literal).into();
    }
    literal.get(1..literal.len().saturating_sub(1)).unwrap_or_default().into()
}

fn unescape(literal: &[u8]) -> Vec<u8> {
    Jiter::new(literal).next_str().unwrap_or_default().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// One key or value of a [`Json`].
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    json: &'a Json,
    index: u32,
    /// Whether it is known to have no escape.
    plain: bool,
}

impl<'a> Node<'a> {
    pub(crate) fn index(self) -> u32 {
        self.index
    }

    fn token(self) -> Token {
        self.json.tokens.get(self.index as usize).copied().unwrap_or_default()
    }

    /// How many keys and values it is made of.
    pub(crate) fn count(self) -> usize {
        self.token().next.saturating_sub(self.index) as usize
    }

    /// The text as it was sent.
    pub fn raw(self) -> &'a [u8] {
        let Token { start, end, .. } = self.token();
        self.json.text.get(start as usize..end as usize).unwrap_or_default()
    }

    pub fn bytes(self) -> Bytes {
        self.json.text.slice_ref(self.raw())
    }

    pub fn kind(self) -> Kind {
        match self.raw().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.raw() == b"true")
    }

    /// A number's digits.
    pub fn as_number(self) -> Option<&'a str> {
        (self.kind() == Kind::Number).then(|| str::from_utf8(self.raw()).ok()).flatten()
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.as_utf8()? {
            Cow::Borrowed(plain) => simdutf8::basic::from_utf8(plain).ok().map(Cow::Borrowed),
            Cow::Owned(decoded) => String::from_utf8(decoded).ok().map(Cow::Owned),
        }
    }

    /// Like [`Self::as_str`], for callers that only compare or hash.
    pub fn as_utf8(self) -> Option<Cow<'a, [u8]>> {
        (self.kind() == Kind::String).then(|| unquote(self.raw(), self.plain))
    }

    fn children(self, of: Kind) -> Elements<'a> {
        let end = if self.kind() == of { self.token().next } else { 0 };
        Elements { at: self.json.node(self.index + 1), end }
    }

    /// Empty unless this is an array.
    pub fn elements(self) -> Elements<'a> {
        self.children(Kind::Array)
    }

    /// Keys with their values. Empty unless this is an object.
    pub fn members(self) -> Members<'a> {
        Members(self.children(Kind::Object))
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let named = |name: &Self| *unquote(name.raw(), name.plain) == *key.as_bytes();
        self.members().find(|(name, _)| named(name)).map(|(_, value)| value)
    }

    pub fn to_object(self) -> Object {
        let key = |name: Self| match unquote(name.raw(), name.plain) {
            Cow::Borrowed(plain) => self.json.text.slice_ref(plain),
            Cow::Owned(decoded) => decoded.into(),
        };
        self.members().map(|(name, value)| (key(name), value.bytes())).collect()
    }
}

pub struct Elements<'a> {
    at: Node<'a>,
    end: u32,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        let node = self.at;
        (node.index < self.end).then(|| {
            self.at.index = node.token().next;
            node
        })
    }
}

pub struct Members<'a>(Elements<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Node<'a>, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let key = self.0.next().map(|key| Node { plain: !key.json.escaped_keys, ..key });
        key.zip(self.0.next())
    }
}
