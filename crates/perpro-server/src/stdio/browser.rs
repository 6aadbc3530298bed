//! The console of a gateway on stdio. It is served from the first time that a call needs the user.

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perpro_core::Identity;
use perpro_gateway::{Engine, Gateway};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::Route;
use crate::listener::{Answerer, accept};
use crate::site::Site;

/// An agent that keeps retrying opens no further tabs for this long.
const AGAIN_AFTER: Duration = Duration::from_secs(120);
const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

pub(super) async fn serve(
    socket: TcpListener,
    gateway: Gateway,
    user: Identity,
    mut pages: mpsc::Receiver<String>,
) {
    let (mut next, engine) = (pages.recv().await, gateway.engine());
    let site =
        Answerer::Site(Box::new(Site::new(gateway, |route| matches!(route, Route::Console(_)))));
    let open_each = async {
        let mut opened = HashMap::new();
        while let Some(page) = next {
            opened.retain(|_, (at, _): &mut (Instant, _)| at.elapsed() < AGAIN_AFTER);
            if let std::collections::hash_map::Entry::Vacant(entry) = opened.entry(page) {
                match open(&engine, &user, entry.key()).await {
                    Ok(file) => _ = entry.insert((Instant::now(), file)),
                    Err(error) => tracing::error!("cannot make a link into the console: {error}"),
                }
            }
            next = pages.recv().await;
        }
    };
    tokio::select! { () = open_each => {} () = accept(socket, Arc::default(), Arc::new(site), CancellationToken::new()) => {} }
}

/// The link signs the user in, so it goes through a private file: every user can read a command line.
async fn open(gateway: &Engine, user: &Identity, page: &str) -> std::io::Result<NamedTempFile> {
    let link = gateway.link_to(user, page).await.map_err(std::io::Error::other)?;
    let mut file =
        tempfile::Builder::new().prefix("open-").suffix(".html").tempfile_in(&gateway.state_dir)?;
    write!(
        file,
        r#"<!doctype html><meta http-equiv="refresh" content="0;url={}">"#,
        link.expose().replace('&', "&amp;")
    )?;
    tracing::warn!("a call needs you; if no browser opens, open {}", file.path().display());
    let mut browser =
        tokio::process::Command::new(std::env::var_os("BROWSER").unwrap_or(OPENER.into()));
    let _ = browser
        .arg(file.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    Ok(file)
}
