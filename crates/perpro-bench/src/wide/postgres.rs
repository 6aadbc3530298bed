//! A real PostgreSQL, as a source and as the store.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Connection as _, PgConnection, Row as _};
use tempfile::TempDir;

use super::{loaded, one_at_a_time, row, timed, traffic};
use crate::calls::{Calls, call, member, succeeded, turn};
use crate::client::{Connection, PATIENCE};
use crate::contender::Sample;
use crate::drive::{Driver, Until};
use crate::gateway::UPSTREAM;
use crate::lab::{self, Lab, Setup};
use crate::piped::Piped;
use crate::process::{self, LOAD_CORE, pinned};
use crate::report::{Row, median};
use crate::rig::Bench;

const ONE_ROW: &str = "SELECT body FROM notes WHERE id = 7";
const SCHEMA: &str = "CREATE ROLE person LOGIN;
    CREATE TABLE notes AS SELECT id, 'note ' || id AS body FROM generate_series(1, 1000) id;
    ALTER TABLE notes ADD PRIMARY KEY (id);
    GRANT SELECT ON notes TO person, keeper;";

/// Its folder is a temporary one, which the server's own account can reach.
struct Database {
    _server: Piped,
    folder: TempDir,
    address: String,
}

fn script(folder: &Path) -> Command {
    let mut command = pinned(LOAD_CORE, "python3");
    command.arg("tests/peers/postgres.py").arg(folder);
    command
}

impl Database {
    async fn start(dir: &Path) -> Result<Self> {
        let folder = TempDir::new()?;
        let mut server = Piped::start(script(folder.path()), dir)?;
        let address = member(&server.line().await?, "/url")?;
        Ok(Self { _server: server, folder, address })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL of a new, empty database.
    async fn create(&self) -> Result<String> {
        let mut command = script(self.folder.path());
        command.arg("store");
        Ok(process::output("postgres.py", command, PATIENCE).await?.trim().to_owned())
    }

    async fn admit(&self) -> Result<()> {
        let mut rules = File::options().append(true).open(self.file("data/pg_hba.conf"))?;
        writeln!(rules, "hostssl app person 127.0.0.1/32 cert")?;
        fs::write(self.file("setup.sql"), format!("SELECT pg_reload_conf(); {SCHEMA}"))?;
        let mut command = script(self.folder.path());
        command.arg("sql").stdin(File::open(self.file("setup.sql"))?);
        let output = tokio::process::Command::from(command).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    fn setup(&self) -> Result<Setup> {
        let (host, port) = self.address.split_once(':').context("no port")?;
        let [server, ca, key] =
            ["db-ca.pem", "ca.pem", "ca.key"].map(|name| json!(self.file(name)));
        let tables = format!(
            "[upstreams.{UPSTREAM}.postgres]\nhost = '{host}'\nport = {port}\ndatabase = 'app'\n\
             ca = {server}\nmax_rows = 400000\nmax_bytes = 30000000\n\
             [upstreams.{UPSTREAM}.credential]\nfrom = 'certificate'\nca_cert = {ca}\n\
             ca_key = {{ file = {key} }}\nroles = {{ 'corp:user0000' = 'person' }}\n"
        );
        // The usual rule reads an argument that these tools lack.
        Ok(Setup { usual_rule: false, ..Setup::with(tables).and(&lab::allow("bench__*")) })
    }
}

#[derive(Deserialize)]
struct Table {
    rows: Vec<(usize, String)>,
    truncated: bool,
}

async fn query(bench: &Bench, lane: &mut Connection, n: usize, sql: &str) -> Result<String> {
    let arguments = json!({ "sql": sql }).to_string();
    let answer = lane.send(call(turn(bench.callers(), 0)?, n, "bench__query", &arguments)?).await?;
    succeeded(&answer)?;
    Ok(answer.into_body())
}

pub(super) async fn source(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let database = Database::start(dir).await?;
    database.admit().await?;
    let url = database.create().await?;
    let (server, rest) = url.split_once("/store_").context("no database in the URL")?;
    let (_, options) = rest.split_once('?').context("no options in the URL")?;
    let mut direct =
        Driver::new(vec![PgConnection::connect(&format!("{server}/app?{options}")).await?]);
    let ask = async |lane: &mut PgConnection, _| {
        let found = sqlx::raw_sql(ONE_ROW).fetch_all(lane).await?;
        ensure!(matches!(&*found, [one] if one.try_get::<&str, _>(0)? == "note 7"), "wrong rows");
        Ok(())
    };
    let lab = Lab::start(bench, dir, database.setup()?).await?;
    let mut through = Driver::new(lab.site.target.lanes(1).await?);
    let step = async |lane: &mut Connection, n| {
        let answer = query(bench, lane, n, ONE_ROW).await?;
        ensure!(answer.contains(r#"[[\"note 7\"]]"#), "wrong answer: {answer}");
        Ok(())
    };
    through.sample(&lab.usage, Until::Calls(10), &step).await?;
    let (mut directs, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        directs.push(median(direct.run(bench.one_run(), &ask).await?));
        runs.push(through.sample(&lab.usage, bench.one_run(), &step).await?);
    }
    let (direct, sample) = (median(directs), Sample::median(&runs));
    let added = [None, Some(sample.median_latency_ms - direct), None];
    let mut rows = vec![
        timed("PostgreSQL: one row, directly over TLS", direct),
        one_at_a_time("PostgreSQL: one row, through the gateway", &sample),
        row("PostgreSQL: one row, added by the gateway", added, "0.3 ms"),
    ];

    // A peak only rises, so the sizes rise too.
    drop((through, lab));
    let lab = Lab::start(bench, &dir.join("rows"), database.setup()?).await?;
    let mut driver = Driver::new(lab.site.target.lanes(1).await?);
    driver.sample(&lab.usage, Until::Calls(1), &step).await?;
    for (count, shown) in [(1000, "1,000"), (100_000, "100,000"), (400_000, "400,000")] {
        let count = bench.size(count);
        let sql = format!("SELECT n, lpad(n::text, 40, '.') FROM generate_series(1, {count}) n");
        let answer = query(bench, &mut lab.site.target.connect().await?, 0, &sql).await?;
        let table: Table = serde_json::from_str(&member(&answer, "/result/content/0/text")?)?;
        let all = (1..=count).map(|n| (n, format!("{n:.>40}")));
        ensure!(!table.truncated && table.rows.into_iter().eq(all), "wrong rows, of {count}");
        let memory = [None, None, Some(lab.usage.peak_resident_mib()?)];
        rows.push(row(&format!("PostgreSQL: {shown} rows of 50 bytes"), memory, "flat"));
    }
    Ok(rows)
}

pub(super) async fn store(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let database = Database::start(dir).await?;
    let (url, key) = (dir.join("store-url"), dir.join("master-key"));
    fs::write(&key, "0123456789abcdef".repeat(4))?;
    let settings =
        format!("store = {{ file = {} }}\nmaster_key = {{ file = {} }}", json!(url), json!(key));

    fs::write(&url, database.create().await?)?;
    let setup = Setup { settings: settings.clone(), ..Setup::usual() };
    let lab = Lab::start(bench, &dir.join("read"), setup).await?;
    let read = lab.measure(bench, Calls::small(bench.callers())).await?;
    let write = lab.measure(bench, Calls::with_operation_ids(bench.callers())).await?;
    drop(lab);

    fs::write(&url, database.create().await?)?;
    Ok(vec![
        loaded("The small read call, on the PostgreSQL store", &read),
        loaded("A write with an operation id, on the PostgreSQL store", &write),
        traffic::budget(bench, &dir.join("budget"), ", on the PostgreSQL store", settings).await?,
    ])
}
