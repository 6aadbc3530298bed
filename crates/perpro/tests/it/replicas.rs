//! Several gateways on one PostgreSQL, and faults. `KILLS=200` gives the long form.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::support::*;

/// Each on a disk of its own.
async fn replicas<const N: usize>(store: &str, toml: &str) -> [Gateway; N] {
    let toml = format!("public_url = 'https://mcp.example'\nadmin_listen = '127.0.0.1:0'\n{toml}");
    let started =
        join_all((0..N).map(async |_| Setup::new(&toml).sharing(store).start().await)).await;
    started.try_into().ok().unwrap()
}

#[tokio::test]
async fn what_begins_on_one_replica_goes_on_at_another() {
    let asks = |seen: &Seen| {
        (seen.calls("write") && seen.json["params"]["requestState"].is_null()).then(|| {
            seen.result(json!({ "resultType": "input_required", "requestState": "theirs" }))
        })
    };
    let question = json!({ "id": 1, "method": "elicitation/create", "params": { "message": "?" } });
    let (database, new, old) = (
        Database::start().await,
        Mock::scripted(NEW, asks).await,
        Mock::scripted(OLD, move |seen| {
            seen.calls("write").then(|| Answer::events(vec![question.clone()], ()))
        })
        .await,
    );
    let [mut a, b] = replicas(
        &database.store(),
        &[new.toml("new"), old.toml("old"), allow_all(&["local"])].concat(),
    )
    .await;
    let token = a.mint("alice", &[]).await;
    let alice = a.client(&token).able(json!({ "elicitation": {} }));
    let session = alice.speaking(OLD).await;
    assert_eq!(said(&session.at(b.url()).call("old__read", json!({})).await), "done");
    let keys = async |gateway: &Gateway| {
        gateway.api("", http::Method::GET, "/.well-known/jwks.json", "").await
    };
    assert_eq!(keys(&a).await, keys(&b).await);

    let resume = async |tool: &str| {
        let state = alice.call(tool, json!({})).await["result"]["requestState"].take();
        let again = json!({ "name": tool, "arguments": {}, "requestState": state });
        (alice.at(b.url()).request("tools/call", again.clone()).await, again)
    };
    let (answer, again) = resume("new__write").await;
    assert_eq!(said(&answer), "done");
    assert_contains(&alice.request("tools/call", again).await["error"].to_string(), "used already");
    assert_contains(&resume("old__write").await.0["error"].to_string(), "waits on another replica");
    assert_eq!((new.calls().len(), old.matching(|seen| seen.calls("write")).len()), (2, 1));
    let astray = session
        .at(b.url())
        .send(http::Method::POST, json!({ "jsonrpc": "2.0", "id": "x", "result": {} }).to_string())
        .await;
    assert_contains(&astray.last().await.to_string(), "waits on another replica");

    // A disk is lost with its replica. What was shipped is still found, and still checked.
    b.record(json!({ "kind": "refusal", "cause": "invalid_state", "tool": "new__write" })).await;
    a.kill().await;
    std::fs::remove_dir_all(a.path("state")).unwrap();
    b.record(json!({ "kind": "token", "cause": "minted" })).await;
    assert_eq!(a.records(&json!({ "kind": "decision", "tool": "new__write" })).await.len(), 2);
    assert_eq!(b.run(&["evidence", "verify"]).await.code, 0);
    let store = database.sql("SELECT datname FROM pg_database WHERE datname LIKE 'store%'").await;
    database.sql(&format!("\\c {store}\nUPDATE evidence SET bytes = convert_to(replace(convert_from(bytes, 'UTF8'), 'alice', 'alike'), 'UTF8')")).await;
    let report = b.run(&["evidence", "verify"]).await;
    assert!(report.code == 1 && report.stdout.contains("(database)"), "{report:?}");
    assert!(!b.log().contains("canary"));
}

#[tokio::test]
async fn a_replica_that_cannot_know_of_revocations_refuses() {
    let (database, upstream) = (Database::start().await, Mock::start().await);
    let [a, b] = replicas(&database.store(), &(upstream.toml("up") + &allow_all(&["local"]))).await;
    let (alice, bob) = (b.client(&a.mint("alice", &[]).await), b.client(&a.mint("bob", &[]).await));
    assert_eq!((alice.status().await, bob.status().await), (200, 200));
    a.json(&["token", "revoke", "--subject", "bob"]).await;
    // However slow the machine is: a replica that has not looked for a second looks first.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(bob.status().await, 401);
    database.control("stop").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(alice.open("tools/call", json!({ "name": "up__read" })).await.status, 503);
    assert!(upstream.calls().is_empty());
    until("it is not ready", async || b.admin("/readyz").await.0 == 503).await;
    database.control("start").await;
    until("it serves again", async || {
        alice.status().await == 200 && b.admin("/readyz").await.0 == 200
    })
    .await;
    assert_eq!(bob.status().await, 401);
}

#[tokio::test]
async fn a_busy_lagging_or_newer_database_misleads_no_replica() {
    let (database, upstream) = (Database::start().await, Mock::start().await);
    let store = database.store();
    let [gateway] = replicas(&store, &(upstream.toml("up") + &allow_all(&["local"]))).await;
    let (token, bob) = (gateway.mint("alice", &[]).await, gateway.person("bob").await);
    let alice = gateway.client(&token);
    assert_eq!((alice.status().await, bob.status().await), (200, 200));
    sqlx::any::install_default_drivers();
    let sql = sqlx::AnyPool::connect(&store).await.unwrap();

    // Writers wait for the lock, as they would behind a replica that hangs.
    let lock = sql
        .begin_with("BEGIN; SELECT count(*) FROM pg_advisory_xact_lock(7065727072)")
        .await
        .unwrap();
    let trades = futures_util::future::join_all((0..20).map(|_| gateway.try_trade(&token, &[])));
    tokio::join!(trades, async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!(bob.status().await, 200);
        lock.rollback().await.unwrap();
    });

    // A standby that lags takes over, and a revocation there gets a number that was seen before.
    sqlx::raw_sql("UPDATE counters SET value = 9 WHERE name = 'changes'")
        .execute(&sql)
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(bob.status().await, 200);
    let behind = "UPDATE counters SET value = 5 WHERE name = 'changes'; UPDATE tokens SET revoked = 1, revoked_in_change = 5 WHERE subject = 'local:bob'";
    sqlx::raw_sql(behind).execute(&sql).await.unwrap();
    until("Bob is refused", async || bob.status().await == 401).await;

    sqlx::raw_sql("UPDATE counters SET value = 99 WHERE name = 'format'")
        .execute(&sql)
        .await
        .unwrap();
    until("it refuses", async || alice.status().await == 503).await;
}

const BUDGET: usize = 5;

struct Load {
    url: String,
    issuer: Issuer,
    stop: AtomicBool,
    serial: AtomicU64,
}

impl Load {
    /// `None` if the answer is lost, as it may be here.
    async fn send(
        &self,
        token: &str,
        tool: &str,
        arguments: &Value,
        operation: Option<u64>,
    ) -> Option<Value> {
        let operation = operation.map(|number| perpro_gateway::Uuid::from_u128(number.into()));
        let params = json!({ "name": tool, "arguments": arguments, "_meta": { "perpro/operation": operation } });
        let client = Client::new(self.url.clone(), token);
        let text = std::panic::AssertUnwindSafe(async {
            client.open("tools/call", params).await.text().await
        })
        .catch_unwind()
        .await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        serde_json::from_str(&text.ok()??).ok()
    }

    fn next(&self) -> Option<u64> {
        (!self.stop.load(Ordering::Relaxed)).then(|| self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Each new token has to be exchanged anew, and each operation is sent three times at once.
    async fn operations(&self, person: &str) {
        while let Some(once) = self.next() {
            let (token, arguments) = (
                self.issuer.sign(json!({ "sub": person, "jti": once / 20 })),
                json!({ "as": person, "once": once }),
            );
            join_all((0..3).map(|_| self.send(&token, "up__write", &arguments, Some(once)))).await;
        }
    }

    async fn budgets(&self, operator: &Setup) {
        while let Some(job) = self.next() {
            let (0, minted) = operator
                .try_json(&[
                    "token",
                    "create",
                    "--subject",
                    "job",
                    "--max-calls",
                    &BUDGET.to_string(),
                ])
                .await
            else {
                continue;
            };
            let arguments = json!({ "as": "local:job", "job": job });
            join_all((0..4 * BUDGET).map(|_| {
                self.send(minted[0]["token"].as_str().unwrap(), "jobs__write", &arguments, None)
            }))
            .await;
        }
    }

    async fn approvals(&self, operator: &Setup) {
        while let Some(once) = self.next() {
            let (token, arguments) =
                (self.issuer.token("carol"), json!({ "as": "carol", "once": once, "risky": true }));
            let held = self.send(&token, "up__write", &arguments, None).await.unwrap_or_default();
            if let Some(id) = held["result"]["_meta"]["perpro/refusal"]["approval"].as_str() {
                operator.try_json(&["approval", "approve", id]).await;
                join_all((0..4).map(|_| self.send(&token, "up__write", &arguments, None))).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_promise_breaks_while_replicas_the_database_and_the_token_service_fail() {
    let kills = std::env::var("KILLS").map_or(6, |kills| kills.parse().unwrap());
    let (database, upstream, issuer, down) = (
        Database::start().await,
        Mock::start().await,
        Issuer::start().await,
        Arc::new(AtomicBool::new(false)),
    );
    let is_down = down.clone();
    let sts =
        Sts::start(600, move |_| is_down.load(Ordering::Relaxed).then_some(Answer::HangUp)).await;
    let hold = "[[rules]]\nname = 'hold'\neffect = 'approve'\nwhen = 'has(args.risky)'\n";
    let toml = [
        "approvals.max_pending = 10000\n",
        &issuer.toml("corp"),
        &upstream.entry("jobs"),
        "credential.from = 'assertion'\n",
        &upstream.entry("up"),
        &sts.chain("up", 1),
        hold,
        &allow_all(&["corp", "local"]),
    ]
    .concat();
    let store = database.store();
    let (mut gateways, operator) =
        (replicas::<3>(&store, &toml).await, Setup::new(&toml).sharing(&store));

    let (address, ours) =
        (free_address(), gateways.iter().map(|gateway| gateway.origin.replace("http://", "")));
    let ports = [8080, 8410, 8420, 8430].into_iter().zip([address.clone()].into_iter().chain(ours));
    operator.write(
        "nginx.conf",
        &ports.fold(
            include_str!("../../../../deploy/nginx.conf").to_owned(),
            |conf, (port, address)| conf.replace(&format!("127.0.0.1:{port}"), &address),
        ),
    );
    let mut nginx = tokio::process::Command::new(peers::in_repository(".tools/servers/bin/nginx"));
    let one_process = if nix::unistd::Uid::current().is_root() {
        "master_process off; user root;"
    } else {
        "master_process off;"
    };
    let _nginx = nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-g", one_process, "-p"])
        .arg(operator.path(""))
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until("nginx listens", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;

    let load = Load {
        url: format!("http://{address}/mcp"),
        issuer,
        stop: AtomicBool::new(false),
        serial: AtomicU64::new(1),
    };
    let has_run = |key: &str| {
        upstream.calls().iter().any(|call| !call.json["params"]["arguments"][key].is_null())
    };
    let faults = async {
        let mut random = fastrand::Rng::with_seed(7);
        for kill in 0..kills {
            let (before, gateway) = (upstream.calls().len(), &mut gateways[random.usize(..3)]);
            until("calls go through", async || upstream.calls().len() > before + 10).await;
            gateway.kill().await;
            match kill % 6 {
                1 => down.store(true, Ordering::Relaxed),
                3 => database.control("restart").await,
                _ => {}
            }
            *gateway = gateway.setup_on_its_port().start().await;
            down.store(false, Ordering::Relaxed);
        }
        until("every kind has run", async || has_run("job") && has_run("risky")).await;
        load.stop.store(true, Ordering::Relaxed);
    };
    tokio::join!(
        faults,
        load.operations("alice"),
        load.operations("bob"),
        load.budgets(&operator),
        load.approvals(&operator)
    );
    for gateway in &mut gateways {
        gateway.stop().await;
    }

    let decisions = operator.records(&json!({ "kind": "decision" })).await;
    let decided: HashMap<_, _> = decisions.iter().map(|record| (&record["call"], record)).collect();
    let (effects, mut calls, mut once, mut jobs) =
        (upstream.calls(), HashSet::new(), HashSet::new(), HashMap::<_, usize>::new());
    for effect in &effects {
        let (call, arguments) =
            (&effect.json["params"]["_meta"]["perpro/call"], &effect.json["params"]["arguments"]);
        let (decision, person) = (
            decided.get(call).unwrap_or_else(|| panic!("no decision for {call}")),
            arguments["as"].as_str().unwrap(),
        );
        assert!(
            holder(effect.bearer()) == person
                && decision["subject"].as_str().unwrap().ends_with(person),
            "{effect:?}"
        );
        assert_eq!(decision["approval"].is_string(), arguments["risky"] == true);
        assert!(
            calls.insert(call) && (arguments["once"].is_null() || once.insert(&arguments["once"])),
            "twice: {arguments}"
        );
        *jobs.entry(arguments["job"].as_u64()).or_default() += 1;
    }
    assert!(jobs.iter().all(|(job, spent)| job.is_none() || *spent <= BUDGET), "{jobs:?}");
    assert_eq!(operator.run(&["evidence", "verify"]).await.code, 0);
    let approved = decisions.iter().filter(|decision| decision["approval"].is_string()).count();
    eprintln!(
        "{kills} kills: {} effects, {} budgets, {approved} approvals",
        effects.len(),
        jobs.len() - 1
    );
}
