//! Finds the configuration: a file or `PERPRO_CONFIG_TOML`, with `PERPRO_*` variables over it.

use std::path::{Path, PathBuf};

use perpro_core::Secret;

use super::dispatch::DEPLOYMENT_VARIABLES;
use super::{ConfigError, Problem, TOP_KEYS};
use perpro_settings::{Document, Value};

const DEFAULT_FILE: &str = "perpro.toml";
const WHOLE: &str = "PERPRO_CONFIG_TOML";

/// Settings that have been found, and not yet checked.
pub struct Source {
    pub(super) tree: Value,
    pub(super) deployment_tokens: [Option<Secret>; 2],
}

fn here(name: &str) -> Document {
    Document { name: name.to_owned(), base: std::env::current_dir().unwrap_or_default().into() }
}

impl Source {
    /// Without `file`: `PERPRO_CONFIG_TOML`, `PERPRO_CONFIG`, `./perpro.toml`, or variables alone.
    pub fn find(file: Option<&Path>) -> Result<Self, ConfigError> {
        let named = std::env::var_os("PERPRO_CONFIG").map(PathBuf::from);
        let tree = match (file, std::env::var(WHOLE), named) {
            (Some(file), _, _) => read(file)?,
            (None, Ok(text), _) => Value::parse(&text, here(WHOLE))?,
            (None, _, Some(file)) => read(&file)?,
            _ if Path::new(DEFAULT_FILE).exists() => read(Path::new(DEFAULT_FILE))?,
            _ => Value::parse("", here(DEFAULT_FILE))?,
        };
        let token = |name| {
            Some(Secret::new(
                std::env::var_os(name)?.to_string_lossy().trim_end_matches(['\r', '\n']),
            ))
        };
        Ok(Self { tree, deployment_tokens: DEPLOYMENT_VARIABLES.map(token) }
            .with_variables(&TOP_KEYS))
    }

    /// Reads no variable. `name` stands for the text in messages.
    pub fn text(name: &str, toml: &str) -> Result<Self, ConfigError> {
        Ok(Self { tree: Value::parse(toml, here(name))?, deployment_tokens: [None, None] })
    }

    /// Applies the variables for these top-level keys. Others that start with `PERPRO_` are left
    /// alone: they may hold secrets, and Kubernetes sets some for a service of that name.
    pub fn with_variables(mut self, keys: &[&str]) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let mut variables: Vec<_> = std::env::vars_os().filter_map(text).collect();
        variables.sort();
        for (name, value) in variables {
            let Some(rest) = name.strip_prefix("PERPRO_") else { continue };
            let mut path: Vec<String> = Vec::new();
            for part in rest.split("__") {
                let part = match path.as_slice() {
                    [.., last] if last == "env" && path.len() == 3 => part.to_owned(),
                    [.., last] if last == "headers" => part.replace('_', "-"),
                    _ => part.to_ascii_lowercase(),
                };
                path.push(part);
            }
            let path: Vec<&str> = path.iter().map(String::as_str).collect();
            if path.first().is_some_and(|first| keys.contains(first)) {
                self.tree.overlay(&path, Value::variable(value, here(&name)));
            }
        }
        self
    }
}

fn read(file: &Path) -> Result<Value, Problem> {
    let name = file.display().to_string();
    let failed = |error: std::io::Error| Problem {
        place: name.clone(),
        cause: format!("it cannot be read: {error}"),
        remedy: "give --config the path of a TOML file saved as UTF-8".into(),
    };
    let text = std::fs::read_to_string(file).map_err(failed)?;
    let path = std::path::absolute(file).map_err(failed)?;
    Value::parse(&text, Document { name, base: path.parent().unwrap_or(&path).into() })
}
