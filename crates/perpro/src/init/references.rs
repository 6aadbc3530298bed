//! Decides which values of a client's file may be copied, and names a variable for each of the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use perpro_settings::with_home;
use toml_writer::ToTomlValue;

use super::import::numbered;

const SECRET_PARTS: [&str; 14] = [
    "key",
    "token",
    "secret",
    "pass",
    "pwd",
    "auth",
    "credential",
    "cookie",
    "session",
    "private",
    "signature",
    "bearer",
    "jwt",
    "webhook",
];
const SECRET_WORDS: [&str; 6] = ["pat", "pw", "pin", "dsn", "sig", "code"];

pub(super) enum Written {
    Text(String),
    Reference(String),
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&text.to_toml_value()),
            Self::Reference(name) => write!(f, "{{ env = {} }}", name.to_toml_value()),
        }
    }
}

/// Fills in the variables that a client works out for itself.
pub(super) fn fill_in(text: &str, folder: Option<&Path>) -> String {
    let home = std::env::home_dir();
    let known = [
        ("${workspaceFolder}", folder),
        ("${workspaceFolderBasename}", folder.and_then(Path::file_name).map(Path::new)),
        ("${userHome}", home.as_deref()),
        ("${HOME}", home.as_deref()),
        ("${env:HOME}", home.as_deref()),
        ("${pathSeparator}", Some("/".as_ref())),
        ("${/}", Some("/".as_ref())),
    ];
    let known = known.into_iter().filter_map(|(name, path)| Some((name, path?.to_str()?)));
    known.fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

pub(super) fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || runs(&name).any(|word| SECRET_WORDS.contains(&word))
}

/// Anything long that is not a word with a version after it, like context7.
fn looks_random(run: &str) -> bool {
    let word = run.trim_end_matches(|c: char| c.is_ascii_digit());
    let lower = word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    run.len() >= 10 && !(lower && word.len() <= 24 && run.len() - word.len() <= 2)
}

/// `name` is the variable, header or flag that it is given as.
fn is_harmless(name: &str, value: &str) -> bool {
    let path = with_home(value.as_ref());
    if ["", "true", "false"].contains(&value) || (path.is_absolute() && path.exists()) {
        return true;
    }
    // It may name its own secret: `--key=…`, `Authorization: …`, `?token=…`, JSON or a whole script.
    let names_one = value.contains(['=', ':', ' ']) && sounds_secret(value);
    let url = value.split_once("://").map(|(_, rest)| rest);
    let hides_one = url.is_some_and(|rest| rest.contains(['@', '?', '#', ';']))
        || value.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    !(sounds_secret(name)
        || names_one
        || hides_one
        || value.contains("${")
        || runs(value).any(looks_random))
}

/// By variable: its value as the file has it, and where that stands.
#[derive(Clone, Default)]
pub(super) struct References(BTreeMap<String, (String, String)>);

impl References {
    pub(super) fn write(
        &mut self,
        name: &str,
        value: &str,
        wanted: &str,
        place: String,
    ) -> Written {
        match is_harmless(name, value) {
            true => Written::Text(value.into()),
            false => self.refer(value, wanted, place),
        }
    }

    pub(super) fn refer(&mut self, value: &str, wanted: &str, place: String) -> Written {
        let inner = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let own = inner.map(|inner| inner.trim_start_matches("env:")).filter(|name| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        });
        let wanted = runs(wanted).filter(|run| !run.is_empty()).collect::<Vec<_>>().join("_");
        let wanted = match wanted.starts_with(|c: char| c.is_ascii_alphabetic()) {
            true => wanted.to_ascii_uppercase(),
            false => format!("MCP_{}", wanted.to_ascii_uppercase()),
        };
        // Two values never share a variable: one server would get the other's key.
        let value = own.map_or_else(|| value.to_owned(), |name| format!("${{{name}}}"));
        let name = numbered(own.unwrap_or(&wanted), "_", |name| {
            self.0.get(name).is_none_or(|(other, _)| *other == value)
        });
        self.0.entry(name.clone()).or_insert((value, place));
        Written::Reference(name)
    }

    pub(super) fn places(self) -> BTreeMap<String, String> {
        self.0.into_iter().map(|(name, (_, place))| (name, place)).collect()
    }
}
