use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;
use perpro_gateway::Operator;

use crate::{Common, output, runtime};

#[derive(Subcommand)]
pub(crate) enum Key {
    /// Publish a new key for assertions, and sign with it once upstreams have had time to fetch it
    Rotate {
        /// How long that is
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
        after: Duration,
        /// For a key that has leaked: withdraw all others at once
        #[arg(long, conflicts_with = "after")]
        now: bool,
    },
}

impl Key {
    pub(crate) async fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let (Self::Rotate { after, now }, outline) = (self, common.outline()?);
        crate::evidence::open_store(&outline).await?;
        let operator = Operator::open(&outline, runtime::account()).await?;
        let rotated = operator.rotate_key((!now).then_some(after)).await;
        operator.close().await;
        rotated?;
        Operator::let_gateways_notice().await;
        match now {
            true => output::remark("The new key signs, and no other is published."),
            false => output::remark(format_args!(
                "The new key is published, and signs in {}.",
                humantime::format_duration(after)
            )),
        }
        Ok(ExitCode::SUCCESS)
    }
}
