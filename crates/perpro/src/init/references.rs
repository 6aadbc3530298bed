//! Names a variable for each value of a client's file that may not be copied.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use toml_writer::ToTomlValue;

use super::import::numbered;
use super::secrets::{is_harmless, runs};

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
        // Not the name that the server knows it by: a shell may have somebody else's key under that.
        let mut words: Vec<_> =
            runs(wanted).filter(|run| !run.is_empty()).map(str::to_ascii_uppercase).collect();
        words.dedup();
        let wanted = format!("MCP_{}", words.join("_"));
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
