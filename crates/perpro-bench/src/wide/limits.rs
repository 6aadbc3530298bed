//! The time to refuse input past each limit, with the gateway's memory capped.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use hyper::Request;
use perpro_core::Limits;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::row;
use crate::calls::{Calls, call, named, turn};
use crate::catalog::{FLOOD_TOOL, NESTED_TOOL, READ_TOOL};
use crate::client::PATIENCE;
use crate::lab::{self, ASSERTION, Lab, Setup};
use crate::report::{Row, median};
use crate::rig::Bench;
use crate::upstream::sized_path;

const LIMITS: Limits = Limits::CEILING;

pub(super) async fn each(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let crowded = lab::upstream("crowded", &sized_path(LIMITS.tools + 1), ASSERTION);
    let setup = Setup::at(&sized_path(4)).and(&crowded).and(&lab::allow("crowded__*"));
    let lab = Lab::start(bench, dir, Setup { cap_mib: Some(512), ..setup }).await?;
    let (target, small) = (&lab.site.target, Calls::small(bench.callers()));
    let (token, echo, arguments) = (turn(&small.tokens, 0)?, named(READ_TOOL), small.arguments(0));
    let mut rows = Vec::new();
    let mut report = |what: &str, times| {
        let figures = [None, Some(median(times)), Some(lab.usage.peak_resident_mib()?)];
        rows.push(row(&format!("Refusing {what}, within 512 MiB"), figures, "100 ms"));
        anyhow::Ok(())
    };

    let long = bench.issuer.token_of(0, "padding", json!("x".repeat(LIMITS.token_bytes)))?;
    let actor = |inner, n| json!({ "sub": format!("agent{n}"), "act": inner });
    let actors = (0..LIMITS.actors).fold(json!({ "sub": "agent" }), actor);
    let delegated = bench.issuer.token_of(0, "act", actors)?;
    let (open, close) = ("[".repeat(LIMITS.json_depth), "]".repeat(LIMITS.json_depth));
    let deep = format!(r#"{{"project":"apollo","text":"","data":{open}{close}}}"#);
    let large = format!(r#"{{"project":"apollo","text":"{}"}}"#, "x".repeat(LIMITS.request_bytes));
    for (what, request, chunked, status) in [
        ("a token over 16 KiB", call(&long, 0, &echo, &arguments)?, false, 401),
        ("nine actors", call(&delegated, 0, &echo, &arguments)?, false, 401),
        ("JSON over 128 deep", call(token, 0, &named(NESTED_TOOL), &deep)?, false, 400),
        ("a request over 16 MiB", call(token, 0, &echo, &large)?, false, 413),
        ("a request over 16 MiB of unstated length", call(token, 0, &echo, &large)?, true, 413),
    ] {
        let (bytes, mut times) = (encode(&request, target.address, chunked)?, Vec::new());
        for _ in 0..bench.runs {
            let start = Instant::now();
            let line = timeout(PATIENCE, status_line(target.address, &bytes)).await??;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(line.starts_with(&format!("HTTP/1.1 {status}")), "{what} got {line:?}");
        }
        report(what, times)?;
    }

    for (what, tool, refusal) in [
        ("a list of 10,001 tools", "crowded__echo".to_owned(), "upstream_unavailable"),
        ("a result over 64 MiB of unstated length", named(FLOOD_TOOL), "outcome_unknown"),
    ] {
        let (mut lane, mut times) = (target.connect().await?, Vec::new());
        // The upstream builds its answer in the first run, which is not counted.
        for run in 0..=bench.runs as usize {
            let request = call(turn(&small.tokens, run)?, run, &tool, &arguments)?;
            let start = Instant::now();
            let answer = lane.send(request).await?.into_body();
            times.extend((run > 0).then(|| start.elapsed().as_secs_f64() * 1e3));
            ensure!(answer.contains(refusal), "{what} got {answer:.900}");
        }
        report(what, times)?;
    }
    small.send(&mut target.connect().await?, 0).await?;
    Ok(rows)
}

fn encode(request: &Request<String>, host: SocketAddr, chunked: bool) -> Result<String> {
    let mut head = format!("POST {} HTTP/1.1\r\nhost: {host}\r\n", request.uri());
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str()?);
    }
    let (body, length) = (request.body(), request.body().len());
    Ok(if chunked {
        format!("{head}transfer-encoding: chunked\r\n\r\n{length:x}\r\n{body}\r\n0\r\n\r\n")
    } else {
        format!("{head}content-length: {length}\r\n\r\n{body}")
    })
}

/// Reads while it writes, since a refusal may come, and the connection end, before all is sent.
async fn status_line(address: SocketAddr, request: &str) -> Result<String> {
    let (reader, mut writer) = TcpStream::connect(address).await?.into_split();
    let (mut reader, mut line) = (BufReader::new(reader), String::new());
    let write = async {
        let _ = writer.write_all(request.as_bytes()).await;
        std::future::pending().await
    };
    tokio::select! {
        read = reader.read_line(&mut line) => read?,
        never = write => never,
    };
    Ok(line)
}
