//! Each command from its start to its exit, and the server to its first answer.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::console::{Office, PERSON};
use super::timed;
use crate::calls::{Calls, member};
use crate::client::PATIENCE;
use crate::gateway::{CONFIG_FILE, configured};
use crate::lab::{Setup, Site};
use crate::process::{CONTENDER_CORE, output, pinned};
use crate::report::{Row, median};
use crate::rig::Bench;

/// Arguments and what the output must hold. `HELD` and `TOKEN` are made anew for each run.
const COMMANDS: [(&str, &str, &str); 19] = [
    ("check", "", "bench"),
    ("check --live", "", "bench"),
    (
        "explain",
        r#"--subject PERSON --group corp:eng --tool bench__echo --args {"project":"apollo"}"#,
        "engineers",
    ),
    ("token create", "--subject agent --json", "token"),
    ("token list", "", "agent"),
    ("token revoke", "TOKEN", ""),
    ("console-link", "--subject PERSON", "/console/enter"),
    ("tools list", "", "echo"),
    ("tools diff", "", ""),
    ("tools accept", "", ""),
    ("approval show", "HELD", "quick brown fox"),
    ("approval list", "", "store"),
    ("approval approve", "HELD", ""),
    ("approval deny", "HELD", ""),
    ("evidence list", "--limit 100", "echo"),
    ("evidence show", "CALL", "user0000"),
    ("evidence overview", "", "REFUSALS"),
    ("evidence verify", "", ""),
    ("key rotate", "", ""),
];

pub(super) async fn each(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let office = Office::open(bench, dir).await?;
    let (site, mut rows, mut held) = (&office.lab.site, Vec::new(), 0);
    for (command, arguments, shows) in COMMANDS {
        let mut times = Vec::new();
        for _ in 0..bench.runs {
            let mut line = format!("{command} {arguments}").replace("PERSON", PERSON);
            if arguments == "HELD" {
                held += 1;
                line = format!(
                    "{command} {}",
                    office.hold(&mut site.target.connect().await?, held).await?
                );
            } else if arguments == "TOKEN" {
                let made = site.run(&["token", "create", "--subject", "other", "--json"]).await?;
                line = format!("{command} {}", member(&made, "/id")?);
            } else if arguments == "CALL" {
                line = format!("{command} {}", office.call);
            }
            let start = Instant::now();
            let printed = site.run(&line.split_whitespace().collect::<Vec<_>>()).await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(printed.contains(shows), "perpro {line} did not print {shows}: {printed:.900}");
        }
        rows.push(timed(&format!("`perpro {command}`"), median(times)));
    }
    let mut times = Vec::new();
    for run in 0..bench.runs {
        let empty = dir.join(format!("init{run}"));
        fs::create_dir(&empty)?;
        let (command, start) =
            (configured(pinned(CONTENDER_CORE, &bench.perpro), &empty, &["init"]), Instant::now());
        output("perpro init", command, PATIENCE).await?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(empty.join(CONFIG_FILE).exists(), "perpro init wrote no file");
    }
    rows.push(timed("`perpro init`", median(times)));
    Ok(rows)
}

pub(super) async fn start_up(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let calls = Calls::small(bench.issuer.first(1));
    let (mut first, mut later) = (Vec::new(), Vec::new());
    for run in 0..bench.runs {
        let site = Site::prepare(bench, &dir.join(run.to_string()), Setup::usual()).await?;
        for times in [&mut first, &mut later] {
            let start = Instant::now();
            let _server = site.server().await?;
            calls.send(&mut site.target.connect().await?, 0).await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(vec![
        timed("Start-up to the first call's answer, with no state yet", median(first)),
        timed("Start-up to the first call's answer", median(later)),
    ])
}
