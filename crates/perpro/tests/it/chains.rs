//! Exchange chains: each caller's own credential, or a refusal that names the hop.

use crate::support::peers::{CLIENT_SECRET, Peer, Provider, stdio_entry};
use crate::support::*;

pub(crate) async fn gateway_for(issuer: &Issuer, upstreams: &str) -> (Gateway, Client) {
    let gateway =
        Gateway::start(&[&issuer.toml("corp"), upstreams, &allow_all(&["corp", "local"])].concat())
            .await;
    let alice = gateway.client(&issuer.token("alice"));
    (gateway, alice)
}

#[tokio::test]
async fn three_real_token_services_carry_each_person_to_the_upstream() {
    let provider = Provider::start().await;
    let first = &provider.0.url;
    let second =
        Peer::start(&format!(".tools/py-auth/bin/python tests/peers/sts_idpyoidc.py {first}"))
            .await;
    let third = Peer::start(&format!(
        ".tools/py-auth/bin/python tests/peers/sts_authlib.py {}",
        second.url
    ))
    .await;
    let upstream = Peer::start(&format!("node tests/peers/whoami.mjs {}", third.url)).await;
    let hop = |kind: &str, url: &str, rest: &str| {
        format!(
            "[[upstreams.up.credential.hops]]\nkind = '{kind}'\ntoken_url = '{url}/token'\nscope = 'mcp'\n\
             client_id = 'perpro'\nclient_secret.env = 'SECRET'\n{rest}\n"
        )
    };
    let toml = [
        provider.toml("corp"),
        upstream.toml("up").replace("none", "caller"),
        hop("token-exchange", first, "audience = 'https://idpyoidc.example'"),
        hop("token-exchange", &second.url, "audience = 'https://authlib.example'"),
        hop("jwt-bearer", &third.url, ""),
        allow_all(&["corp"]),
    ];
    let setup = Setup::new(&toml.concat()).env("SECRET", CLIENT_SECRET).env("PERPRO_LOG", "trace");
    let gateway = setup.start().await;

    let calls = [json!({ "name": "up__whoami", "arguments": {} })];
    for (person, era) in [("alice", "new"), ("bob", "old")] {
        let job = json!({ "url": gateway.url(), "token": provider.token(person, "").await, "calls": calls });
        let report = peers::job(&format!("node tests/peers/client.mjs {era}"), job).await;
        assert_eq!(said(&report["calls"][0]), person);
        assert_eq!(report["calls"][0]["result"]["_meta"]["perpro/posture"], "delegated");
    }
    let hops = ["https://idpyoidc.example", "https://authlib.example", &third.url];
    gateway.record(json!({ "subject": "corp:bob", "kind": "decision", "posture": "delegated", "hops": hops })).await;

    let token = provider.token("alice", "").await;
    let checked = setup.pipe(&format!("{token}\r\n"), &["check", "--live"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    for part in [
        "corp:alice",
        "2 token-exchange: audience https://authlib.example, scope mcp, lasts ",
        "3 jwt-bearer",
        "1 tools",
    ] {
        assert_contains(&checked.stdout, part);
    }
    for text in [checked.stdout, checked.stderr, gateway.log(), gateway.stored()] {
        assert!(!text.contains("eyJ") && !text.contains(CLIENT_SECRET), "{text}");
    }
    assert_contains(&setup.run(&["check", "--live"]).await.stdout, "give a caller's token");

    let wrong = setup.clone().env("SECRET", "wrong").pipe(&token, &["check", "--live"]).await;
    assert_eq!(wrong.code, 1);
    assert_contains(
        &wrong.stdout,
        "FAILED: hop 1: it answered HTTP 401 Unauthorized (invalid_client)",
    );
}

#[tokio::test]
async fn any_fault_at_any_hop_is_a_refusal_that_names_the_hop() {
    let faults = [
        ("refusal", "hop_refused", Some("invalid_grant")),
        ("refusal-as-200", "hop_refused", Some("bad_code")),
        ("telltale", "hop_refused", None),
        ("timeout", "hop_unreachable", None),
        ("hang-up", "hop_unreachable", None),
        ("5xx", "hop_unreachable", None),
        ("garbage", "hop_nonsense", None),
        ("redirect", "hop_nonsense", None),
        ("no-token", "hop_nonsense", None),
        ("line-break", "hop_nonsense", None),
        ("echo", "hop_nonsense", None),
        ("refresh-token", "hop_nonsense", None),
        ("dpop", "hop_nonsense", None),
        ("short", "short_lifetime", None),
    ];
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    // The subject says where and how it goes wrong.
    let sts = Sts::start(3600, |seen| {
        let given = seen.form("subject_token")?;
        let token = |more: Value| {
            let mut reply = json!({ "access_token": "canary/a/", "expires_in": 3600 });
            reply.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            Answer::json(200, reply)
        };
        Some(match holder(&given).strip_suffix(seen.path.trim_start_matches('/'))? {
            "refusal" => {
                Answer::json(400, json!({ "error": "invalid_grant", "error_description": given }))
            }
            "refusal-as-200" => Answer::json(200, json!({ "error": "bad_code" })),
            "telltale" => Answer::json(400, json!({ "error": given })),
            "timeout" => Answer::Never,
            "hang-up" => Answer::HangUp,
            "5xx" => Answer::text(503, "text/html", given),
            "garbage" => Answer::text(200, "text/html", given),
            "redirect" => Answer::status(307).with("location", "/elsewhere"),
            "no-token" => token(json!({ "access_token": "" })),
            "line-break" => token(json!({ "access_token": "canary\r\nX: y" })),
            "echo" => token(json!({ "access_token": given })),
            "refresh-token" => token(
                json!({ "issued_token_type": "urn:ietf:params:oauth:token-type:refresh_token" }),
            ),
            "dpop" => token(json!({ "token_type": "DPoP" })),
            _ => token(json!({ "expires_in": 2 })),
        })
    })
    .await;
    let hops = (1..=3).map(|number| sts.hop("up", number) + "timeout = '4s'\n").collect::<String>();
    let (gateway, alice) =
        gateway_for(&issuer, &(upstream.entry("up") + "credential.from = 'caller'\n" + &hops))
            .await;

    for hop in 1..=3 {
        for (fault, cause, error) in faults {
            let answer = alice
                .with_token(&issuer.token(&format!("{fault}{hop}")))
                .call("up__write", json!({}))
                .await;
            assert_eq!(refusal(&answer), "credential_unavailable", "{fault} at {hop}");
            let told = answer["result"]["_meta"]["perpro/refusal"].as_object().unwrap();
            assert_eq!((told.len(), &told["retryable"]), (3, &json!(cause == "hop_unreachable")));
            assert!(!said(&answer).contains("hop") && !said(&answer).contains("HTTP"));
            assert_has(
                &gateway.record_of(&answer).await,
                json!({ "kind": "refusal", "upstream": "up", "hop": hop, "cause": cause, "error": error }),
            );
        }
    }
    assert!(
        upstream.seen().is_empty() && sts.matching(|seen| seen.path == "/elsewhere").is_empty()
    );
    for text in [gateway.log(), gateway.stored()] {
        assert!(["eyJ", "canary", "hop1/", "hop2/"].iter().all(|secret| !text.contains(secret)));
    }
    assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
    assert!(upstream.calls()[0].bearer().starts_with("hop3/alice/"));
}

#[tokio::test]
async fn the_callers_token_cannot_come_back_from_a_later_hop() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let token = issuer.token("alice");
    let reply = json!({ "access_token": token });
    let sts =
        Sts::start(3600, move |seen| (seen.path == "/2").then(|| Answer::json(200, &reply))).await;
    let (gateway, _) = gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 2))).await;
    let answer = gateway.client(&token).call("up__read", json!({})).await;
    assert_has(&gateway.record_of(&answer).await, json!({ "hop": 2, "cause": "hop_nonsense" }));
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn one_deadline_covers_the_hops_and_the_last_credential_must_outlast_it() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let sts = Sts::start(3600, |seen| (seen.path == "/2").then_some(Answer::Never)).await;
    let toml = [
        upstream.entry("slow") + "timeout = '3s'\n" + &sts.chain("slow", 2) + "timeout = '1h'\n",
        upstream.entry("long") + "timeout = '2h'\n" + &sts.chain("long", 1),
    ];
    let (gateway, alice) = gateway_for(&issuer, &toml.concat()).await;
    for (tool, hop, cause) in
        [("slow__read", 2, "hop_unreachable"), ("long__read", 1, "short_lifetime")]
    {
        let answer = alice.call(tool, json!({})).await;
        assert_has(&gateway.record_of(&answer).await, json!({ "hop": hop, "cause": cause }));
    }
    assert!(upstream.seen().is_empty());
    let checked = gateway.pipe(&issuer.token("alice"), &["check", "--live"]).await;
    assert_contains(&checked.stdout, "and the upstream's timeout is 7200s");
}

#[tokio::test]
async fn lifetimes_are_read_as_real_services_state_them() {
    let (issuer, upstream, signer) =
        (Issuer::start().await, Mock::start().await, Issuer::start().await);
    let sts = Sts::start(0, move |seen| {
        let jwt = |seconds| signer.sign(json!({ "exp": now() + seconds }));
        let reply = match &*holder(&seen.form("subject_token")?) {
            "text" => json!({ "access_token": "opaque", "expires_in": "5250", "scope": ["a", "b"], "token_type": "bearer" }),
            "own" => json!({ "access_token": jwt(900) }),
            "earlier" => json!({ "access_token": jwt(200), "expires_in": 600 }),
            "later" => json!({ "access_token": jwt(9000), "expires_in": 300.5 }),
            _ => json!({ "access_token": "opaque", "expires_in": null }),
        };
        Some(Answer::json(200, reply))
    })
    .await;
    let (gateway, _) = gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    for (person, stated) in [
        ("text", Some(5250)),
        ("own", Some(900)),
        ("earlier", Some(200)),
        ("later", Some(300)),
        ("none", None),
    ] {
        let token = issuer.token(person);
        let printed = gateway.pipe(&token, &["check", "--live", "--json"]).await.stdout;
        let hop: Value = serde_json::from_str(
            printed.lines().find(|line| line.contains("took_millis")).unwrap(),
        )
        .unwrap();
        assert_eq!(hop["lifetime_seconds"].as_u64().map(|left| left.next_multiple_of(50)), stated);
        assert_eq!(hop["scope"], json!((person == "text").then_some("a b")));

        let client = gateway.client(&token);
        client.call("up__read", json!({})).await;
        let before = sts.seen().len();
        assert_eq!(said(&client.call("up__read", json!({})).await), "done");
        assert_eq!(sts.seen().len() - before, usize::from(stated.is_none()), "{person}");
    }
}

#[tokio::test]
async fn exactly_one_credential_applies_and_a_caller_without_one_keeps_the_rest() {
    let (corp, ci, guests) = (Issuer::start().await, Issuer::start().await, Issuer::start().await);
    let (upstream, other, sts) =
        (Mock::start().await, Mock::start().await, Sts::start(3600, |_| None).await);
    let toml = [
        corp.toml("corp")
            + &ci.toml("ci")
            + &guests.toml("guests")
            + &other.toml("other")
            + &upstream.entry("up"),
        "[[upstreams.up.credential]]\nissuers = 'corp'\nfrom = 'caller'\n".to_owned()
            + &sts.hop("up", 1),
        "[[upstreams.up.credential]]\nissuers = 'ci'\nfrom = 'shared'\nheader = 'X-App'\n".into(),
        sts.hop("up", 2).replace("token-exchange", "client-credentials")
            + "client_id = 'app'\nclient_secret.env = 'S'\n",
        allow_all(&["corp", "ci", "guests"]),
    ];
    let gateway = Setup::new(&toml.concat()).env("S", "s").start().await;
    for (token, posture) in [
        (corp.token("alice"), "delegated"),
        (ci.token("job-1"), "shared"),
        (ci.token("job-2"), "shared"),
    ] {
        let client = gateway.client(&token).below("/up");
        assert_eq!(
            client.call("read", json!({})).await["result"]["_meta"]["perpro/posture"],
            posture
        );
        let listed = client.request("tools/list", json!({})).await.to_string();
        assert_eq!(listed.contains("shared account"), posture == "shared");
    }
    let calls = upstream.calls();
    assert_eq!(calls[0].bearer(), "hop1/alice/0/");
    assert!(calls[1..].iter().all(|call| call.header("x-app") == Some("hop2/everybody/1/")
        && call.header("authorization").is_none()));

    // A minted token has nothing to exchange, even in the name of someone whose token has.
    let before = (upstream.seen().len(), sts.seen().len());
    for token in [guests.token("alice"), gateway.mint("corp:alice", &[]).await] {
        let client = gateway.client(&token);
        assert_eq!(client.tools().await, ["other__read", "other__write"]);
        let answer = client.call("up__read", json!({})).await;
        assert_has(
            &gateway.record_of(&answer).await,
            json!({ "code": "credential_unavailable", "cause": "no_credential" }),
        );
    }
    assert_eq!((upstream.seen().len(), sts.seen().len()), before);
}

#[tokio::test]
async fn a_chain_can_start_from_an_assertion_and_end_in_a_childs_variable() {
    let (issuer, sts) = (Issuer::start().await, Sts::start(3600, |_| None).await);
    let entry = stdio_entry("up", "node tests/peers/unruly.mjs")
        + "credential.from = 'assertion'\ncredential.env = 'TOKEN'\n";
    let (gateway, _) = gateway_for(&issuer, &(entry + &sts.hop("up", 1))).await;
    let answer = gateway.person("bot").await.call("up__env", json!({})).await;
    assert_contains(said(&answer), r#""TOKEN":"[secret]""#);
    assert_eq!(answer["result"]["_meta"]["perpro/posture"], "asserted");
    assert_has(
        &decode(&sts.seen()[0].form("subject_token").unwrap()),
        json!({ "sub": "local:bot", "aud": "up" }),
    );
}
