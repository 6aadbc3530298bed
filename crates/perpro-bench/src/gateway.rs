//! perpro as shipped, driven through its config file and its command line.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::catalog::{HIDDEN_PREFIX, READ_TOOL};
use crate::issuer::{self, AUDIENCE, GROUP, Issuer};
use crate::process::{self, CONTENDER_CORE, Server, free_address, pinned};
use crate::upstream::TOKEN_PATH;
use crate::workload::{Action, Workload};

pub(crate) const PATH: &str = "/mcp";
/// The upstream's name, which the gateway puts before the names of its tools.
pub(crate) const UPSTREAM: &str = "bench";
/// The only value of the `project` argument that the rule allows.
pub(crate) const PROJECT: &str = "apollo";

pub(crate) const READY_PATH: &str = "/.well-known/jwks.json";
pub(crate) const CONFIG_FILE: &str = "perpro.toml";

pub(crate) async fn start(
    binary: &Path,
    dir: &Path,
    issuer: &Issuer,
    upstream: SocketAddr,
    workload: &Workload,
) -> Result<Server> {
    let address = free_address()?;
    fs::write(dir.join("jwks.json"), &issuer.jwks)?;
    fs::write(dir.join(CONFIG_FILE), config(address, upstream, workload))?;
    let command = configured(pinned(CONTENDER_CORE, binary), dir, &["serve"]);
    Server::start("perpro", command, dir, address, Some(READY_PATH)).await
}

pub(crate) async fn mint(
    binary: &Path,
    dir: &Path,
    subject: &str,
    options: &[&str],
) -> Result<String> {
    #[derive(Deserialize)]
    struct Minted {
        token: String,
    }
    let args = ["token", "create", "--subject", subject, "--group", GROUP, "--json"];
    let command = configured(pinned(CONTENDER_CORE, binary), dir, &[&args, options].concat());
    let limit = Duration::from_secs(30);
    let printed = process::output("perpro token create", command, limit).await?;
    let minted: Minted =
        serde_json::from_str(&printed).context("perpro token create printed no token")?;
    Ok(minted.token)
}

pub(crate) fn configured(mut command: Command, dir: &Path, args: &[&str]) -> Command {
    command.args(args).arg("--config").arg(dir.join(CONFIG_FILE));
    // These would override the file, and could point at someone's real state.
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PERPRO_") {
            command.env_remove(name);
        }
    }
    command
}

/// The settings and the issuer.
pub(crate) fn usual_config(listen: SocketAddr, threads: u32) -> String {
    let issuer = issuer::URL;
    format!(
        r#"listen = "{listen}"
state_dir = "state"
threads = {threads}

[issuers.corp]
url = "{issuer}"
jwks_file = "jwks.json"
audience = "{AUDIENCE}"
claims = {{ groups = "groups" }}
"#
    )
}

pub(crate) fn usual_rule() -> String {
    format!(
        r#"[[rules]]
name = "engineers"
effect = "allow"
groups = ["corp:{GROUP}", "local:{GROUP}"]
tools = ["{UPSTREAM}__*"]
when = 'args.project == "{PROJECT}"'
"#
    )
}

fn config(listen: SocketAddr, upstream: SocketAddr, workload: &Workload) -> String {
    let (usual, rule, path) = (usual_config(listen, 1), usual_rule(), workload.upstream_path());
    let hop =
        format!(r#"{{ kind = "token-exchange", token_url = "http://{upstream}{TOKEN_PATH}" }},"#);
    let credential = match workload.hops {
        0 => r#"{ from = "assertion" }"#.to_owned(),
        hops => format!(r#"{{ from = "caller", hops = [{}] }}"#, hop.repeat(hops as usize)),
    };
    let mut config = format!(
        r#"{usual}
[upstreams.{UPSTREAM}]
url = "http://{upstream}{path}"
read_only = ["{READ_TOOL}", "search_*"]
credential = {credential}

{rule}"#
    );
    if workload.action == Action::List {
        config += &format!(
            r#"
[[rules]]
name = "no-admin-tools"
effect = "deny"
groups = ["corp:{GROUP}"]
tools = ["{UPSTREAM}__{HIDDEN_PREFIX}*"]
"#
        );
    }
    config
}
