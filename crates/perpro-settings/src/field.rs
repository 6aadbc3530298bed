//! Reads one setting at a time. A mistake is noted and reading goes on, so all are told at once.
//!
//! No message quotes a value unless its reader knows that it is no secret.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use perpro_core::Digest;
use perpro_http::{Address, AddressError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Problem;
use crate::value::{Data, Value};

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Default)]
pub struct Notes {
    pub problems: RefCell<Vec<Problem>>,
    pub warnings: RefCell<Vec<Problem>>,
}

#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    path: String,
    notes: &'a Notes,
}

/// The remedy for a name that is not among `known`.
pub fn suggest<'k>(name: &str, known: impl IntoIterator<Item = &'k str> + Clone) -> String {
    let distance = |other: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), other);
    match known.clone().into_iter().min_by_key(distance) {
        Some(near) if distance(&near) <= 2 => format!("did you mean `{near}`?"),
        Some(_) => format!("use one of: {}", known.into_iter().collect::<Vec<_>>().join(", ")),
        None => "declare it first, or remove it".into(),
    }
}

/// Fills in a leading `~`, which no shell has done in a file or between quotes.
pub fn with_home(path: &Path) -> PathBuf {
    let below = path.strip_prefix("~").ok().zip(std::env::home_dir());
    below.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value, notes: &'a Notes) -> Self {
        Self { value, path: String::new(), notes }
    }

    fn problem(&self, cause: impl Display, remedy: impl Display) -> Problem {
        let cause = if self.path.is_empty() {
            cause.to_string()
        } else {
            format!("{}: {cause}", self.path)
        };
        Problem { place: self.value.origin.to_string(), cause, remedy: remedy.to_string() }
    }

    /// Always `None`, to be returned in place of the setting.
    pub fn reject<T>(&self, cause: impl Display, remedy: impl Display) -> Option<T> {
        self.notes.problems.borrow_mut().push(self.problem(cause, remedy));
        None
    }

    pub fn complain(&self, cause: impl Display, remedy: impl Display) {
        self.reject::<()>(cause, remedy);
    }

    pub fn warn(&self, cause: impl Display, remedy: impl Display) {
        self.notes.warnings.borrow_mut().push(self.problem(cause, remedy));
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        let path =
            if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { value, path, notes: self.notes }
    }

    /// The members of a table.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        match &self.value.data {
            Data::Table(members) => {
                members.iter().map(|(key, value)| (key.as_str(), self.child(key, value))).collect()
            }
            _ => self
                .reject("it is not a table", "write { key = value, … } or a [section]")
                .unwrap_or_default(),
        }
    }

    /// Checks that this is a table with no keys but these.
    pub fn only(&self, keys: &[&str]) -> &Self {
        for (key, member) in self.entries().into_iter().filter(|(key, _)| !keys.contains(key)) {
            member.complain("there is no such setting", suggest(key, keys.iter().copied()));
        }
        self
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        let Data::Table(members) = &self.value.data else { return None };
        members.iter().find(|(name, _)| name == key).map(|(_, value)| self.child(key, value))
    }

    pub fn need(&self, key: &str, remedy: &str) -> Option<Self> {
        self.get(key).or_else(|| self.reject(format_args!("`{key}` is missing"), remedy))
    }

    /// Rejects settings that mean nothing here.
    pub fn forbid(&self, keys: &[&str], why: &str) {
        keys.iter()
            .filter_map(|key| self.get(key))
            .for_each(|field| field.complain(why, "remove it"));
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value.data, Data::Table(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value.data, Data::List(_))
    }

    /// The items of a list. One value counts as a list of itself.
    pub fn items(&self) -> Vec<Self> {
        match &self.value.data {
            Data::List(items) => items.iter().map(|value| Self { value, ..self.clone() }).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Option<T>) -> Option<Vec<T>> {
        let items: Vec<_> = self.items().iter().map(read).collect();
        if items.is_empty() {
            return self.reject("the list is empty", "add an entry, or remove the setting");
        }
        items.into_iter().collect()
    }

    /// Text that may be empty.
    pub fn any_text(&self) -> Option<&'a str> {
        match &self.value.data {
            Data::Text(text) | Data::Untyped(text) => Some(text),
            _ => self.reject("it is not text", "put the value in quotes"),
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        let text = self.any_text()?;
        if text.trim().is_empty() {
            self.reject("it is empty", "give it a value, or remove it")
        } else {
            Some(text)
        }
    }

    pub fn string(&self) -> Option<String> {
        self.text().map(String::from)
    }

    /// The text under `key`, if it is there.
    pub fn optional(&self, key: &str) -> Option<String> {
        self.get(key)?.string()
    }

    /// A list under `key` becomes the words of one text.
    pub fn words(&self, key: &str) -> Option<String> {
        Some(self.get(key)?.list(Self::string)?.join(" "))
    }

    pub fn required(&self, key: &str, remedy: &str) -> Option<String> {
        self.need(key, remedy)?.string()
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
        chosen.or_else(|| {
            self.reject(
                "it has no such value",
                suggest(text, choices.iter().map(|(name, _)| *name)),
            )
        })
    }

    pub fn flag(&self, key: &str) -> bool {
        let Some(field) = self.get(key) else { return false };
        let truth = match &field.value.data {
            Data::Bool(truth) => Some(*truth),
            Data::Untyped(text) => text.parse().ok(),
            _ => None,
        };
        truth.or_else(|| {
            field.reject("it is not true or false", "write true or false, without quotes")
        }) == Some(true)
    }

    pub fn number(&self, key: &str, range: RangeInclusive<usize>) -> Option<usize> {
        let field = self.get(key)?;
        let number = match &field.value.data {
            Data::Integer(number) => usize::try_from(*number).ok(),
            Data::Untyped(text) => text.parse().ok(),
            _ => None,
        };
        number.filter(|number| range.contains(number)).or_else(|| {
            let remedy = format!(
                "write a whole number from {} to {}, without quotes",
                range.start(),
                range.end()
            );
            field.reject("it is not a number in range", remedy)
        })
    }

    pub fn duration(&self, key: &str, shortest: Duration) -> Option<Duration> {
        self.duration_within(key, shortest..=YEAR)
    }

    pub fn duration_within(&self, key: &str, range: RangeInclusive<Duration>) -> Option<Duration> {
        let field = self.get(key)?;
        let parsed = match &field.value.data {
            Data::Text(text) | Data::Untyped(text) => humantime::parse_duration(text).ok(),
            _ => None,
        };
        parsed.filter(|duration| range.contains(duration)).or_else(|| {
            let cause = format!(
                "it is not a duration from {:?} to {} days",
                range.start(),
                range.end().as_secs() / 86_400
            );
            field.reject(cause, r#"write a number and a unit, like "60s", "5m" or "8h""#)
        })
    }

    /// Names the items of a list by their number in messages.
    pub fn numbered(&self) -> Vec<Self> {
        let number = |(number, item): (usize, Self)| Self {
            path: format!("{}[{number}]", self.path),
            ..item
        };
        (1..).zip(self.items()).map(number).collect()
    }

    pub fn base(&self) -> &'a Path {
        &self.value.origin.document.base
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(self.base().join(with_home(self.text()?.as_ref())))
    }

    /// The path of a file that can be read now.
    pub fn file(&self) -> Option<PathBuf> {
        let path = self.path()?;
        match std::fs::read(&path) {
            Ok(_) => Some(path),
            Err(error) => self.unreadable(&path, &error),
        }
    }

    /// Those in a PEM file.
    pub fn certificates(&self) -> Option<Vec<CertificateDer<'static>>> {
        let text =
            std::fs::read_to_string(self.file()?).unwrap_or_default().replace('\u{feff}', "");
        let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
        if found.is_empty() {
            self.reject("it holds no certificate", "give a PEM file")
        } else {
            Some(found)
        }
    }

    /// Changes with this setting, and with the files that are read only when it is loaded.
    pub fn fingerprint(&self) -> Digest {
        fn gather(field: &Field<'_>, key: &str, live: bool, parts: &mut Vec<Vec<u8>>) {
            match &field.value.data {
                Data::Table(members) => members.iter().for_each(|(name, value)| {
                    let live = live
                        || (key != "introspection"
                            && ["secret", "client_secret", "client_assertion", "actor_token"]
                                .contains(&&**name)
                            && key != "env");
                    gather(&field.child(name, value), name, live, parts)
                }),
                Data::List(_) => {
                    field.items().iter().for_each(|item| gather(item, key, live, parts))
                }
                Data::Text(text) | Data::Untyped(text)
                    if !live
                        && !text.trim().is_empty()
                        && ["file", "ca_file", "ca", "ca_cert", "client_cert"].contains(&key) =>
                {
                    parts.extend(field.path().and_then(|path| std::fs::read(path).ok()))
                }
                _ => {}
            }
        }
        let mut parts = vec![self.value.content().to_string().into_bytes()];
        gather(self, &self.path, false, &mut parts);
        Digest::of_parts(parts)
    }

    pub(crate) fn unreadable<T>(&self, path: &Path, error: &std::io::Error) -> Option<T> {
        self.reject(
            format_args!("cannot read {}: {error}", path.display()),
            "correct the path, or create the file",
        )
    }

    pub fn address(&self, text: &str, insecure_http: bool) -> Option<Address> {
        let remedy = |error: &AddressError| match error {
            AddressError::Invalid | AddressError::Inward => {
                r#"write a whole URL, like "https://host/path""#
            }
            AddressError::UserInfo => "remove that, and give the secret as a credential",
            AddressError::Insecure => "use https, or set insecure_http = true on this entry",
        };
        Address::parse(text, insecure_http)
            .map_or_else(|error| self.reject(&error, remedy(&error)), Some)
    }

    /// Checks the name of an issuer, upstream or view.
    pub fn label(&self, name: &str) {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let valid = (1..=32).contains(&name.len())
            && name.bytes().all(allowed)
            && !name.contains("__")
            && !name.ends_with('_');
        if !valid {
            self.complain(
                "this name cannot be used",
                "use up to 32 letters, digits, - and single _, not ending in _",
            );
        }
    }
}
