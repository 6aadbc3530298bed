//! PostgreSQL, with a login of the caller's own. One shared login that switches roles would not
//! do: a single `SELECT` can switch back.

mod authority;
mod connection;
mod login;
mod pool;
mod setup;
mod statement;
mod values;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use perpro_core::{Credential, Owner};
use perpro_identity::Caller;
use perpro_settings::Field;
use perpro_upstream::{Builtin, Call, Fault};
use perpro_wire::Object;
use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::tool::{Failure, answer, arguments, cancelled, define, told};
use crate::{Bounds, Needs, Source};
use login::Server;
use pool::Pool;
use statement::{Caps, Statement};

const KEYS: [&str; 10] = [
    "host",
    "port",
    "database",
    "ca",
    "tls",
    "write",
    "max_rows",
    "max_bytes",
    "max_connections",
    "max_connections_per_role",
];

/// What the role may read.
macro_rules! readable {
    () => { "FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace" };
    (where) => { " WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')" };
}

const LIST: &str = concat!(
    "SELECT n.nspname AS schema, c.relname AS name, CASE WHEN c.relkind IN ('v', 'm') THEN 'view' ELSE 'table' END AS kind, obj_description(c.oid, 'pg_class') AS comment ",
    readable!(),
    readable!(where),
    " AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND n.nspname = coalesce($1, n.nspname) ORDER BY 1, 2"
);

const DESCRIBE: &str = concat!(
    "SELECT n.nspname AS schema, a.attname AS name, format_type(a.atttypid, a.atttypmod) AS type, NOT a.attnotnull AS nullable, EXISTS (SELECT FROM pg_catalog.pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'p' AND a.attnum = ANY (k.conkey)) AS primary_key, col_description(c.oid, a.attnum) AS comment ",
    readable!(),
    " JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid",
    readable!(where),
    " AND a.attnum > 0 AND NOT a.attisdropped AND has_column_privilege(c.oid, a.attnum, 'SELECT') AND n.nspname = coalesce($2, n.nspname) AND $1::text IN (c.relname, n.nspname || '.' || c.relname) ORDER BY 1, a.attnum"
);

struct Postgres {
    pool: Pool,
    caps: Caps,
    writes: bool,
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    sql: String,
    #[serde(default)]
    params: Vec<Box<RawValue>>,
    table: Option<String>,
    schema: Option<String>,
}

pub(crate) fn read(field: &Field<'_>, bounds: &Bounds<'_>) -> Option<Source> {
    let host = field.only(&KEYS).required("host", "name the server, as its certificate does");
    let database = field.required("database", "name the database");
    let host = host?;
    let name = ServerName::try_from(host.clone()).ok().or_else(|| {
        field.get("host")?.reject("it is not a host's name or address", "give the port in `port`")
    })?;
    let loopback = host == "localhost"
        || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    let tls = field.get("tls").is_none() || field.flag("tls");
    if !tls && !loopback {
        field.complain(
            "off loopback, passwords and rows would cross the network in the clear",
            "remove tls = false",
        );
    }
    let roots = match field.get("ca") {
        Some(file) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(file.certificates()?);
            Arc::new(roots)
        }
        None => bounds.http.roots(),
    };
    let server = Arc::new(Server {
        port: field.number("port", 1..=65_535).unwrap_or(5432) as u16,
        database: database?,
        tls: tls.then_some((name, roots)),
        // The gateway's own deadline comes first, and cancels. This holds if the gateway is gone.
        statement_timeout: (bounds.timeout + Duration::from_secs(1)).min(Duration::from_hours(24)),
        host,
    });
    // JSON in a text is escaped a second time, which at worst doubles it.
    let most_bytes = (bounds.result_bytes / 2).saturating_sub(1024).max(1);
    let caps = Caps {
        rows: field.number("max_rows", 1..=100_000_000).unwrap_or(1000),
        bytes: field.number("max_bytes", 1..=most_bytes).unwrap_or(most_bytes.min(1 << 20)),
    };
    let most = field.number("max_connections", 1..=10_000).unwrap_or(20);
    let each = field.number("max_connections_per_role", 1..=most).unwrap_or(most.div_ceil(4));
    let builtin = Arc::new(Postgres {
        pool: Pool::new(server.clone(), most, each),
        caps,
        writes: field.flag("write"),
    });
    let setup = Box::new(move |roles: &_, by_certificate| {
        setup::of(&server, loopback, roles, by_certificate)
    });
    Some(Source { builtin, needs: Needs::Role { authority: authority::read, setup } })
}

impl Postgres {
    async fn run(&self, call: &mut Call) -> Result<Object, Failure> {
        let Arguments { sql, params, table, schema } = arguments(call)?;
        let named = |names: &[&Option<String>]| names.iter().flat_map(to_raw_value).collect();
        let (sql, params) = match &*call.tool {
            "list_tables" => (LIST, named(&[&schema])),
            "describe_table" => (DESCRIBE, named(&[&table, &schema])),
            _ => (&*sql, params),
        };
        let statement = Statement {
            server: &self.pool.server,
            sql,
            params: &params,
            writes: self.writes && call.tool == "execute",
            caps: self.caps,
        };
        let credential = call.credential.clone().ok_or_else(login::no_login)?;
        let stop = call.cancelled.clone();
        let mut lease = stop
            .run_until_cancelled(self.pool.lease(&call.caller, &credential))
            .await
            .ok_or_else(cancelled)??;
        let (text, rows) = statement.run(lease.connection().ok_or_else(cancelled)?, call).await?;
        drop(lease);
        if rows == 0 && table.is_some() {
            return told("There is no such table, or this role may not read it.");
        }
        Ok(call.finish(text).await)
    }
}

impl Builtin for Postgres {
    fn tools(&self) -> Bytes {
        let Caps { rows, bytes } = self.caps;
        let text = |description: &str| json!({ "type": "string", "description": description });
        let statement = json!({
            "sql": text("One statement, with $1, $2, … for the parameters"),
            "params": { "type": "array", "description": "A value for each parameter. Numbers keep all of their digits. For json and jsonb, give the value itself and not its text" },
        });
        let query = format!(
            "Runs one read-only PostgreSQL statement as the user's own role. It returns at most {rows} rows and {bytes} bytes, and `truncated` says if there were more. Values of bigint and numeric are strings, so that no digit is lost."
        );
        let mut tools = vec![
            define(
                "list_tables",
                "Lists the tables and views that the user may read.",
                json!({ "schema": text("Only those in this schema") }),
                &[],
            ),
            define(
                "describe_table",
                "Lists the columns of one table or view that the user may read.",
                json!({ "table": text("Its name"), "schema": text("Its schema") }),
                &["table"],
            ),
            define("query", &query, statement.clone(), &["sql"]),
        ];
        tools.extend(self.writes.then(|| define("execute", "Runs one PostgreSQL statement that may write, as the user's own role, and commits it.", statement, &["sql"])));
        json!(tools).to_string().into()
    }

    fn call(&self, mut call: Call) -> BoxFuture<'_, Result<Object, Fault>> {
        async move { answer(self.run(&mut call).await) }.boxed()
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn server(&self) -> String {
        format!("postgres://{}:{}", self.pool.server.host, self.pool.server.port)
    }

    fn probe<'a>(
        &'a self,
        caller: &'a Caller,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        async move { self.pool.lease(caller, credential).await.map(drop) }.boxed()
    }

    fn forget(&self, owner: Owner) {
        self.pool.forget(owner);
    }

    fn tidy(&self) {
        self.pool.tidy();
    }
}
