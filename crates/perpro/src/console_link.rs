use std::process::ExitCode;

use perpro_gateway::Operator;

use crate::token::Who;
use crate::{Common, Usage, output, runtime};

pub(crate) async fn run(common: &Common, who: Who) -> anyhow::Result<ExitCode> {
    let keys = common.keyring()?;
    let identity = who.identity(&keys.outline)?;
    if !identity.actors.is_empty() || identity.context.is_some() {
        return Err(Usage("a person in a browser has no --actor and no --context".into()).into());
    }
    let operator = Operator::open(&keys.outline, runtime::account()).await?;
    let link = operator.console_link(&keys, &identity).await;
    operator.close().await;
    match common.json {
        true => output::json(&serde_json::json!({ "url": link?.expose() }))?,
        false => output::say(link?.expose())?,
    }
    Ok(ExitCode::SUCCESS)
}
