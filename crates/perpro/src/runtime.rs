//! What the process sets up around every command: threads, signals, limits and the log.

use std::io::IsTerminal;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) fn run(
    threads: Option<usize>,
    work: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    // Each connection and each child takes descriptors, and the usual soft limit is 1,024.
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(65_536)), hard);
    }
    let threads =
        threads.or_else(|| std::thread::available_parallelism().ok().map(usize::from)).unwrap_or(1);
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    // Each step then runs for a whole batch of calls before new ones are read, which costs less.
    builder.event_interval(1024);
    // As much stack as the main thread has: schemas are applied by recursion.
    let runtime =
        builder.worker_threads(threads).thread_stack_size(8 << 20).enable_all().build()?;
    let result = runtime.block_on(async {
        // Caught, a file-size limit is an error to refuse calls with, like any full disk.
        let _caught = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?;
        work.await
    });
    runtime.shutdown_background();
    result
}

/// Ends at Ctrl-C or SIGTERM, from the moment that this is called.
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Other crates stay at `warn` whatever is asked for: below it they log headers and URLs.
pub(crate) fn start_logging(serving: bool) {
    let asked = ["PERPRO_LOG", "RUST_LOG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok());
    let level = asked.unwrap_or(if serving { Level::INFO } else { Level::WARN });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let filter = Targets::new()
        .with_target("perpro", level)
        .with_target("sqlx", Level::ERROR)
        .with_default(Level::WARN);
    let json = std::env::var("PERPRO_LOG_FORMAT")
        .map_or(serving && !std::io::stderr().is_terminal(), |format| format == "json");
    let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// The operating-system account that runs this process.
pub(crate) fn account() -> String {
    let uid = Uid::current();
    User::from_uid(uid).ok().flatten().map_or_else(|| format!("uid-{uid}"), |user| user.name)
}

/// As a shell would look for it.
pub(crate) fn has_program(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    match program.contains('/') {
        true => std::path::Path::new(program).is_file(),
        false => std::env::split_paths(&path).any(|dir| dir.join(program).is_file()),
    }
}
