//! The yardstick: a plain keep-alive proxy with an access log.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::geteuid;

use crate::process::{CONTENDER_CORE, Server, free_address, pinned};
use crate::upstream::READY_PATH;

pub(crate) async fn start(dir: &Path, upstream: SocketAddr) -> Result<Server> {
    let address = free_address()?;
    let config = include_str!("nginx.conf")
        .replace("@LISTEN@", &address.to_string())
        .replace("@UPSTREAM@", &upstream.to_string());
    fs::write(dir.join("nginx.conf"), config)?;
    let mut command = pinned(CONTENDER_CORE, "nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    if geteuid().is_root() {
        // The account that a build would switch to may not exist here.
        command.args(["-g", "user root;"]);
    }
    Server::start("nginx", command, dir, address, Some(READY_PATH)).await
}

pub(crate) fn version() -> Result<String> {
    let output = Command::new("nginx").arg("-v").output().context("cannot run nginx")?;
    let said = String::from_utf8_lossy(&output.stderr);
    Ok(said.trim().trim_start_matches("nginx version: ").to_owned())
}
