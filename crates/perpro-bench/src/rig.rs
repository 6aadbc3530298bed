//! The processes of one workload, all fresh, so that none inherits another workload's heap.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::caller::Caller;
use crate::contender::Contender;
use crate::issuer::Issuer;
use crate::process::{LOAD_CORE, Server, free_address, pinned};
use crate::script::Role;
use crate::upstream::READY_PATH;
use crate::workload::{Client, Workload};
use crate::{gateway, nginx};

/// Fewer than the issuer's callers, because each takes a run of the command line.
const MINTED_CALLERS: usize = 20;

/// What all workloads share.
pub(crate) struct Bench {
    pub(crate) perpro: PathBuf,
    pub(crate) issuer: Issuer,
    pub(crate) seconds: u32,
    pub(crate) runs: u32,
}

/// The fields drop in order, so the upstream outlives its clients.
pub(crate) struct Rig {
    pub(crate) nginx: Contender,
    pub(crate) perpro: Contender,
    _upstream: Server,
}

impl Rig {
    pub(crate) async fn start(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Self> {
        let address = free_address()?;
        let mut command = pinned(LOAD_CORE, env::current_exe()?);
        command.args(["upstream", &address.to_string()]);
        let upstream = Server::start("upstream", command, dir, address, READY_PATH).await?;
        let nginx = nginx::start(dir, address).await?;
        let perpro = gateway::start(&bench.perpro, dir, &bench.issuer, address, workload).await?;

        let mut callers = Vec::new();
        if workload.client == Client::Minted {
            for n in 0..MINTED_CALLERS {
                let token = gateway::mint(&bench.perpro, dir, &format!("agent{n:02}")).await?;
                callers.push(Caller::new(token));
            }
        } else {
            callers.extend(bench.issuer.tokens.iter().cloned().map(Caller::new));
        }
        if workload.client == Client::Old {
            for caller in &mut callers {
                caller.open_session(perpro.address).await?;
            }
        }

        Ok(Self {
            nginx: Contender::new(nginx, Role::Proxy, dir, workload, &callers)?,
            perpro: Contender::new(perpro, Role::Gateway, dir, workload, &callers)?,
            _upstream: upstream,
        })
    }
}
