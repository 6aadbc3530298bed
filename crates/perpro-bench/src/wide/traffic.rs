//! The small call, with one thing changed at a time.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Name, loaded, one_at_a_time};
use crate::calls::{Calls, message, named};
use crate::catalog::{NESTED_TOOL, READ_TOOL};
use crate::client::Connection;
use crate::drive::{Driver, Until};
use crate::gateway::{self, UPSTREAM};
use crate::lab::{self, Lab, Setup, Site};
use crate::piped::Piped;
use crate::process::{CONTENDER_CORE, LOAD_CORE, pinned};
use crate::report::Row;
use crate::rig::Bench;
use crate::upstream::{INTROSPECTION_PATH, OLD_PATH, SMALL_PATH, SSE_PATH, TOKEN_PATH, sized_path};

pub(super) async fn vary(bench: &Bench, name: Name, dir: &Path) -> Result<Vec<Row>> {
    let (mut setup, mut calls) = (Setup::usual(), Calls::small(bench.callers()));
    let title = match name {
        Name::OldUpstream => {
            setup = Setup::at(OLD_PATH);
            "An older upstream, with a session for each caller"
        }
        Name::Sse => {
            setup = Setup::at(SSE_PATH);
            "The upstream streams its answer (SSE)"
        }
        Name::Tls => {
            setup.tls = true;
            "TLS on both sides"
        }
        Name::Http2 => {
            (setup.tls, setup.http2) = (true, true);
            // This client cannot answer a GOAWAY while it waits for the gateway to end.
            setup.settings = "drain = '0s'".into();
            "TLS and HTTP/2 on both sides (4 × 16 streams)"
        }
        Name::StdioUpstream => {
            let command =
                json!(["taskset", "-c", LOAD_CORE, env::current_exe()?, "stdio-upstream"]);
            setup = Setup::with(format!(
                "[upstreams.{UPSTREAM}]\ncommand = {command}\nread_only = ['{READ_TOOL}']\n\
                 credential.from = 'none'\n"
            ));
            calls.tokens.truncate(8);
            "A stdio upstream, 8 callers with a process each"
        }
        Name::Es256 => {
            calls.tokens = bench.issuer.es256_tokens(calls.tokens.len())?;
            "ES256 tokens"
        }
        Name::Introspected => {
            fs::write(dir.join("secret"), "only-for-the-benchmark")?;
            setup = setup.and(&format!(
                "[issuers.corp.introspection]\nurl = '@ORIGIN@{INTROSPECTION_PATH}'\n\
                 client_id = 'perpro'\nclient_secret = {{ file = 'secret' }}\n"
            ));
            calls.tokens = (0..calls.tokens.len()).map(|n| format!("opaque{n:034}")).collect();
            "Introspected tokens"
        }
        Name::Operation => {
            calls = Calls::with_operation_ids(bench.callers());
            "A write with an operation id"
        }
        Name::Escapes => {
            calls.text = r#"say(\"a\\b\");\n\t\u00e9\ud83d\ude00 "#.repeat(111);
            "4 KiB of text full of escapes"
        }
        Name::NonAscii => {
            calls.text = "Größe, размер, 大きさ 😀 ".repeat(108);
            "4 KiB of non-ASCII text"
        }
        Name::Nested => {
            setup = Setup::at(&sized_path(4));
            calls.tools = vec![named(NESTED_TOOL)];
            let (open, close) = (r#"{"z":1.5,"a":[true,"#.repeat(50), "]}".repeat(50));
            calls.more = format!(r#","data":{open}null{close}"#);
            "Arguments nested 100 deep"
        }
        _ => "The small read call, for comparison",
    };
    let lab = Lab::start(bench, dir, setup).await?;
    Ok(vec![loaded(title, &lab.measure(bench, calls).await?)])
}

pub(super) async fn budget(bench: &Bench, dir: &Path, on: &str, settings: String) -> Result<Row> {
    let lab = Lab::start(bench, dir, Setup { settings, ..Setup::usual() }).await?;
    let mandate =
        ["--tools", "bench__*", "--when", "args.limit <= 100", "--max-calls", "100000000"];
    let tokens = lab.site.mint(bench.minted_callers(), &mandate).await?;
    let sample = lab.measure(bench, Calls::small(&tokens)).await?;
    Ok(loaded(&format!("A mandate with a budget{on}"), &sample))
}

pub(super) async fn cold(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let hop = format!("{{ kind = 'token-exchange', token_url = '@ORIGIN@{TOKEN_PATH}' }},");
    let chain = format!("{{ from = 'caller', hops = [{}] }}", hop.repeat(3));
    let lab =
        Lab::start(bench, dir, Setup::with(lab::upstream(UPSTREAM, SMALL_PATH, &chain))).await?;
    let calls = Calls::small(bench.callers());
    let step = async |lane: &mut Connection, n| calls.send(lane, n).await;
    let mut driver = Driver::new(lab.site.target.lanes(1).await?);
    driver.sample(&lab.usage, Until::Calls(1), &step).await?;
    let sample = driver.sample(&lab.usage, Until::Calls(calls.tokens.len() - 1), &step).await?;
    Ok(vec![one_at_a_time("A caller's first call, through three hops", &sample)])
}

pub(super) async fn stdio(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let site = Site::prepare(bench, dir, Setup::usual().and(&lab::allow("bench__*"))).await?;
    let (child, calls) = (Piped::start(site.command(&["stdio"]), dir)?, Calls::small(&[]));
    let step = async |child: &mut Piped, n| {
        let params = format!(r#""name":"{}","arguments":{}"#, named(READ_TOOL), calls.arguments(n));
        calls.check(&child.ask(message(n, "tools/call", &params)).await?, n)
    };
    let usage = child.usage()?;
    let sample = Driver::new(vec![child]).measure(bench, &usage, 10, &step).await?;
    Ok(vec![one_at_a_time("`perpro stdio`, one call at a time", &sample)])
}

pub(super) async fn invoke(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let _site = Site::prepare(bench, dir, Setup::usual()).await?;
    fs::write(dir.join("tokens"), bench.callers().join("\n"))?;
    let program = env::current_exe()?.with_file_name("perpro-bench-invoke");
    let child = Piped::start(gateway::configured(pinned(CONTENDER_CORE, program), dir, &[]), dir)?;
    let batch = bench.callers().len();
    let step = async |child: &mut Piped, _| {
        ensure!(child.ask(batch.to_string()).await? == batch.to_string(), "wrong answer");
        Ok(())
    };
    let usage = child.usage()?;
    let mut sample = Driver::new(vec![child]).measure(bench, &usage, 1, &step).await?;
    sample.cpu_us_per_call /= batch as f64;
    Ok(vec![loaded("`Gateway::invoke`, with the system's allocator", &sample)])
}
