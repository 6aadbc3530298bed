//! A fresh gateway and upstream, set up as one row of `--wide` or `--growth` needs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;

use crate::calls::Calls;
use crate::client::Target;
use crate::contender::Sample;
use crate::drive::Load;
use crate::gateway::{self, CONFIG_FILE, UPSTREAM};
use crate::process::{self, CONTENDER_CORE, LOAD_CORE, Server, UNTIMED, free_address, pinned};
use crate::rig::Bench;
use crate::tls;
use crate::upstream::SMALL_PATH;
use crate::usage::Family;

pub(crate) const ASSERTION: &str = "{ from = 'assertion' }";

/// In its TOML, `@ORIGIN@` stands for the upstream's origin.
pub(crate) struct Setup {
    /// Keys at the top level.
    pub(crate) settings: String,
    /// Tables, which come after the issuer's and the usual rule.
    pub(crate) tables: String,
    pub(crate) usual_rule: bool,
    pub(crate) threads: u32,
    pub(crate) cores: &'static str,
    pub(crate) tls: bool,
    pub(crate) http2: bool,
    /// The most memory that the gateway may map for data.
    pub(crate) cap_mib: Option<u64>,
}

impl Setup {
    pub(crate) fn with(tables: String) -> Self {
        let (settings, cores) = (String::new(), CONTENDER_CORE);
        Self {
            settings,
            tables,
            usual_rule: true,
            threads: 1,
            cores,
            tls: false,
            http2: false,
            cap_mib: None,
        }
    }

    pub(crate) fn at(path: &str) -> Self {
        Self::with(upstream(UPSTREAM, path, ASSERTION))
    }

    pub(crate) fn usual() -> Self {
        Self::at(SMALL_PATH)
    }

    pub(crate) fn and(mut self, tables: &str) -> Self {
        self.tables += tables;
        self
    }
}

pub(crate) fn upstream(name: &str, path: &str, credential: &str) -> String {
    format!(
        "[upstreams.{name}]\nurl = '@ORIGIN@{path}'\nread_only = ['echo', 'search_*']\n\
         credential = {credential}\n"
    )
}

/// A rule that lets every caller use these tools.
pub(crate) fn allow(tools: &str) -> String {
    format!(
        "[[rules]]\nname = 'all'\neffect = 'allow'\nissuers = ['corp', 'local']\ntools = ['{tools}']\n"
    )
}

/// The upstream also serves the issuer's keys, from `dir`.
pub(crate) async fn start_upstream(bench: &Bench, dir: &Path, tls: Option<&str>) -> Result<Server> {
    fs::create_dir_all(dir)?;
    fs::write(dir.join("jwks.json"), &bench.issuer.jwks)?;
    let address = free_address()?;
    let mut command = pinned(LOAD_CORE, env::current_exe()?);
    command
        .args(["upstream", &address.to_string()])
        .args(tls.map(|protocol| format!("--tls={protocol}")))
        .current_dir(dir);
    Server::start("upstream", command, dir, address, None).await
}

/// The files and the upstream, with no gateway running yet.
pub(crate) struct Site {
    pub(crate) target: Target,
    pub(crate) dir: PathBuf,
    perpro: PathBuf,
    setup: Setup,
    _upstream: Server,
}

/// The fields drop in order, so the upstream outlives the gateway.
pub(crate) struct Lab {
    pub(crate) usage: Family,
    _gateway: Server,
    pub(crate) site: Site,
}

impl Site {
    pub(crate) async fn prepare(bench: &Bench, dir: &Path, setup: Setup) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let connector = setup.tls.then(|| tls::generate(dir, setup.http2)).transpose()?;
        let upstream =
            start_upstream(bench, dir, setup.tls.then(|| tls::protocol(setup.http2))).await?;
        let target = Target { address: free_address()?, tls: connector, http2: setup.http2 };
        let (scheme, secure) = if setup.tls { ("https", tls::CONFIG) } else { ("http", "") };
        let usual = gateway::usual_config(target.address, setup.threads);
        let rule = setup.usual_rule.then(gateway::usual_rule).unwrap_or_default();
        let config = format!("{secure}{}\n{usual}\n{rule}\n{}", setup.settings, setup.tables)
            .replace("@ORIGIN@", &format!("{scheme}://{}", upstream.address));
        fs::write(dir.join(CONFIG_FILE), config)?;
        let perpro = bench.perpro.clone();
        Ok(Self { target, dir: dir.into(), perpro, setup, _upstream: upstream })
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        gateway::configured(pinned(self.setup.cores, &self.perpro), &self.dir, args)
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Result<String> {
        process::output(&args.join(" "), self.command(args), Duration::from_secs(60)).await
    }

    pub(crate) async fn mint(&self, count: usize, options: &[&str]) -> Result<Vec<String>> {
        let mut tokens = Vec::new();
        for n in 0..count {
            let subject = format!("agent{n:02}");
            tokens.push(gateway::mint(&self.perpro, &self.dir, &subject, options).await?);
        }
        Ok(tokens)
    }

    pub(crate) async fn server(&self) -> Result<Server> {
        let command = match self.setup.cap_mib {
            None => self.command(&["serve"]),
            Some(mib) => {
                let mut capped = pinned(self.setup.cores, "prlimit");
                capped.arg(format!("--data={}", mib << 20)).arg(&self.perpro);
                gateway::configured(capped, &self.dir, &["serve"])
            }
        };
        let ready = (!self.setup.tls).then_some(gateway::READY_PATH);
        Server::start("perpro", command, &self.dir, self.target.address, ready).await
    }

    pub(crate) async fn serve(self) -> Result<Lab> {
        let gateway = self.server().await?;
        Ok(Lab { usage: Family::only(gateway.pid()), _gateway: gateway, site: self })
    }
}

impl Lab {
    pub(crate) async fn start(bench: &Bench, dir: &Path, setup: Setup) -> Result<Self> {
        Site::prepare(bench, dir, setup).await?.serve().await
    }

    pub(crate) async fn warm(&self, mut calls: Calls) -> Result<Load> {
        if UNTIMED.load(Ordering::Relaxed) {
            calls.at_once = 4;
        }
        Load::warm(&self.site.target, &self.usage, calls).await
    }

    pub(crate) async fn measure(&self, bench: &Bench, calls: Calls) -> Result<Sample> {
        let (mut load, mut runs) = (self.warm(calls).await?, Vec::new());
        for _ in 0..bench.runs {
            runs.push(load.sample(&self.usage, bench.one_run()).await?);
        }
        Ok(Sample::median(&runs))
    }
}
