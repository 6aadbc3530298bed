//! FastMCP's proxy, with no authentication, rules or log.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;

use crate::calls::Calls;
use crate::catalog::READ_TOOL;
use crate::client::Target;
use crate::contender::Sample;
use crate::drive::Load;
use crate::process::{CONTENDER_CORE, Server, free_address, pinned};
use crate::rig::Bench;
use crate::upstream::SMALL_PATH;
use crate::usage::Family;

pub(crate) struct FastMcp {
    load: Load,
    usage: Family,
    _server: Server,
}

impl FastMcp {
    pub(crate) async fn start(
        bench: &Bench,
        python: &Path,
        dir: &Path,
        upstream: SocketAddr,
    ) -> Result<Self> {
        let address = free_address()?;
        let mut command = pinned(CONTENDER_CORE, python);
        command.arg("tests/peers/fastmcp_proxy.py");
        command.args([address.port().to_string(), format!("http://{upstream}{SMALL_PATH}")]);
        let server = Server::start("fastmcp", command, dir, address, None).await?;
        let usage = Family::only(server.pid());
        // Not wrk, which abandons the calls in flight: here they are a large share of a run.
        let tools = vec![READ_TOOL.to_owned()];
        let calls = Calls { tools, at_once: 16, ..Calls::small(bench.issuer.first(1)) };
        let load = Load::warm(&Target::plain(address), &usage, calls).await?;
        Ok(Self { load, usage, _server: server })
    }

    pub(crate) async fn sample(&mut self, bench: &Bench) -> Result<Sample> {
        self.load.sample(&self.usage, bench.one_run()).await
    }
}
