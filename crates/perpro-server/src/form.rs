use std::collections::BTreeMap;

use perpro_gateway::people::Trouble;

/// The parameters of a query or a form. Each is taken out as it is read.
pub(crate) struct Form(BTreeMap<String, Vec<String>>);

/// A parameter that stands twice, which two readers could read differently.
#[derive(Debug, thiserror::Error)]
#[error("{0} is given more than once")]
pub(crate) struct Repeated(&'static str);

impl From<Repeated> for perpro_gateway::tokens::TokenError {
    fn from(error: Repeated) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Repeated> for Trouble {
    fn from(error: Repeated) -> Self {
        Self::invalid("invalid_request", error)
    }
}

impl Form {
    pub(crate) fn parse(bytes: &[u8]) -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in form_urlencoded::parse(bytes).into_owned() {
            all.entry(key).or_default().push(value);
        }
        Self(all)
    }

    pub(crate) fn all(&mut self, key: &str) -> Option<Vec<String>> {
        self.0.remove(key)
    }

    pub(crate) fn one(&mut self, key: &'static str) -> Result<Option<String>, Repeated> {
        let mut values = self.all(key).unwrap_or_default();
        if values.len() > 1 { Err(Repeated(key)) } else { Ok(values.pop()) }
    }

    pub(crate) fn need(&mut self, key: &'static str) -> Result<String, Trouble> {
        self.one(key)?
            .ok_or_else(|| Trouble::invalid("invalid_request", format_args!("{key} is missing")))
    }

    /// The words of all of its values.
    pub(crate) fn words(&mut self, key: &str) -> Option<Vec<String>> {
        Some(self.all(key)?.join(" ").split_whitespace().map(String::from).collect())
    }

    /// The name of one that has not been read.
    pub(crate) fn unread(&self) -> Option<&str> {
        self.0.keys().next().map(|key| perpro_core::clip(key, 40))
    }
}
