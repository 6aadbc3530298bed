//! People's own accounts behind the tools.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join_all;
use http::Method;

use crate::support::*;

const MINTER: &str =
    "[minters.fleet]\ncallers = 'dispatcher'\nsubjects = '*'\nworkspaces = 'default'\n";

/// With the dispatcher's token.
pub(crate) async fn rig(upstream: &Mock) -> (Gateway, String) {
    let credential = "credential = { from = 'connection', api_key = 'Make one under Settings, then API keys.' }\n";
    let gateway = Gateway::start(
        &[
            "workspaces = ['default', 'other']\n",
            &upstream.entry("up"),
            credential,
            MINTER,
            &allow_all(&["local"]),
        ]
        .concat(),
    )
    .await;
    let dispatcher = gateway.mint("dispatcher", &[]).await;
    (gateway, dispatcher)
}

pub(crate) async fn dispatched(gateway: &Gateway, dispatcher: &str) -> Client {
    let (_, minted) =
        gateway.api(dispatcher, Method::POST, "/admin/tokens", json!({ "subject": "alice" })).await;
    gateway.client(&gateway.trade(minted["token"].as_str().unwrap(), &[]).await)
}

#[track_caller]
pub(crate) fn link_of(answer: &Value) -> String {
    let url = answer["result"]["_meta"]["perpro/refusal"]["url"]
        .as_str()
        .unwrap_or_else(|| panic!("no link in {answer}"));
    assert_contains(said(answer), url);
    url.into()
}

async fn link(gateway: &Gateway, subject: &str, form: &[(&str, &str)]) -> Person {
    let (mut person, _) = Person::enter(gateway, subject, &[]).await;
    let page = person.open(&format!("{}/console/connect/up", gateway.origin)).await;
    assert_contains(&person.submit(&page, form).await.text, "account is linked");
    person
}

#[tokio::test]
async fn a_linked_key_serves_one_person_in_one_workspace_until_they_unlink_it() {
    let upstream = Mock::start().await;
    let (gateway, _) = rig(&upstream).await;
    let (alice, bob) = (gateway.person("alice").await, gateway.person("bob").await);
    let elsewhere = gateway.client(&gateway.mint("alice", &["--workspace", "other"]).await);
    assert_eq!(
        [alice.tools().await, alice.below("/up").tools().await],
        [["up__link_account"], ["link_account"]]
    );
    let mut stream = alice.listen(&[]).await;

    let mut person = link(&gateway, "alice", &[("key", " canary-of-alice\r\n")]).await;
    stream.next_of("notifications/tools/list_changed").await;
    assert_eq!(alice.tools().await, ["up__read", "up__write"]);
    assert_contains(said(&alice.call("up__link_account", json!({})).await), "is linked");
    assert_eq!(
        alice.call("up__read", json!({})).await["result"]["_meta"]["perpro/posture"],
        "connected"
    );
    for other in [&bob, &elsewhere] {
        assert_eq!(refusal(&other.call("up__read", json!({})).await), "connection_required");
    }
    assert_eq!(upstream.calls().iter().map(Seen::bearer).collect::<Vec<_>>(), ["canary-of-alice"]);

    let home = person.open(&format!("{}/console", gateway.origin)).await;
    assert!(!(gateway.stored() + &home.text).contains("canary"));
    person.submit(&home, &[("action", "unlink up")]).await;
    assert_eq!(refusal(&alice.call("up__read", json!({})).await), "connection_required");
    assert_eq!((alice.tools().await.len(), upstream.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_link_opened_by_somebody_else_links_nothing() {
    let upstream = Mock::start().await;
    let (gateway, _) = rig(&upstream).await;
    let (alice, bob) = (gateway.person("alice").await, gateway.person("bob").await);
    let url = link_of(&alice.call("up__read", json!({})).await);
    assert!(!url.contains("alice"));
    let (mut other, home) = Person::enter(&gateway, "bob", &[]).await;
    assert_eq!(other.open(&url).await.status, 403);
    assert_eq!(
        other.post(&url, &[("form_key", home.form_key()), ("key", "his")]).await.status,
        403
    );
    assert_eq!(Person::new("nobody").post(&url, &[("key", "theirs")]).await.status, 403);
    for client in [alice, bob] {
        assert_eq!(client.tools().await, ["up__link_account"]);
    }
    assert!(upstream.seen().is_empty());
    gateway.record(json!({ "subject": "local:bob", "cause": "another_persons_link" })).await;
}

#[tokio::test]
async fn the_prompt_reaches_each_kind_of_client_and_accepting_it_proves_nothing() {
    let upstream = Mock::start().await;
    let (gateway, _) = rig(&upstream).await;
    let alice = gateway.person("alice").await;
    let (url, able) = (
        link_of(&alice.call("up__read", json!({})).await),
        alice.able(json!({ "elicitation": { "url": {} } })),
    );
    let error = able.speaking(OLD).await.call("up__read", json!({})).await["error"].clone();
    assert_eq!(
        (&error["code"], &error["data"]["elicitations"][0]["url"]),
        (&json!(-32042), &json!(url))
    );
    assert_eq!(
        able.call("up__read", json!({})).await["result"]["inputRequests"]["perpro-link"]["params"]
            ["url"],
        url
    );

    let retry = |action| {
        able.request("tools/call", json!({ "name": "up__read", "inputResponses": { "perpro-link": { "action": action } } }))
    };
    assert_eq!(refusal(&retry("decline").await), "connection_required");
    let linking = async {
        gateway.mint("delay", &[]).await;
        assert!(upstream.seen().is_empty());
        link(&gateway, "alice", &[("key", "hers")]).await
    };
    assert_eq!(said(&tokio::join!(retry("accept"), linking).0), "done");
    assert!(!upstream.calls()[0].body.contains("inputResponses"));
}

#[tokio::test]
async fn a_dispatchers_token_reaches_an_account_only_while_the_person_agrees() {
    let upstream = Mock::start().await;
    let (gateway, dispatcher) = rig(&upstream).await;
    let mut person = link(&gateway, "alice", &[("key", "hers")]).await;
    let agent = dispatched(&gateway, &dispatcher).await;
    let page = person.open(&link_of(&agent.call("up__read", json!({})).await)).await;
    assert_contains(&page.text, "Let fleet use your accounts?");
    assert!(upstream.seen().is_empty());

    person.submit(&page, &[("agree", "yes")]).await;
    assert_eq!(said(&agent.call("up__read", json!({})).await), "done");
    let home = person.open(&format!("{}/console", gateway.origin)).await;
    person.submit(&home, &[("action", "withdraw fleet")]).await;
    assert_eq!(refusal(&agent.call("up__read", json!({})).await), "connection_required");
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn the_master_key_beside_sqlite_can_be_rotated_and_a_wrong_one_loses_nothing() {
    let upstream = Mock::start().await;
    let (mut gateway, _) = rig(&upstream).await;
    link(&gateway, "alice", &[("key", "hers")]).await;
    gateway.stop().await;
    let with = |keys: &str| {
        Setup::clone(&gateway)
            .env("A", &"a".repeat(32))
            .env("B", &"b".repeat(32))
            .env("PERPRO_MASTER_KEY", keys)
    };

    with("[{ env = 'A' }]").start().await.logs("with the new master key").await;
    std::fs::remove_file(gateway.path("state/master.key")).unwrap();
    let refused = with("[{ env = 'B' }]").run(&["serve"]).await;
    assert_contains(&refused.stderr, "another master key");
    with("[{ env = 'B' }, { env = 'A' }]").start().await;
    let rotated = with(&"b".repeat(32)).start().await;
    assert_eq!(said(&rotated.person("alice").await.call("up__read", json!({})).await), "done");
    assert_contains(&with("short").run(&["check"]).await.stderr, "fewer than 32");
}

/// As GitHub's: no metadata, no registration, and refresh tokens that work once.
#[tokio::test]
async fn a_configured_server_is_asked_for_one_refresh_however_many_calls_and_gateways_wait() {
    let (generation, accepted) = (Arc::new(AtomicU32::new(1)), Arc::new(AtomicU32::new(1)));
    let current = generation.clone();
    let provider = Server::start(move |seen| {
        if let Some((_, query)) = seen.path.split_once('?') {
            let get = |name| form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).unwrap().1;
            return Answer::status(302).with("location", &format!("{}?code=c&state={}", get("redirect_uri"), get("state")));
        }
        let number = match seen.form("refresh_token") {
            None => 1,
            Some(token) if token == format!("refresh-{}", current.load(Ordering::SeqCst)) => current.fetch_add(1, Ordering::SeqCst) + 1,
            Some(_) => return Answer::json(200, json!({ "error": "bad_refresh_token" })),
        };
        Answer::json(200, json!({ "access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": 28800 }))
    })
    .await;
    let wanted = accepted.clone();
    let upstream = Mock::scripted(NEW, move |seen| {
        (seen.bearer() != format!("access-{}", wanted.load(Ordering::SeqCst)))
            .then(|| Answer::status(401))
    })
    .await;
    let oauth = format!(
        "credential.from = 'connection'\ncredential.oauth = {{ authorize_url = '{0}/a', token_url = '{0}/t', client_id = 'app', client_secret.env = 'PATH' }}\n",
        provider.origin
    );
    let (gateway, alice) = Gateway::for_alice(&(upstream.entry("up") + &oauth)).await;
    link(&gateway, "alice", &[]).await;
    let replica = gateway.start().await;
    let clients = [
        alice.clone(),
        alice.at(replica.url()),
        gateway.person("alice").await,
        replica.person("alice").await,
    ];
    let all = async || {
        join_all((0..40).map(|number| clients[number % 4].call("up__read", json!({}))))
            .await
            .iter()
            .all(|answer| said(answer) == "done")
    };
    assert!(all().await);

    accepted.store(2, Ordering::SeqCst);
    until("all have the new token", all).await;
    assert_eq!(provider.matching(|seen| seen.form("refresh_token").is_some()).len(), 1);

    accepted.store(9, Ordering::SeqCst);
    generation.store(9, Ordering::SeqCst);
    until("the person is asked to link again", async || {
        refusal(&alice.call("up__read", json!({})).await);
        alice.tools().await == ["up__link_account"]
    })
    .await;
}

#[tokio::test]
async fn discovery_allows_a_slash_on_the_issuer_and_no_token_for_another_resource() {
    let login = Login::start(3600).await;
    for (resource, status) in [("/mcp/", 200), ("/other", 503)] {
        let named = format!("{}/", login.0.url);
        let upstream =
            Mock::scripted(NEW, move |seen| {
                match (seen.path.as_str(), seen.header("authorization")) {
                    ("/about", _) => {
                        let resource = format!("http://{}{resource}", seen.header("host")?);
                        Some(Answer::json(
                            200,
                            json!({ "resource": resource, "authorization_servers": [named] }),
                        ))
                    }
                    (_, None) => Some(Answer::status(401).with(
                        "www-authenticate",
                        r#"Bearer scope="mcp", resource_metadata="/about""#,
                    )),
                    _ => None,
                }
            })
            .await;
        let (gateway, alice) =
            Gateway::for_alice(&(upstream.entry("up") + "credential.from = 'connection'")).await;
        let (mut person, _) = Person::enter(&gateway, "alice", &[]).await;
        let page = person.open(&link_of(&alice.call("up__read", json!({})).await)).await;

        // Bob cannot finish what Alice began, even with the provider's answer in hand.
        person.stops_at = "/callback";
        let callback = person.submit(&page, &[]).await;
        if status == 200 {
            assert_eq!(
                Person::enter(&gateway, "bob", &[])
                    .await
                    .0
                    .open(callback.url.as_str())
                    .await
                    .status,
                400
            );
            assert_eq!(person.open(callback.url.as_str()).await.status, 200);
            alice.call("up__read", json!({})).await;
            assert_eq!(decode(upstream.calls()[0].bearer())["sub"], "alice");
        } else {
            assert_eq!(callback.status, status);
            gateway.logs("about another resource").await;
        }
    }
}
