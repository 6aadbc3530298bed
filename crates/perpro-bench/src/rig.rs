//! The processes of one workload, all fresh, so that none inherits another workload's heap.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::caller::Caller;
use crate::contender::Contender;
use crate::drive::Until;
use crate::issuer::Issuer;
use crate::process::Server;
use crate::script::Role;
use crate::workload::{Client, Workload};
use crate::{gateway, lab, nginx};

/// What all workloads share.
pub(crate) struct Bench {
    pub(crate) perpro: PathBuf,
    pub(crate) issuer: Issuer,
    pub(crate) seconds: u32,
    pub(crate) runs: u32,
    /// Only answers count, so everything is small and short.
    pub(crate) smoke: bool,
    /// A Python that has FastMCP.
    pub(crate) fastmcp: Option<PathBuf>,
}

impl Bench {
    pub(crate) fn size(&self, full: usize) -> usize {
        if self.smoke { full / 100 } else { full }
    }

    /// The tokens of the usual number of callers.
    pub(crate) fn callers(&self) -> &[String] {
        self.issuer.first(self.size(1000))
    }

    /// Fewer than the issuer's callers, because each takes a run of the command line.
    pub(crate) fn minted_callers(&self) -> usize {
        if self.smoke { 2 } else { 20 }
    }

    pub(crate) fn one_run(&self) -> Until {
        if self.smoke {
            Until::Calls(10)
        } else {
            Until::Elapsed(Duration::from_secs(self.seconds.into()))
        }
    }
}

/// The fields drop in order, so the upstream outlives its clients.
pub(crate) struct Rig {
    pub(crate) nginx: Contender,
    pub(crate) perpro: Contender,
    pub(crate) upstream: Server,
}

impl Rig {
    pub(crate) async fn start(bench: &Bench, workload: &Workload, dir: &Path) -> Result<Self> {
        let upstream = lab::start_upstream(bench, dir, None).await?;
        let address = upstream.address;
        let nginx = nginx::start(dir, address).await?;
        let perpro = gateway::start(&bench.perpro, dir, &bench.issuer, address, workload).await?;

        let mut callers = Vec::new();
        if workload.client == Client::Minted {
            for n in 0..bench.minted_callers() {
                let token = gateway::mint(&bench.perpro, dir, &format!("agent{n:02}"), &[]).await?;
                callers.push(Caller::new(token));
            }
        } else {
            callers.extend(bench.callers().iter().cloned().map(Caller::new));
        }
        if workload.client == Client::Old {
            for caller in &mut callers {
                caller.open_session(perpro.address).await?;
            }
        }

        Ok(Self {
            nginx: Contender::new(nginx, Role::Proxy, dir, workload, &callers)?,
            perpro: Contender::new(perpro, Role::Gateway, dir, workload, &callers)?,
            upstream,
        })
    }
}
