//! PostgreSQL and S3 as tools. Each logs in as the caller, so the server enforces their grants.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "s3")]
mod s3;
#[cfg(any(feature = "postgres", feature = "s3"))]
mod tool;

use std::sync::Arc;
use std::time::Duration;

use perpro_broker::{Authority, Roles, SessionPolicy};
use perpro_core::Name;
use perpro_settings::Field;
use perpro_upstream::Builtin;
use serde::Serialize;

/// The settings that make an upstream a source, each with the tools that only read.
pub const KINDS: [(&str, &[&str]); 2] = [
    ("postgres", &["list_tables", "describe_table", "query"]),
    ("s3", &["list_objects", "get_object"]),
];

/// What a source's settings depend on.
pub struct Bounds<'a> {
    pub timeout: Duration,
    pub result_bytes: usize,
    pub workspaces: &'a [Name],
    pub http: &'a perpro_http::Client,
}

pub struct Source {
    pub builtin: Arc<dyn Builtin>,
    pub needs: Needs,
}

/// What a source needs of its credential.
pub enum Needs {
    Role {
        /// Reads the CA from a credential's settings.
        authority: fn(&Field<'_>) -> Option<Authority>,
        setup: Advice,
    },
    AwsKeys(Option<SessionPolicy>),
}

/// From the roles, and whether they log in by certificate.
pub type Advice = Box<dyn Fn(&Roles, bool) -> Setup>;

/// What a database's owner has to do.
#[derive(Clone, Serialize)]
pub struct Setup {
    pub sql: String,
    pub pg_hba: String,
}

/// `kind` is one of [`KINDS`].
pub fn read(kind: &str, field: &Field<'_>, bounds: &Bounds<'_>) -> Option<Source> {
    match (kind, bounds) {
        #[cfg(feature = "postgres")]
        ("postgres", bounds) => postgres::read(field, bounds),
        #[cfg(feature = "s3")]
        ("s3", bounds) => s3::read(field, bounds),
        _ => field.reject(
            "this perpro was built without it",
            format_args!("build it with the cargo feature `{kind}`"),
        ),
    }
}
