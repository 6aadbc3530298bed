//! Official clients and headless Chromium, from a bare URL to a tool call.

use futures_util::future::join_all;

use crate::support::peers::{CLIENT_SECRET, Peer};
use crate::support::*;

pub(crate) async fn chromium() -> Peer {
    Peer::start("node tests/peers/browser.mjs").await
}

pub(crate) async fn assert_saw(browser: &Peer, titles: &[&str]) {
    let seen = peers::post(&browser.url, json!({})).await;
    assert_eq!(seen["complaints"], json!([]));
    for title in titles {
        assert_contains(&seen["titles"].to_string(), title);
    }
}

#[tokio::test]
async fn official_clients_sign_in_link_an_account_and_outlast_expiry_and_a_restart() {
    let (login, accounts, browser) = tokio::join!(Login::start(3600), Login::start(10), chromium());
    let upstream =
        Peer::start(&format!("node tests/peers/whoami.mjs {} self", accounts.0.url)).await;
    let toml = login.toml()
        + "login.token_lifetime = '15s'\n"
        + &upstream.toml("up").replace("none", "connection")
        + &allow_all(&["corp"]);
    let mut gateway =
        Setup::new(&toml).env("SECRET", CLIENT_SECRET).env("PERPRO_LOG", "trace").start().await;

    let clients = [
        ("alice", "node tests/peers/client.mjs new"),
        ("bob", "node tests/peers/client.mjs old"),
        ("carol", ".tools/py-new/bin/python tests/peers/client.py"),
        ("dan", ".tools/py-old/bin/python tests/peers/client.py"),
    ];
    let mut running = Vec::new();
    for (person, client) in clients {
        let calls = json!([{ "name": "up__link_account" }, { "name": "up__whoami" }, { "name": "up__whoami", "after": gateway.path(person) }]);
        let job = json!({ "url": gateway.url(), "browser": browser.url, "person": person, "calls": calls });
        running.push(tokio::spawn(peers::job(client, job)));
        until("it has made a call", async || {
            gateway.path(&format!("{person}.waiting")).exists()
                || running.last().unwrap().is_finished()
        })
        .await;
    }
    let expired = |token: &Value| {
        token["expires"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() < now()
    };
    let so_far = gateway.json(&["token", "list"]).await;
    until("their tokens have expired", async || so_far.iter().all(expired)).await;
    let log = gateway.log();
    gateway.restart().await;
    clients.iter().for_each(|(person, _)| gateway.write(person, ""));

    for ((person, _), report) in clients.iter().zip(join_all(running).await) {
        let report = report.unwrap();
        assert_has(&report, json!({ "tools": ["up__link_account"], "logins": 1 }));
        assert_eq!([said(&report["calls"][1]), said(&report["calls"][2])], [*person; 2]);
        assert_eq!(report["calls"][2]["result"]["_meta"]["perpro/posture"], "connected");
    }
    assert!(accounts.control(json!({})).await["refreshes"].as_u64() >= Some(4));
    assert_eq!(login.control(json!({})).await["sentResource"], false, "Entra would reject it");
    for text in [log, gateway.log(), gateway.stored()] {
        assert!(["eyJ", "perpro_grant", CLIENT_SECRET].iter().all(|secret| !text.contains(secret)));
    }

    gateway
        .mint("corp:alice", &["--objective", "Triage <b>ENG-482</b>", "--context", "ENG-482"])
        .await;
    let console = json!({ "url": format!("{}/console", gateway.origin), "person": "alice" });
    let home = peers::post(&browser.url, console).await["text"].to_string();
    for part in ["up Linked", "TypeScript client", "Triage <b>ENG-482</b>"] {
        assert_contains(&home, part);
    }
    assert!(!home.contains("Python"));
    assert_saw(
        &browser,
        &["Allow this client?", "Link up", "Your up account is linked", "Your access"],
    )
    .await;
}

#[tokio::test]
async fn the_conformance_suites_authorization_scenarios_pass() {
    let (login, browser) = tokio::join!(Login::start(3600), chromium());
    let gateway = Setup::new(&(login.toml() + &Mock::start().await.toml("up")))
        .env("SECRET", CLIENT_SECRET)
        .start()
        .await;
    let client = crate::sign_in::register(
        &gateway,
        "<script>alert(1)</script>",
        &["http://127.0.0.1/callback"],
    )
    .await;
    let job = json!({ "url": gateway.origin, "clientId": client, "browser": browser.url });
    let printed = peers::run("node tests/peers/conformance/authorization.mjs", job).await;
    assert_contains(&printed, "3 passed, 0 failed");
    assert_saw(&browser, &["Allow this client?"]).await;
}

#[tokio::test]
async fn without_a_provider_a_link_opens_the_console_for_a_key_and_a_dispatcher() {
    let (browser, upstream) = tokio::join!(chromium(), Mock::start());
    let (gateway, dispatcher) = crate::connections::rig(&upstream).await;
    let agent = crate::connections::dispatched(&gateway, &dispatcher).await;
    let visit = async |url: String| {
        peers::post(
            &browser.url,
            json!({ "url": url, "person": "alice", "fill": { "key": "her-own-key" } }),
        )
        .await["text"]
            .to_string()
    };

    let link = crate::connections::link_of(&agent.call("up__read", json!({})).await);
    assert_contains(&visit(link.clone()).await, "perpro console-link");
    visit(gateway.console_link("alice", &[]).await).await;
    assert_contains(&visit(link).await, "is linked");
    assert_eq!(said(&agent.call("up__read", json!({})).await), "done");
    assert_eq!(upstream.calls()[0].bearer(), "her-own-key");
    assert_saw(&browser, &["Sign in with a link", "Sign in ·", "Link up"]).await;
}
