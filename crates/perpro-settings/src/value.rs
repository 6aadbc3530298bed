//! Settings as one tree, whether they come from a file or from variables, each with its origin.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Problem;

/// A file, or a variable.
#[derive(Debug)]
pub struct Document {
    pub name: String,
    /// Where its relative paths start.
    pub base: Box<Path>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub document: Arc<Document>,
    pub line: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.document.name)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// No `Debug`: a secret may have been written where it does not belong.
pub struct Value {
    pub data: Data,
    pub origin: Origin,
}

pub enum Data {
    Text(String),
    /// A variable's text, which is read as whatever the setting takes.
    Untyped(String),
    Integer(i64),
    Bool(bool),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
    Other,
}

impl Value {
    pub fn parse(text: &str, document: Document) -> Result<Self, Problem> {
        let document = Arc::new(document);
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let origin = |at: usize| Origin {
            document: document.clone(),
            line: Some(breaks.partition_point(|end| *end < at) + 1),
        };
        let table = DeTable::parse(text).map_err(|error| Problem {
            place: origin(error.span().map_or(0, |span| span.start)).to_string(),
            cause: format!("this is not TOML: {}", error.message()),
            remedy: "mend the syntax; text needs quotes, and each key stands once".into(),
        })?;
        Ok(Self::convert(Spanned::new(0..0, DeValue::Table(table.into_inner())), 0, &origin))
    }

    pub fn variable(text: String, document: Document) -> Self {
        let origin = Origin { document: Arc::new(document), line: None };
        match DeValue::parse(&text) {
            Ok(value) if text.starts_with(['[', '{']) => {
                Self::convert(value, 0, &|_| origin.clone())
            }
            _ => Self { data: Data::Untyped(text), origin },
        }
    }

    fn convert(value: Spanned<DeValue<'_>>, at: usize, origin: &dyn Fn(usize) -> Origin) -> Self {
        let data = match value.into_inner() {
            DeValue::String(text) => Data::Text(text.into_owned()),
            DeValue::Boolean(truth) => Data::Bool(truth),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or(Data::Other, Data::Integer),
            DeValue::Array(items) => {
                let item = |item: Spanned<DeValue<'_>>| {
                    let at = item.span().start;
                    Self::convert(item, at, origin)
                };
                Data::List(items.into_iter().map(item).collect())
            }
            DeValue::Table(table) => {
                let mut members: Vec<_> = table.into_iter().collect();
                members.sort_by_key(|(key, _)| key.span().start);
                let member = |(key, value): (Spanned<std::borrow::Cow<'_, str>>, _)| {
                    let value = Self::convert(value, key.span().start, origin);
                    (key.into_inner().into_owned(), value)
                };
                Data::Table(members.into_iter().map(member).collect())
            }
            DeValue::Float(_) | DeValue::Datetime(_) => Data::Other,
        };
        Self { data, origin: origin(at) }
    }

    /// Puts `value` at `path`, over whatever is there.
    pub fn overlay(&mut self, path: &[&str], value: Self) {
        let [first, rest @ ..] = path else {
            *self = value;
            return;
        };
        let table =
            |origin: &Origin| Self { data: Data::Table(Vec::new()), origin: origin.clone() };
        if !matches!(self.data, Data::Table(_)) {
            *self = table(&value.origin);
        }
        let Data::Table(members) = &mut self.data else { return };
        // A variable's name has no lower case and no hyphen.
        let same = |key: &str| key.replace('-', "_").eq_ignore_ascii_case(&first.replace('-', "_"));
        match members.iter_mut().find(|(key, _)| same(key)) {
            Some((_, member)) => member.overlay(rest, value),
            None => {
                let mut member = table(&value.origin);
                member.overlay(rest, value);
                members.push(((*first).to_owned(), member));
            }
        }
    }

    /// The content alone, so that moving or reformatting it changes nothing.
    pub fn content(&self) -> serde_json::Value {
        match &self.data {
            Data::Text(text) | Data::Untyped(text) => text.as_str().into(),
            Data::Integer(number) => (*number).into(),
            Data::Bool(truth) => (*truth).into(),
            Data::List(items) => items.iter().map(Self::content).collect(),
            Data::Table(members) => {
                members.iter().map(|(key, value)| (key.as_str(), value.content())).collect()
            }
            Data::Other => serde_json::Value::Null,
        }
    }
}
