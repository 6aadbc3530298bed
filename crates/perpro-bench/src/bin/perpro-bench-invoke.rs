//! An embedded gateway for `scripts/bench --wide`. Each line of input is a number of calls to make
//! through `Gateway::invoke`, and is printed back once all were answered correctly.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{TryStreamExt, stream};
use perpro_gateway::{Gateway, Invocation, Outcome, Request, Source};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const AT_ONCE: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let config = PathBuf::from(env::args_os().next_back().context("no configuration")?);
    let gateway = Gateway::start(Source::find(Some(&config))?).await?;
    let mut callers = Vec::new();
    for token in fs::read_to_string(config.with_file_name("tokens"))?.lines() {
        callers.push(gateway.authenticate(token).await.ok().context("a token was refused")?);
    }
    let (mut turns, mut lines) =
        (callers.iter().cycle().enumerate(), BufReader::new(stdin()).lines());
    while let Some(line) = lines.next_line().await? {
        let gateway = &gateway;
        stream::iter(turns.by_ref().take(line.parse()?).map(Ok))
            .try_for_each_concurrent(AT_ONCE, |(n, caller)| async move {
                let text = format!("{n:x<159}");
                let arguments = json!({ "project": "apollo", "limit": 10, "text": text });
                let request = Request::call_tool("bench__echo", &arguments)?;
                match gateway.invoke(caller, request, Invocation::default()).await? {
                    Outcome::Answered(answer) => {
                        ensure!(answer.text() == Some(text), "wrong answer: {}", answer.json());
                        Ok(())
                    }
                    other => bail!("wrong answer: {other:?}"),
                }
            })
            .await?;
        println!("{line}");
    }
    gateway.close().await;
    Ok(())
}
