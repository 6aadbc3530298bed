//! Secrets, which a configuration only refers to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use perpro_core::Secret;

use crate::{Data, Field};

/// A secret whose file may be replaced while the gateway runs.
pub struct LiveSecret {
    current: ArcSwap<Secret>,
    file: Option<PathBuf>,
}

impl LiveSecret {
    pub fn fixed(secret: Secret) -> Self {
        Self { current: ArcSwap::from_pointee(secret), file: None }
    }

    /// As last read.
    pub fn current(&self) -> Secret {
        Secret::clone(&self.current.load())
    }

    /// Reads its file again, and says whether it changed.
    pub fn refresh(&self) -> std::io::Result<bool> {
        let Some(file) = &self.file else { return Ok(false) };
        let secret = read_secret(file)?;
        Ok(*self.current.swap(Arc::new(secret.clone())) != secret)
    }
}

/// Editors end a file with a line break, and some start it with a byte-order mark.
fn read_secret(path: &Path) -> std::io::Result<Secret> {
    let text = std::fs::read_to_string(path)?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(std::io::Error::other("it is empty")),
        secret => Ok(Secret::new(secret)),
    }
}

impl Field<'_> {
    pub fn secret(&self) -> Option<Secret> {
        const FORM: &str = r#"write { env = "VARIABLE" } or { file = "path" }"#;
        match &self.value.data {
            Data::Untyped(_) => return self.text().map(Secret::new),
            Data::Table(_) => self.only(&["env", "file"]),
            _ => return self.reject("a secret cannot stand in the configuration itself", FORM),
        };
        match (self.get("env"), self.get("file")) {
            (Some(variable), None) => {
                let name = variable.text()?;
                // People paste the secret itself here, so only what looks like a name is repeated.
                let plain = name
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
                let shown = if plain { name } else { "that it names" };
                let value =
                    std::env::var(name).ok().filter(|value| !value.is_empty()).map(Secret::new);
                value.or_else(|| {
                    self.reject(
                        format_args!("the variable {shown} is not set"),
                        "set it before starting perpro",
                    )
                })
            }
            (None, Some(file)) => {
                let path = file.path()?;
                read_secret(&path).map_or_else(|error| self.unreadable(&path, &error), Some)
            }
            _ => self.reject("it needs exactly one of `env` and `file`", FORM),
        }
    }

    /// Text or a secret, and whether it was a secret.
    pub fn text_or_secret(&self) -> Option<(Secret, bool)> {
        match self.is_table() {
            true => self.secret().map(|secret| (secret, true)),
            false => self.any_text().map(|text| (Secret::new(text), false)),
        }
    }

    pub fn live_secret(&self) -> Option<LiveSecret> {
        Some(LiveSecret {
            current: ArcSwap::from_pointee(self.secret()?),
            file: self.get("file").and_then(|file| file.path()),
        })
    }
}
