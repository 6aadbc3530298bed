//! Keeps one workload's gateway running and warm, for a profiler.

use std::ffi::OsStr;
use std::path::Path;
use std::{io, iter, thread};

use anyhow::Result;
use tokio::sync::oneshot;

use crate::rig::{Bench, Rig};
use crate::workload::Workload;

pub(crate) async fn hold(bench: &Bench, workload: &Workload, dir: &Path) -> Result<()> {
    let rig = Rig::start(bench, workload, dir).await?;
    rig.perpro.warm_up().await?;
    let wrk = rig.perpro.wrk(bench.seconds);
    let words: Vec<_> = iter::once(wrk.get_program()).chain(wrk.get_args()).map(quote).collect();
    println!("perpro pid: {}\n{}", rig.perpro.server.pid(), words.join(" "));
    eprintln!("{}: holding until Ctrl-C or the end of input", workload.title);

    // A plain thread, because the runtime would wait for a blocked task when it shuts down.
    let (ended, end) = oneshot::channel();
    thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    end.await??;
    Ok(())
}

fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
