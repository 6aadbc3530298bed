//! The S3 source, on a real MinIO.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::one_at_a_time;
use crate::calls::{call, member, succeeded, turn};
use crate::client::Connection;
use crate::drive::Driver;
use crate::gateway::UPSTREAM;
use crate::issuer::AUDIENCE;
use crate::lab::{self, Lab, Setup};
use crate::piped::Piped;
use crate::process::{LOAD_CORE, pinned};
use crate::report::Row;
use crate::rig::Bench;
use crate::script::filler;

pub(super) async fn source(bench: &Bench, dir: &Path) -> Result<Vec<Row>> {
    let issuer = lab::start_upstream(bench, &dir.join("issuer"), None).await?;
    let mut command = pinned(LOAD_CORE, ".tools/py-auth/bin/python");
    command.args(["tests/peers/minio.py", &format!("http://{}", issuer.address), AUDIENCE]);
    let mut minio = Piped::start(command, dir)?;
    let url = member(&minio.line().await?, "/url")?;
    let (store, role) = url.split_once('#').context("MinIO named no role")?;
    let tables = format!(
        "[upstreams.{UPSTREAM}]\ns3 = {{ url = '{store}', bucket = 'data', prefix = 'acme/' }}\n\
         credential.from = 'caller'\n\
         credential.hops = [{{ kind = 'aws-sts', token_url = '{store}', role_arn = '{role}' }}]\n"
    );
    let setup = Setup { usual_rule: false, ..Setup::with(tables).and(&lab::allow("bench__*")) };
    let lab = Lab::start(bench, dir, setup).await?;

    let (token, key, text) = (turn(bench.callers(), 0)?, "user0000/note", filler(1024));
    let (mut driver, mut rows) = (Driver::new(lab.site.target.lanes(1).await?), Vec::new());
    for (tool, arguments, shows) in [
        ("put_object", json!({ "key": key, "text": text }), key),
        ("get_object", json!({ "key": key }), &text),
    ] {
        let (name, arguments) = (format!("{UPSTREAM}__{tool}"), arguments.to_string());
        let step = async |lane: &mut Connection, n| {
            let answer = lane.send(call(token, n, &name, &arguments)?).await?;
            ensure!(succeeded(&answer)?.contains(shows), "wrong answer: {}", answer.body());
            Ok(())
        };
        let sample = driver.measure(bench, &lab.usage, 1, &step).await?;
        rows.push(one_at_a_time(&format!("S3: `{tool}` of 1 KB, on MinIO"), &sample));
    }
    Ok(rows)
}
