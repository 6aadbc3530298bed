//! Connects to either database, and brings its format up to date.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use perpro_core::Secret;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool};
use url::{Host, Url};

use crate::{Result, Store, StoreError};

/// What is common, and what follows it on SQLite and on PostgreSQL. What a released migration does
/// never changes: a change is a new one.
const MIGRATIONS: [[&str; 3]; 2] = [
    [
        include_str!("../migrations/0001.sql"),
        include_str!("../migrations/0001.sqlite.sql"),
        include_str!("../migrations/0001.postgres.sql"),
    ],
    [include_str!("../migrations/0002.sql"), "", ""],
];

/// A replica that hangs must not keep the write lock.
const ON_POSTGRES: &str = "SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = 'error'";
const ON_SQLITE: &str = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL";

/// Makes a folder, and any above it, that only their owner can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Where a shared store is.
#[derive(Clone)]
pub struct PostgresUrl(Secret);

impl PostgresUrl {
    /// Off loopback the server's certificate is verified, unless the URL has an `sslmode`.
    pub fn parse(text: &Secret) -> Option<Self> {
        let mut url = Url::parse(text.expose()).ok().filter(|url| {
            matches!(url.scheme(), "postgres" | "postgresql") && url.path().len() > 1
        })?;
        let own = |host: &str| {
            host == "localhost"
                || host.starts_with('/')
                || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        };
        let named = url
            .query_pairs()
            .filter(|(key, _)| key.starts_with("host"))
            .all(|(_, host)| own(&host));
        let local = named
            && match url.host()? {
                Host::Ipv6(address) => address.is_loopback(),
                host => own(&host.to_string()),
            };
        if !local && !url.query_pairs().any(|(key, _)| key == "sslmode") {
            url.query_pairs_mut().append_pair("sslmode", "verify-full");
        }
        Some(Self(Secret::new(url)))
    }
}

fn pool(options: AnyPoolOptions, url: &str, settings: &'static str) -> Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let options = options.after_connect(move |connection, _| {
        Box::pin(async move { sqlx::raw_sql(settings).execute(connection).await.map(drop) })
    });
    options.connect_lazy(url).map_err(|_| StoreError::Database("its URL cannot be used".into()))
}

pub(crate) fn understood(format: i64) -> Result<i64> {
    if format > MIGRATIONS.len() as i64 { Err(StoreError::Newer(format)) } else { Ok(format) }
}

async fn format(database: &mut AnyConnection) -> Result<i64> {
    let format = sqlx::query_scalar("SELECT value FROM counters WHERE name = 'format'");
    understood(format.fetch_optional(database).await?.unwrap_or(0))
}

impl Store {
    pub fn exists(state_dir: &Path) -> bool {
        state_dir.join("perpro.db").exists()
    }

    pub async fn open(state_dir: &Path, shared: Option<&PostgresUrl>) -> Result<Self> {
        let failed = |cause| StoreError::File { path: state_dir.to_owned(), cause };
        private_dir(state_dir).map_err(failed)?;
        if let Some(PostgresUrl(url)) = shared {
            let options = AnyPoolOptions::new().acquire_timeout(Duration::from_secs(5));
            let of = |size| pool(options.clone().max_connections(size), url.expose(), ON_POSTGRES);
            return Self { pool: of(5)?, writer: of(1)?, reserved: of(2)?, shared: true }
                .migrated()
                .await;
        }
        // SQLite does not wait for a rival while it switches a new database to WAL.
        let turn = File::open(state_dir).map_err(failed)?;
        let turn = tokio::task::spawn_blocking(|| turn.lock().map(|()| turn)).await;
        let _turn = turn.map_err(io::Error::other).flatten().map_err(failed)?;
        // SQLite gives its side files this file's mode. An existing file is left unopened, since
        // closing it would drop the locks that this process may hold on it.
        let path = std::path::absolute(state_dir.join("perpro.db")).map_err(failed)?;
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            _ => {}
        }
        // A copy that was restored may have any mode, and it holds the keys.
        if path.metadata().map_err(failed)?.mode() & 0o077 != 0 {
            std::fs::set_permissions(&path, Permissions::from_mode(0o600)).map_err(failed)?;
        }
        let url = format!(
            "sqlite:{}",
            percent_encoding::percent_encode(
                path.as_os_str().as_bytes(),
                percent_encoding::NON_ALPHANUMERIC
            )
        );
        let options = AnyPoolOptions::new().max_connections(3).test_before_acquire(false);
        let pool = pool(options, &url, ON_SQLITE)?;
        Self { writer: pool.clone(), reserved: pool.clone(), pool, shared: false }.migrated().await
    }

    async fn migrated(self) -> Result<Self> {
        // The pool's own error for a server that is down does not say why.
        let mut first = self.pool.acquire().await.map_err(|error| match error {
            sqlx::Error::PoolTimedOut => StoreError::Database("it does not answer".into()),
            error => error.into(),
        })?;
        // A new database has no table to ask.
        if format(&mut first).await.is_ok_and(|format| format == MIGRATIONS.len() as i64) {
            return Ok(self);
        }
        drop(first);
        let mut transaction = self.write().await?;
        sqlx::raw_sql(
            "CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL)",
        )
        .execute(&mut *transaction)
        .await?;
        let format = format(&mut transaction).await?;
        if self.shared && format == 0 {
            sqlx::raw_sql("CREATE DOMAIN blob AS bytea").execute(&mut *transaction).await?;
        }
        for [common, sqlite, postgres] in MIGRATIONS.into_iter().skip(format as usize) {
            for statements in [common, if self.shared { postgres } else { sqlite }] {
                sqlx::raw_sql(statements).execute(&mut *transaction).await?;
            }
        }
        let note = "INSERT INTO counters VALUES ('format', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
        sqlx::query(note).bind(MIGRATIONS.len() as i64).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(self)
    }
}
