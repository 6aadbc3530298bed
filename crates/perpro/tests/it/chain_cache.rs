//! The credential cache.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::chains::gateway_for;
use crate::support::*;

/// Answers with the token that it was called with, in a form that is not taken out of results.
async fn mirror(version: &'static str) -> Mock {
    Mock::scripted(version, |seen| {
        let text = || seen.bearer().replace('/', " ");
        seen.calls("read")
            .then(|| seen.result(json!({ "content": [{ "type": "text", "text": text() }] })))
    })
    .await
}

async fn credential(client: &Client, upstream: &str) -> String {
    let answer = client.call(&format!("{upstream}__read"), json!({})).await;
    assert!(answer["result"]["isError"].is_null(), "{answer}");
    said(&answer).to_owned()
}

#[tokio::test]
async fn two_hundred_first_calls_cause_one_exchange_per_hop() {
    let (issuer, upstream, sts) =
        (Issuer::start().await, mirror(NEW).await, Sts::start(3600, |_| None).await);
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 3))).await;
    let seen = join_all((0..200).map(|_| credential(&alice, "up"))).await;
    assert!(seen.iter().all(|token| token == "hop3 alice 2 "));
    assert_eq!(sts.seen().iter().map(|seen| &*seen.path).collect::<Vec<_>>(), ["/1", "/2", "/3"]);
}

/// The token is opaque, so the issuer can change one thing that it stands for and no other.
#[tokio::test]
async fn any_one_differing_field_gives_an_entry_of_its_own() {
    const FIELDS: [&str; 9] =
        ["token", "upstream", "sub", "act", "client_id", "org", "job", "scope", "issuer"];
    let claims = Arc::new(Mutex::new(Value::Null));
    let answer = claims.clone();
    let introspector = Server::start(move |_| Answer::json(200, &*answer.lock())).await;
    let (upstream, sts) = (mirror(NEW).await, Sts::start(3600, |_| None).await);
    let mut toml = "workspaces = ['a', 'b']\n".to_owned() + &allow_all(&["a", "b"]);
    for name in ["a", "b"] {
        let url = &introspector.origin;
        toml += &format!(
            "[issuers.{name}]\nurl = '{url}/{name}'\naudience = 'us'\nclaims = {{ workspace = 'org', context = 'job' }}\n\
             introspection = {{ url = '{url}', prefix = '{name}', cache = '0s', client_id = 'p', client_secret.env = 'S' }}\n"
        );
        toml += &(upstream.entry(name) + &sts.chain(name, 1));
    }
    let gateway = Setup::new(&toml).env("S", "s").start().await;

    let (mut random, mut known) = (fastrand::Rng::with_seed(4), std::collections::HashMap::new());
    for _ in 0..20 {
        let base = random.u32(..1 << FIELDS.len());
        for bits in (0..FIELDS.len()).map(|field| base ^ (1 << field)).chain([base, base]) {
            let [token, upstream, sub, act, client, org, job, scope, issuer] =
                std::array::from_fn(|field| ["a", "b"][(bits >> field & 1) as usize]);
            *claims.lock() = json!({
                "active": true, "aud": "us", "sub": sub, "act": { "sub": act }, "client_id": client,
                "org": org, "job": job, "scope": scope,
            });
            let got = credential(&gateway.client(&format!("{issuer}-{token}")), upstream).await;
            assert_eq!(known.entry(bits).or_insert(got.clone()), &got, "the same input missed");
        }
    }
    assert_eq!(known.values().collect::<HashSet<_>>().len(), known.len());
}

#[tokio::test]
async fn a_thousand_callers_with_short_lived_tokens_never_get_anothers() {
    let (issuer, upstream, sts) =
        (Issuer::start().await, mirror(NEW).await, Sts::start(630, |_| None).await);
    let (gateway, _) =
        gateway_for(&issuer, &(upstream.entry("up") + "timeout = '10m'\n" + &sts.chain("up", 1)))
            .await;
    let connections = gateway.client("");
    let tokens =
        Mutex::new((0..1000).map(|person| issuer.token(&format!("p{person}"))).collect::<Vec<_>>());
    join_all((0..50).map(async |worker| {
        let mut random = fastrand::Rng::with_seed(worker);
        for _ in 0..2000 {
            let person = random.usize(..1000);
            if random.u8(..50) == 0 {
                tokens.lock()[person] = issuer.token(&format!("p{person}"));
            }
            let client = connections.with_token(&tokens.lock()[person]);
            let seen = credential(&client, "up").await;
            assert!(seen.starts_with(&format!("hop1 p{person} ")), "p{person} was given {seen}");
            upstream.forget();
        }
    }))
    .await;
    assert!((2000..50_000).contains(&sts.seen().len()), "{} exchanges", sts.seen().len());
}

#[tokio::test]
async fn an_entry_in_use_is_renewed_ahead_and_outlasts_a_failed_renewal() {
    let (issuer, upstream) = (Issuer::start().await, mirror(OLD).await);
    let failing = Arc::new(AtomicBool::new(false));
    let fails = failing.clone();
    // Usable for 30 seconds, and renewed after 20. The first renewal fails.
    let sts =
        Sts::start(90, move |_| fails.swap(false, Ordering::Relaxed).then(|| Answer::status(500)))
            .await;
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    let alice = alice.speaking(OLD).await;
    assert_eq!(credential(&alice, "up").await, "hop1 alice 0 ");
    failing.store(true, Ordering::Relaxed);

    // A call that had waited for the renewal would have been refused with it.
    until("the session goes on with a new one", async || {
        credential(&alice, "up").await == "hop1 alice 1 "
    })
    .await;
    assert_eq!(sts.seen().len(), 3);
    assert_eq!(upstream.matching(|seen| seen.is("initialize")).len(), 1);
}

#[tokio::test]
async fn an_entry_ends_with_the_callers_token() {
    let (issuer, upstream, sts) =
        (Issuer::start().await, mirror(NEW).await, Sts::start(3600, |_| None).await);
    let (gateway, _) = gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    // Leeway still lets it in.
    let late = gateway.client(&issuer.sign(json!({ "exp": now() - 1 })));
    assert_ne!(credential(&late, "up").await, credential(&late, "up").await);
}

#[tokio::test]
async fn an_upstreams_401_evicts_that_credential_and_its_403_does_not() {
    let (issuer, sts) = (Issuer::start().await, Sts::start(3600, |_| None).await);
    let upstream = Mock::scripted(NEW, |seen| {
        Some(Answer::status(seen.json["params"]["arguments"]["status"].as_u64()? as u16))
    })
    .await;
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    for (status, evicts, next) in [(403, false, "hop1/alice/0/"), (401, true, "hop1/alice/1/")] {
        let answer = alice.call("up__write", json!({ "status": status })).await;
        assert_has(
            &answer["result"]["_meta"]["perpro/refusal"],
            json!({ "code": "credential_unavailable", "retryable": evicts }),
        );
        assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
        assert_eq!(upstream.calls().last().unwrap().bearer(), next);
    }
}

#[tokio::test]
async fn a_provider_that_is_down_is_not_hammered_by_one_caller_or_by_many() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let down = Arc::new(AtomicBool::new(true));
    let is_down = down.clone();
    let sts =
        Sts::start(3600, move |_| is_down.load(Ordering::Relaxed).then(|| Answer::status(503)))
            .await;
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    for number in 0..600 {
        let client = if number < 300 {
            alice.clone()
        } else {
            alice.with_token(&issuer.token(&format!("p{number}")))
        };
        assert_eq!(refusal(&client.call("up__read", json!({})).await), "credential_unavailable");
    }
    assert!(sts.seen().len() < 60 && upstream.seen().is_empty(), "{} exchanges", sts.seen().len());
    down.store(false, Ordering::Relaxed);
    until("it recovers", async || said(&alice.call("up__read", json!({})).await) == "done").await;
}

#[tokio::test]
async fn an_upstream_that_rejects_every_credential_does_not_flood_the_provider() {
    let (issuer, sts) = (Issuer::start().await, Sts::start(3600, |_| None).await);
    let upstream =
        Mock::scripted(NEW, |seen| seen.is("tools/call").then(|| Answer::status(401))).await;
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    for number in 0..200 {
        let answer = alice.call("up__read", json!({})).await;
        assert_eq!(answer["result"]["_meta"]["perpro/refusal"]["retryable"], number == 0);
    }
    assert!(sts.seen().len() < 30, "{} exchanges", sts.seen().len());
}

#[tokio::test]
async fn one_persons_failures_shut_out_nobody_else() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let sts = Sts::start(3600, |seen| {
        (holder(&seen.form("subject_token")?) == "bob")
            .then(|| Answer::status(429).with("retry-after", "60"))
    })
    .await;
    let (_gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    for _ in 0..10 {
        refusal(&alice.with_token(&issuer.token("bob")).call("up__read", json!({})).await);
    }
    assert_eq!(said(&alice.call("up__read", json!({})).await), "done");
}
