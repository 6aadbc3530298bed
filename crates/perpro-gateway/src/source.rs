//! Finds the configuration: a file or `PERPRO_CONFIG_TOML`, with `PERPRO_*` variables over it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use perpro_core::Secret;

use perpro_broker::HopKind;
use perpro_settings::{Document, Problem, Value};
use perpro_upstream::Builtin;

use crate::config::{DEPLOYMENT_VARIABLES, TOP_KEYS};
use crate::{Hop, Tools};

const DEFAULT_FILE: &str = "perpro.toml";
const WHOLE: &str = "PERPRO_CONFIG_TOML";

/// All that is wrong with a configuration.
#[derive(Debug, thiserror::Error)]
#[error("the configuration cannot be used\n{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError(pub Vec<Problem>);

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// A configuration that has been read and not yet checked, with what the program plugs into it.
pub struct Source {
    pub(crate) tree: Value,
    pub(crate) deployment_tokens: [Option<Secret>; 2],
    pub(crate) plugins: Plugins,
    file: Option<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Plugins {
    pub(crate) hops: Vec<HopKind>,
    pub(crate) tools: Vec<(String, Arc<dyn Builtin>)>,
}

fn here(name: &str) -> Document {
    Document { name: name.to_owned(), base: std::env::current_dir().unwrap_or_default().into() }
}

impl Source {
    /// As the command line finds it. Without `file`: `PERPRO_CONFIG_TOML`, `PERPRO_CONFIG`,
    /// `./perpro.toml`, or variables alone. `PERPRO_*` variables override it.
    ///
    /// # Errors
    /// If it cannot be read, or is not TOML.
    pub fn find(file: Option<&Path>) -> Result<Self, ConfigError> {
        let whole = std::env::var(WHOLE).ok();
        let usual = || {
            std::env::var_os("PERPRO_CONFIG")
                .map(PathBuf::from)
                .or_else(|| Some(DEFAULT_FILE.into()).filter(|file: &PathBuf| file.exists()))
        };
        let file = file.map(PathBuf::from).or_else(|| usual().filter(|_| whole.is_none()));
        let file = file.as_deref().map(perpro_settings::with_home);
        let tree = match (&file, whole) {
            (Some(file), _) => read(file)?,
            (None, Some(text)) => Value::parse(&text, here(WHOLE))?,
            (None, None) => Value::parse("", here(DEFAULT_FILE))?,
        };
        let token = |name| {
            Some(Secret::new(
                std::env::var_os(name)?.to_string_lossy().trim_end_matches(['\r', '\n']),
            ))
        };
        Ok(Self {
            tree,
            deployment_tokens: DEPLOYMENT_VARIABLES.map(token),
            plugins: Plugins::default(),
            file,
        }
        .with_variables(&TOP_KEYS))
    }

    /// Reads no variable. `name` stands for the text in messages, and relative paths start at the
    /// current directory.
    ///
    /// # Errors
    /// If it is not TOML.
    pub fn text(name: &str, toml: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            tree: Value::parse(toml, here(name))?,
            deployment_tokens: [None, None],
            plugins: Plugins::default(),
            file: None,
        })
    }

    /// Adds in-process tools, for an upstream with `builtin = "NAME"`.
    pub fn with_tools(mut self, name: &str, tools: impl Tools) -> Self {
        self.plugins.tools.push((name.to_owned(), Arc::new(crate::tools::InProcess(tools))));
        self
    }

    /// Adds a hop `kind`. `make` gets the hop's table as JSON, and its error is reported with that line.
    pub fn with_hop<H: Hop>(
        mut self,
        kind: &'static str,
        make: impl Fn(&serde_json::Value) -> Result<H, String> + Send + Sync + 'static,
    ) -> Self {
        self.plugins.hops.push(HopKind::new(kind, make));
        self
    }

    /// The file that it was read from.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Applies the variables for these top-level keys. Others that start with `PERPRO_` are left
    /// alone: they may hold secrets, and Kubernetes sets some for a service of that name.
    #[doc(hidden)]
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
