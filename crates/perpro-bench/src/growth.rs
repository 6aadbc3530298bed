//! `--growth`: a warm call at the usual size and at ten times it. The two gateways take turns.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use tokio::time::timeout;

use crate::calls::{Calls, named, post, turn};
use crate::client::PATIENCE;
use crate::contender::Sample;
use crate::lab::{self, ASSERTION, Lab, Setup, Site};
use crate::report::{Row, Unit};
use crate::rig::Bench;
use crate::script::filler;
use crate::upstream::{SMALL_PATH, sized_path};
use crate::{catalog, rules};

pub(crate) const COLUMNS: &[&str] = &["What grows", "Usual", "Grown", "Ratio", "Target"];

const MESSAGES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Name {
    Callers,
    Rules,
    Upstreams,
    Tools,
    Tokens,
    Messages,
    Streams,
    Threads,
}

pub(crate) async fn measure(bench: &Bench, name: Name, dir: &Path) -> Result<Vec<Row>> {
    let (title, target) = match name {
        Name::Callers => ("1,000 and 10,000 callers", "1.25×"),
        Name::Rules => ("100 and 1,000 rules", "1.25×"),
        Name::Upstreams => ("5 and 50 upstreams, all called by 200 callers", ""),
        Name::Tools => ("1,000 and 10,000 tools, 500 of them called by 20 callers", "1.25×"),
        Name::Tokens => ("100,000 and 1,000,000 stored tokens, 20 in use", "1.25×"),
        Name::Messages => ("1 and 10 MiB each way, 4 connections", "10×"),
        Name::Threads => ("One and two worker threads, on both cores", "1.2×"),
        Name::Streams => return streams(bench, dir).await,
    };
    let mut sides = Vec::new();
    for factor in [1, 10] {
        let (lab, calls) = grow(bench, name, factor, &dir.join(factor.to_string())).await?;
        let idle = lab.usage.resident_mib()?;
        sides.push((lab.warm(calls).await?, lab, idle, Vec::new()));
    }
    for _ in 0..bench.runs {
        for (load, lab, _, runs) in &mut sides {
            runs.push(load.sample(&lab.usage, bench.one_run()).await?);
        }
    }
    let (mut cpu, mut memory) = ([0.0; 2], [0.0; 2]);
    for (((_, lab, idle, runs), cpu), memory) in sides.iter().zip(&mut cpu).zip(&mut memory) {
        *cpu = Sample::median(runs).cpu_us_per_call;
        *memory = lab.usage.peak_resident_mib()? - idle;
    }
    let mut rows = vec![pair(format!("{title}: CPU"), Unit::Microseconds, cpu, target)];
    if name == Name::Messages {
        let ([one, ten], at_once) = (memory, MESSAGES_AT_ONCE as f64);
        let cell = |mib, size: f64| format!("{mib:.1} MiB, {:.2}×", mib / (size * at_once));
        let title =
            "The same: peak memory over idle, against the 4 and 40 MiB in flight".to_owned();
        rows.push(Row::new([title, cell(one, 1.0), cell(ten, 10.0), String::new(), "3×".into()]));
    } else if name != Name::Threads {
        rows.push(pair("The same: peak memory over idle".into(), Unit::Mebibytes, memory, ""));
    }
    Ok(rows)
}

fn pair(title: String, unit: Unit, [usual, grown]: [f64; 2], target: &str) -> Row {
    let ratio = format!("{:.2}×", grown / usual);
    Row::new([title, unit.show(usual), unit.show(grown), ratio, target.into()])
}

async fn grow(bench: &Bench, name: Name, factor: usize, dir: &Path) -> Result<(Lab, Calls)> {
    let (mut setup, mut calls) = (Setup::usual(), Calls::small(bench.callers()));
    match name {
        Name::Callers => calls.tokens = bench.issuer.first(bench.size(1000) * factor).to_vec(),
        Name::Rules => {
            setup = setup.and(&rules::besides_the_usual(100 * factor - 1));
            calls.tokens = rules::tokens(&bench.issuer, calls.tokens.len())?;
        }
        Name::Upstreams => {
            for n in 1..5 * factor {
                setup = setup.and(&lab::upstream(&format!("bench{n}"), SMALL_PATH, ASSERTION));
                calls.tools.push(format!("bench{n}__echo"));
            }
            let rule = lab::allow("bench*") + "when = 'args.project == \"apollo\"'\n";
            setup = Setup { usual_rule: false, ..setup.and(&rule) };
            calls.tokens.truncate(bench.size(200));
        }
        Name::Tools => {
            let count = bench.size(1000) * factor;
            setup = Setup::at(&sized_path(count));
            let spread = (catalog::FIXED_TOOLS..count).step_by(2 * factor);
            calls.tools = spread.map(|n| named(&catalog::sized_name(n))).collect();
            calls.tokens.truncate(bench.minted_callers());
        }
        Name::Messages => {
            calls.text = filler(bench.size(1 << 20) * factor);
            calls.at_once = MESSAGES_AT_ONCE;
            calls.tokens.truncate(MESSAGES_AT_ONCE);
        }
        Name::Threads => (setup.threads, setup.cores) = (if factor == 1 { 1 } else { 2 }, "0,1"),
        Name::Tokens | Name::Streams => {}
    }
    let site = Site::prepare(bench, dir, setup).await?;
    if name == Name::Tokens {
        calls.tokens = site.mint(bench.minted_callers(), &[]).await?;
        store_tokens(dir, bench.size(100_000) * factor).await?;
    }
    Ok((site.serve().await?, calls))
}

/// Copies of a minted token's row, each with an id, a hash and a subject of its own.
async fn store_tokens(dir: &Path, count: usize) -> Result<()> {
    let options = SqliteConnectOptions::new()
        .filename(dir.join("state/perpro.db"))
        .pragma("synchronous", "off")
        .pragma("cache_size", "-1000000");
    let mut database = SqliteConnection::connect_with(&options).await?;
    let copy = sqlx::query(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1),
            one AS MATERIALIZED (SELECT * FROM tokens LIMIT 1)
        INSERT INTO tokens (id, hash, subject, workspace, identity, root, spent, used, created,
            created_by, expires)
        SELECT printf('copy%012d', i), lower(hex(randomblob(32))), printf('local:copy%07d', i),
            workspace, replace(identity, subject, printf('local:copy%07d', i)),
            printf('copy%012d', i), 0, 0, created, created_by, expires FROM n, one",
    );
    let stored = copy.bind(i64::try_from(count)?).execute(&mut database).await?.rows_affected();
    ensure!(stored == count as u64, "{stored} tokens were stored, not {count}");
    Ok(database.close().await?)
}

async fn streams(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let lab = Lab::start(bench, dir, Setup::usual()).await?;
    let listen = async |n| {
        let filter = r#""notifications":{"toolsListChanged":true}"#;
        let request = post(turn(bench.callers(), n)?, n, "subscriptions/listen", filter)?;
        let mut connection = lab.site.target.connect().await?;
        let (head, mut body) = connection.open(request).await?.into_parts();
        ensure!(head.status == 200, "stream {n} got {}", head.status);
        let first = timeout(PATIENCE, body.frame()).await?.context("the stream ended")??;
        let said = String::from_utf8_lossy(first.data_ref().context("no data")?).into_owned();
        ensure!(said.contains("subscriptions/acknowledged"), "wrong answer: {said}");
        Ok((connection, body))
    };
    let (mut open, mut cells) = (Vec::new(), Vec::new());
    for count in [1000, 10_000].map(|count| bench.size(count)) {
        let more = stream::iter(open.len()..count).map(&listen).buffer_unordered(8);
        open.extend(more.try_collect::<Vec<_>>().await?);
        Calls::small(bench.callers()).send(&mut lab.site.target.connect().await?, 0).await?;
        ensure!(lab.usage.descriptors()? >= count, "some streams were closed");
        cells.push(Unit::Mebibytes.show(lab.usage.resident_mib()?));
    }
    let title = "1,000 and 10,000 idle streams: memory".to_owned();
    Ok(vec![Row::new([vec![title], cells, vec![String::new(), "300 MiB".into()]].concat())])
}
