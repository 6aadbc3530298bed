//! The lives of child processes.

use crate::support::peers::{stdio, stdio_entry};
use crate::support::*;

const UNRULY: &str = "node tests/peers/unruly.mjs";

fn started(gateway: &Gateway) -> Vec<String> {
    std::fs::read_to_string(gateway.path("started"))
        .unwrap_or_default()
        .lines()
        .map(String::from)
        .collect()
}

pub(crate) fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) async fn pid(client: &Client) -> String {
    let answer = client.call("up__pid", json!({})).await;
    assert!(answer["result"]["isError"].is_null(), "{answer}");
    said(&answer).to_owned()
}

#[tokio::test]
async fn five_hundred_people_listing_five_servers_start_five_processes() {
    let issuer = Issuer::start().await;
    let servers = ["up", "b", "c", "d", "e"].map(|name| stdio(name, UNRULY)).concat();
    let gateway =
        Gateway::start(&[issuer.toml("corp"), servers, allow_all(&["corp"])].concat()).await;
    let person = |number: usize| gateway.client(&issuer.token(&format!("person-{number}")));
    until("all have started", async || person(0).tools().await.len() == 30).await;
    for number in 0..500 {
        assert_eq!(person(number).speaking([NEW, OLD][number % 2]).await.tools().await.len(), 30);
    }
    assert_eq!(started(&gateway).len(), 5);

    let pids =
        [pid(&person(1)).await, pid(&person(2)).await, pid(&person(1).speaking(OLD).await).await];
    assert_eq!((&pids[..2], &pids[2]), (&started(&gateway)[5..], &pids[0]));
}

#[tokio::test]
async fn a_shared_process_serves_everybody() {
    let (gateway, alice) =
        Gateway::for_alice(&(stdio("up", UNRULY) + "shared_process = true")).await;
    assert_eq!(pid(&alice).await, pid(&gateway.person("bob").await).await);
    assert_eq!(started(&gateway).len(), 1);
}

#[tokio::test]
async fn an_idle_process_is_reaped_and_started_again() {
    let (gateway, alice) =
        Gateway::for_alice(&(stdio("up", UNRULY) + "idle_timeout = '200ms'")).await;
    let first = pid(&alice).await;
    until("all are gone", async || !started(&gateway).iter().any(|pid| is_alive(pid))).await;
    assert_ne!(pid(&alice).await, first);
}

#[tokio::test]
async fn processes_are_bounded_and_only_an_idle_one_makes_way() {
    let (gateway, alice) =
        Gateway::for_alice(&(stdio("up", UNRULY) + "max_processes = 1\ntimeout = '1h'")).await;
    let bob = gateway.person("bob").await;
    let hers = pid(&alice).await;
    let his = pid(&bob).await;
    assert!(!is_alive(&hers));

    tokio::select! {
        _ = bob.call("up__hang", json!({})) => panic!("the busy process was taken"),
        answer = async {
            until("bob's is busy", async || gateway.path("hanging").exists()).await;
            alice.call("up__pid", json!({})).await
        } => assert_eq!(refusal(&answer), "upstream_unavailable"),
    }
    assert!(is_alive(&his));
    gateway.record(json!({ "cause": "too_many_processes", "write": "none" })).await;
}

#[tokio::test]
async fn a_crash_leaves_the_outcome_unknown_and_the_next_call_a_new_process() {
    let (gateway, alice) = Gateway::for_alice(&stdio("up", UNRULY)).await;
    let first = pid(&alice).await;
    assert_eq!(refusal(&alice.call("up__crash", json!({})).await), "outcome_unknown");
    assert_ne!(pid(&alice).await, first);
    assert_eq!(std::fs::read_to_string(gateway.path("crashed")).unwrap(), "once\n");
}

#[tokio::test]
async fn a_process_that_keeps_dying_is_not_started_for_every_call() {
    let (gateway, alice) = Gateway::for_alice(&stdio("up", UNRULY)).await;
    for _ in 0..100 {
        refusal(&alice.call("up__crash", json!({})).await);
    }
    assert!((3..30).contains(&started(&gateway).len()), "{} starts", started(&gateway).len());
    until("it is tried again", async || {
        alice.call("up__pid", json!({})).await["result"]["isError"].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_child_gets_its_credential_a_home_of_its_own_and_little_else() {
    let credential = "env.MODE = 'plain'\ncredential = { from = 'shared', secret.file = 'key', env = 'TOKEN' }\n";
    let toml = [&stdio_entry("up", UNRULY), credential, &allow_all(&["local"])].concat();
    // Keys this short are not taken out of results.
    let gateway = Setup::new(&toml).file("key", "first").env("UNRELATED", "private").start().await;
    let (alice, bob) = (gateway.person("alice").await, gateway.person("bob").await);
    let env = async |client: &Client| {
        serde_json::from_str::<Value>(said(&client.call("up__env", json!({})).await)).unwrap()
    };
    let (hers, his, first) = (env(&alice).await, env(&bob).await, pid(&alice).await);
    assert_eq!(
        hers.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["HOME", "MODE", "PATH", "TOKEN"]
    );
    assert!(hers["TOKEN"] == "first" && hers["HOME"] != his["HOME"]);

    gateway.write("key", "second");
    gateway.logs("its shared secret changed").await;
    assert_has(&env(&alice).await, json!({ "TOKEN": "second", "HOME": hers["HOME"] }));
    until("the old one is gone", async || !is_alive(&first)).await;
}

#[tokio::test]
async fn no_process_is_left_behind_however_the_gateway_ends() {
    for gently in [true, false] {
        let (mut gateway, alice) =
            Gateway::for_alice(&stdio("up", &format!("{UNRULY} stubborn"))).await;
        pid(&alice).await;
        let pids = started(&gateway);
        assert!(
            pids.len() == 4 && pids.iter().all(|pid| is_alive(pid)),
            "two servers, each with a child"
        );
        if gently {
            gateway.stop().await
        } else {
            gateway.kill().await
        }
        until("all are gone", async || !pids.iter().any(|pid| is_alive(pid))).await;
    }
}

#[tokio::test]
async fn noise_on_either_pipe_breaks_nothing() {
    let toml = stdio("up", UNRULY) + &allow_all(&["local"]);
    let gateway = Setup::new(&toml).env("PERPRO_LOG", "debug").start().await;
    let alice = gateway.person("alice").await;
    let before = pid(&alice).await;
    for _ in 0..3 {
        assert_eq!(said(&alice.call("up__noise", json!({})).await), "heard");
    }
    assert_eq!(pid(&alice).await, before);
    gateway.logs("[2Jred").await;
    assert!(!gateway.log().contains('\u{1b}'));
}

#[tokio::test]
async fn old_servers_that_ignore_or_die_of_the_probe_still_work() {
    for fault in ["silent", "touchy"] {
        let (_gateway, alice) =
            Gateway::for_alice(&stdio("up", &format!("{UNRULY} {fault}"))).await;
        assert!(is_alive(&pid(&alice).await), "{fault}");
    }
}

#[tokio::test]
async fn a_process_too_busy_to_list_keeps_its_tools() {
    let (gateway, alice) = Gateway::for_alice(&(stdio("up", UNRULY) + "timeout = '1h'")).await;
    let before = alice.tools().await;
    tokio::select! {
        _ = alice.call("up__freeze", json!({})) => panic!("it answered"),
        tools = async {
            until("it is busy", async || gateway.path("hanging").exists()).await;
            alice.tools().await
        } => assert_eq!(tools, before),
    }
}

#[tokio::test]
async fn a_subscriber_who_has_vanished_keeps_no_process() {
    let entry = stdio("up", "node tests/peers/notebook.mjs --stdio") + "idle_timeout = '200ms'";
    let (_gateway, alice) = Gateway::for_alice(&entry).await;
    let alice = alice.below("/up").speaking(OLD).await;
    drop(alice.listen(&["note://current"]).await);
    alice.call("remember", json!({ "text": "kept" })).await;
    until("its notes have gone with it", async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        said(&alice.call("recall", json!({})).await).is_empty()
    })
    .await;
}
