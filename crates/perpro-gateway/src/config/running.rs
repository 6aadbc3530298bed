//! Settings of the process as a whole. Only a restart changes them.

use std::net::SocketAddr;
use std::time::Duration;

use perpro_http::Client;
use perpro_settings::Field;
use perpro_store::PostgresUrl;
use serde_json::Value;

use crate::spans::Otlp;

const FIXED: [&str; 14] = [
    "listen",
    "public_url",
    "allowed_hosts",
    "allowed_origins",
    "state_dir",
    "threads",
    "store",
    "master_key",
    "admin_listen",
    "drain",
    "ca_file",
    "otlp",
    "evidence.rotate_bytes",
    "evidence.stdout",
];

pub struct Running {
    pub admin: Option<SocketAddr>,
    /// How long calls in flight get to finish when the server stops.
    pub drain: Duration,
    pub evidence_to_stdout: bool,
    /// The `iss` of assertions, where that is not the `public_url`.
    pub issuer: Option<String>,
    pub(crate) http: Client,
    pub(crate) otlp: Option<Otlp>,
    /// By their fingerprints, which cover the files that they name.
    pub(crate) fixed: Vec<(&'static str, Value)>,
}

pub(super) fn store(root: &Field<'_>) -> Option<PostgresUrl> {
    let field = root.get("store")?;
    root.need("master_key", "replicas must share one: make it with `openssl rand -hex 32`");
    PostgresUrl::parse(&field.secret()?).or_else(|| {
        field.reject(
            "it is not a PostgreSQL URL with a host and a database",
            "write it like postgres://user:password@host/database",
        )
    })
}

pub(super) fn read(root: &Field<'_>) -> Running {
    store(root);
    let written = |path: &str| {
        path.split('.')
            .try_fold(root.clone(), |field, key| field.get(key))
            .map(|field| field.fingerprint().to_string().into())
            .unwrap_or_default()
    };
    Running {
        admin: root.get("admin_listen").and_then(|field| super::listener::address(&field)),
        drain: root.duration("drain", Duration::ZERO).unwrap_or(Duration::from_secs(10)),
        evidence_to_stdout: root.get("evidence").is_some_and(|evidence| evidence.flag("stdout")),
        issuer: None,
        http: Client::trusting(
            root.get("ca_file").and_then(|file| file.certificates()).unwrap_or_default(),
        ),
        otlp: root.get("otlp").and_then(|table| otlp(&table)),
        fixed: FIXED
            .into_iter()
            .map(|path| (path, written(path)))
            .chain([("tls", root.get("tls").is_some().into())])
            .collect(),
    }
}

fn otlp(table: &Field<'_>) -> Option<Otlp> {
    let url = table
        .only(&["url", "headers", "sample_percent", "insecure_http"])
        .need("url", r#"write it like "http://127.0.0.1:4318/v1/traces""#)?;
    Some(Otlp {
        headers: super::upstreams::headers(table, &mut Vec::new()),
        percent: table.number("sample_percent", 0..=100).unwrap_or(100) as u64,
        address: url.address(url.text()?, table.flag("insecure_http"))?,
    })
}
