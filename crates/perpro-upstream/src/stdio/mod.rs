//! A server that runs as a child process.

mod process;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use perpro_core::{Credential, Printable, Secret};
use perpro_wire::Message;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::Fault;
use crate::router::Router;
use crate::scrub::scrub;
pub(crate) use process::Process;

const LONGEST_LOG_LINE: usize = 16 << 10;
/// How long a child's last words may take to arrive, since its own children can hold the pipe.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Runs the child until it exits or `stop` is dropped. Its place is free once it is gone.
pub(crate) async fn supervise(
    mut process: Process,
    lines: mpsc::Receiver<Vec<u8>>,
    router: Arc<Router>,
    credential: Option<Credential>,
    stop: oneshot::Receiver<()>,
    place: Option<OwnedSemaphorePermit>,
) {
    let secrets: Arc<[Secret]> =
        router.settings.secrets_with(credential.as_ref()).cloned().collect();
    let Some((stdin, stdout, stderr)) = process.pipes() else { return };
    let feeder = tokio::spawn(feed(stdin, lines, router.clone()));
    let mut reader = tokio::spawn(read(stdout, router.clone(), secrets.clone()));
    let logger = tokio::spawn(log(stderr, router.settings.name.clone(), secrets));

    let asked = tokio::select! {
        kill = stop => {
            if kill.is_ok() {
                process.kill();
            }
            true
        }
        _ = &mut reader => false,
        () = process.exited() => {
            router.lose();
            let _ = tokio::time::timeout(LAST_WORDS, &mut reader).await;
            false
        }
    };
    router.lose();
    router.fail_all(&Fault::unknown("upstream_exited", "its process exited"));
    // That closes its standard input, which is how a server is asked to exit.
    feeder.abort();
    let status = process.stop().await;
    reader.abort();
    drop(place);
    if !asked {
        let last = tokio::time::timeout(LAST_WORDS, logger)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        tracing::warn!(
            upstream = router.settings.name,
            "its process ended ({status}): {}",
            Printable(last)
        );
    }
}

async fn feed(mut stdin: ChildStdin, mut lines: mpsc::Receiver<Vec<u8>>, router: Arc<Router>) {
    while let Some(line) = lines.recv().await {
        if stdin.write_all(&line).await.is_err() {
            return router.lose();
        }
    }
}

async fn read(stdout: ChildStdout, router: Arc<Router>, secrets: Arc<[Secret]>) {
    let (mut stdout, limit) =
        (BufReader::with_capacity(16 << 10, stdout), router.settings.result_bytes);
    while let Some(line) = next_line(&mut stdout, limit).await {
        match line {
            Line::Whole(line) => match message(&scrub(line, &*secrets)) {
                Some(message) => router.receive(message),
                None => tracing::debug!(
                    upstream = router.settings.name,
                    "ignored a line that is not MCP"
                ),
            },
            // There is no telling whose answer it was.
            Line::TooLong { first: b'{' } => router.fail_all(&Fault::too_large(limit)),
            Line::TooLong { .. } => {}
        }
    }
}

/// Noise that ends in no line break runs into the next message. Only a response is looked for
/// behind it, since a server that logs what it receives would seem to be asking.
fn message(line: &Bytes) -> Option<Message> {
    Message::parse(line).or_else(|| {
        let start = memchr::memmem::find(line, br#"{""#).filter(|start| *start > 0)?;
        Message::parse(&line.slice(start..))
            .filter(|found| matches!(found, Message::Response { .. }))
    })
}

/// Returns the last line, which usually says why a server died.
async fn log(stderr: ChildStderr, upstream: String, secrets: Arc<[Secret]>) -> String {
    let (mut stderr, mut last) = (BufReader::with_capacity(4 << 10, stderr), String::new());
    // A secret of several lines would not be found whole.
    let secrets: Vec<_> =
        secrets.iter().flat_map(|secret| secret.expose().lines().map(Secret::new)).collect();
    while let Some(line) = next_line(&mut stderr, LONGEST_LOG_LINE).await {
        if let Line::Whole(line) = line
            && !line.trim_ascii().is_empty()
        {
            last = String::from_utf8_lossy(scrub(line, &secrets).trim_ascii()).into_owned();
            tracing::debug!(upstream, "stderr: {}", Printable(&last));
        }
    }
    last
}

pub enum Line {
    Whole(Bytes),
    TooLong { first: u8 },
}

pub async fn next_line(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
    limit: usize,
) -> Option<Line> {
    // A child that writes without pause must not keep the thread.
    tokio::task::consume_budget().await;
    let (mut line, mut too_long) = (Vec::new(), None);
    loop {
        let length =
            (&mut *reader).take(limit as u64 + 1).read_until(b'\n', &mut line).await.ok()?;
        if length <= limit || line.ends_with(b"\n") {
            return too_long.or_else(|| (length > 0).then(|| Line::Whole(line.into())));
        }
        too_long = too_long.or(line.first().map(|&first| Line::TooLong { first }));
        line.clear();
    }
}
