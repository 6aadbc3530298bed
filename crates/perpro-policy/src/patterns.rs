use globset::{GlobBuilder, GlobSet};
use perpro_core::SEPARATOR;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A list of globs, any of which may match. `*` also matches `/`.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    set: GlobSet,
}

impl Patterns {
    pub fn new(texts: Vec<String>) -> Result<Self, String> {
        let globs = texts.iter().map(|text| GlobBuilder::new(text).backslash_escape(true).build());
        let set = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        set.map(|set| Self { texts, set }).map_err(|error| error.to_string())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// Whether all that `other` matches, this does. It may say no wrongly, never yes.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let starts = || {
            self.texts
                .iter()
                .filter_map(|own| own.strip_suffix('*'))
                .filter(|start| !start.contains(SPECIAL))
        };
        other.texts.iter().all(|text| {
            self.texts.contains(text)
                || starts().any(|start| text.starts_with(start))
                || (!text.contains(SPECIAL) && self.matches(text))
        })
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// Whether some name of this upstream's could match. It may say yes wrongly, never no.
    pub fn reach(&self, upstream: &str) -> bool {
        self.texts.iter().any(|text| Self::reaches(text, upstream))
    }

    pub fn reaches(pattern: &str, upstream: &str) -> bool {
        let literal = pattern.split(SPECIAL).next().unwrap_or_default();
        match literal.strip_prefix(upstream) {
            Some(rest) if rest.starts_with(SEPARATOR) => true,
            Some(rest) => literal != pattern && SEPARATOR.starts_with(rest),
            None => literal != pattern && upstream.starts_with(literal),
        }
    }
}
