//! Times the evidence commands on a large log.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use perpro_core::{Access, Digest, Id, Identity, Name, Posture, Qualified};
use perpro_evidence::{Asker, Digests, Durability, Kind, Log, Outcome, Record, Verdict, Write};
use perpro_store::Store;

use crate::report::median;

const PEOPLE: u64 = 1000;

/// Writes of one tool by many people, each with an effect. Returns the call in the middle.
async fn fill(state_dir: &Path, calls: u64) -> Result<Id> {
    let store = Store::open(state_dir, None).await?;
    let (log, digests) = (
        Log::open(
            state_dir,
            &store,
            perpro_evidence::Settings { rotate_bytes: 64 << 20, keep: None, stdout: false },
        )
        .await?,
        Digests::load(&store).await?,
    );
    let mut middle = None;
    for number in 0..calls {
        let (person, call) = (number % PEOPLE, Id::generate());
        let identity = Identity {
            name: Some(format!("Person {person}")),
            ..Identity::new(
                Qualified::new("corp", &format!("u{person}"))?,
                Name::default_workspace(),
            )
        };
        let (credential, values) = (
            Digest::of(&person.to_le_bytes()).short(32),
            [digests.value(b"Security"), digests.value(&number.to_le_bytes())],
        );
        let common = Record {
            asker: Asker::new(&identity, &credential),
            call: Some(call),
            upstream: Some("tracker"),
            tool: Some("tracker__create_issue"),
            ..Record::default()
        };
        log.note(&Record {
            kind: Kind::Decision,
            source: Some("192.0.2.1"),
            method: Some("tools/call"),
            access: Some(Access::Write),
            verdict: Some(Verdict::Allow),
            rule: Some("engineers"),
            policy: Some(Digest::of(b"rules")),
            posture: Some(Posture::Delegated),
            audience: Some("tracker"),
            arguments: values.last().copied(),
            values: Some(&values),
            ..common
        });
        let effect = serde_json::value::to_raw_value(
            &serde_json::json!({ "key": format!("SEC-{number}") }),
        )?;
        let outcome = Record {
            kind: Kind::Outcome,
            outcome: Some(Outcome::Completed),
            write: Some(Write::Committed),
            effect: Some(&effect),
            micros: Some(1500),
            ..common
        };
        let written = log.append(&outcome, Durability::System);
        if number % 1000 == 0 {
            written.await?;
        }
        middle = middle.or((number == calls / 2).then_some(call));
    }
    log.close().await;
    store.close().await;
    middle.context("there are no records")
}

pub(crate) async fn measure(perpro: &Path, records: u64, dir: &Path) -> Result<()> {
    let calls = records / 2;
    let (call, key) = (fill(dir, calls).await?.to_string(), format!("SEC-{}", calls / 2));
    let time = |arguments: &[&str], expected: &str| {
        let started = Instant::now();
        let output = Command::new(perpro)
            .arg("evidence")
            .args(arguments)
            .current_dir(dir)
            .env_clear()
            .env("PERPRO_STATE_DIR", dir)
            .output()?;
        let millis = started.elapsed().as_secs_f64() * 1e3;
        ensure!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains(expected),
            "{arguments:?} gave a wrong answer"
        );
        Ok(millis)
    };
    println!("| `perpro evidence`, on {records} records | Time |\n|---|---|");
    println!(
        "| The first command, which builds the whole index | {:.0} ms |",
        time(&["show", &call], &key)?
    );
    let commands: [(&str, &[&str], &str); 5] = [
        ("show", &["show", &call], &key),
        ("list --subject", &["list", "--subject", "corp:u7"], "Person 7"),
        ("list --effect", &["list", "--effect", &key], &call),
        ("list --limit 100", &["list", "--limit", "100"], "SEC-"),
        ("overview", &["overview"], "CALLS"),
    ];
    for (name, arguments, expected) in commands {
        println!(
            "| `{name}` | {:.0} ms |",
            median((0..5).map(|_| time(arguments, expected)).collect::<Result<_>>()?)
        );
    }
    let millis = time(&["verify"], &format!("intact: {} records", calls * 2))?;
    println!(
        "| `verify` | {millis:.0} ms, {:.0} records a second |",
        records as f64 / millis * 1e3
    );
    let peak =
        nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN)?.max_rss();
    println!("| The most memory that any of them took | {} MiB |", peak / 1024);
    Ok(())
}
