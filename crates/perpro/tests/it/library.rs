//! The gateway as a library, and that its three ways in are one pipeline.

use std::sync::Arc;
use std::time::Duration;

use perpro_gateway::{
    Caller, Invocation, InvokeError, Outcome, RefusalCode, Request, Source, ToolCall, Tools, Uuid,
};
use tokio::sync::Notify;

use crate::support::*;

type Embedded = perpro_gateway::Gateway;

fn source(setup: &Setup, toml: &str) -> Source {
    Source::text("test", &format!("state_dir = {}\n{toml}", json!(setup.path("state")))).unwrap()
}

/// What differs by the way in, by the time, or by chance.
const INCIDENTAL: [&str; 9] =
    ["stream", "seq", "time", "prev", "call", "micros", "source", "credential", "detail"];

#[tokio::test]
async fn http_stdio_and_invoke_give_the_same_verdicts_and_the_same_evidence() {
    let (upstream, sts) = (
        Mock::start().await,
        Sts::start(600, |_| Some(Answer::json(400, json!({ "error": "invalid_grant" })))).await,
    );
    upstream.offer(["read", "write", "secret", "risky"].map(tool));
    let rules = "[[rules]]\nname = 'hide'\neffect = 'deny'\ntools = ['up__secret']\n[[rules]]\nname = 'by-argument'\neffect = 'deny'\ntools = ['up__write']\nwhen = 'has(args.bad)'\n[[rules]]\nname = 'hold'\neffect = 'approve'\ntools = ['up__risky']\n";
    let toml = [
        "limits.request_bytes = 2000\n",
        &upstream.toml("up"),
        &upstream.entry("far"),
        "credential.from = 'assertion'\n",
        &sts.hop("far", 1),
        rules,
        &allow_all(&["local"]),
    ]
    .concat();
    let cases = [
        ("up__read", json!({}), false, "done"),
        ("up__secret", json!({}), false, "-32602"),
        ("up__write", json!({ "bad": 1 }), false, "denied"),
        ("up__risky", json!({}), false, "approval_required"),
        ("far__read", json!({}), false, "credential_unavailable"),
        ("up__write", json!({ "n": 1 }), true, "done"),
        ("up__write", json!({ "n": 1 }), true, "operation_repeated"),
        ("up__read", json!({ "text": "x".repeat(2000) }), false, "-32600"),
    ];
    let gateway = Setup::new(&toml).env("BROWSER", "true").start().await;
    let (token, mut desk) = (gateway.mint(&Desk::user(), &[]).await, Desk::start(&gateway, &[]));
    let embedded = Embedded::start(source(&gateway, &toml)).await.unwrap();
    let caller = embedded.authenticate(&token).await.unwrap();
    let verdict = |answer: Value| match answer["error"]["code"].as_i64() {
        Some(code) => code.to_string(),
        None if answer["result"]["isError"] == true => refusal(&answer).into(),
        None => said(&answer).to_owned(),
    };
    for (way, id) in ["http", "stdio", "invoke"].into_iter().zip(1..) {
        for (name, arguments, repeats, expected) in &cases {
            let operation = repeats.then(|| Uuid::from_u128(id));
            let params = json!({ "name": name, "arguments": arguments, "_meta": { "perpro/operation": operation } });
            let verdict = match way {
                "http" => verdict(gateway.client(&token).request("tools/call", params).await),
                "stdio" => verdict(desk.request("tools/call", params).await),
                _ => match embedded
                    .invoke(
                        &caller,
                        Request::call_tool(name, arguments).unwrap(),
                        Invocation { operation, ..Default::default() },
                    )
                    .await
                    .unwrap()
                {
                    Outcome::Answered(answer) => answer.text().unwrap(),
                    Outcome::Refused(refused) => json!(refused.code).as_str().unwrap().into(),
                    Outcome::Error { code, .. } => code.to_string(),
                    other => panic!("{other:?}"),
                },
            };
            assert_eq!(verdict, *expected, "{name} by {way}");
        }
    }
    desk.end().await;
    embedded.close().await;
    assert_eq!(upstream.calls().len(), 6);
    assert!(upstream.calls().iter().all(|call| call.header("authorization").is_none()));

    let all = gateway.records(&json!({})).await;
    let evidence = |way: &str| -> Vec<Value> {
        let stream = &all.iter().find(|record| record["source"] == way).unwrap()["stream"];
        let own = all.iter().filter(|record| {
            record["stream"] == *stream
                && ["decision", "outcome", "refusal"].iter().any(|kind| record["kind"] == *kind)
        });
        own.map(|record| {
            record
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .filter(|(key, _)| !INCIDENTAL.contains(&&**key))
                .map(|(key, value)| {
                    if ["approval", "operation"].contains(&&*key) {
                        (key, json!("an id"))
                    } else {
                        (key, value)
                    }
                })
                .collect()
        })
        .collect()
    };
    assert_eq!(evidence("127.0.0.1").len(), 10);
    assert_eq!(evidence("stdio"), evidence("127.0.0.1"));
    assert_eq!(evidence("invoke"), evidence("127.0.0.1"));
    assert_eq!(gateway.run(&["evidence", "verify"]).await.code, 0);
}

/// Each tool says that it has begun. `finish` then waits to be cancelled, and commits all the same.
#[derive(Clone, Default)]
struct Slow(Arc<Notify>);

impl Tools for Slow {
    fn list(&self) -> Vec<Value> {
        ["read", "finish", "hang", "panic", "echo"].map(tool).into()
    }

    async fn call(&self, call: ToolCall) -> Result<Value, String> {
        match &*call.tool {
            "echo" => return call.arguments(),
            "panic" => panic!("as the test asks"),
            _ => self.0.notify_one(),
        }
        call.cancelled.cancelled().await;
        if call.tool == "finish" { Ok("committed".into()) } else { std::future::pending().await }
    }
}

const APP: &str = "issuers.app.embedded = true\nupstreams.own = { builtin = 'slow', read_only = ['read', 'echo'], credential.from = 'none' }\nrules = [{ name = 'all', effect = 'allow', issuers = ['app'] }]\n";

async fn app(setup: &Setup, tools: &Slow) -> (Embedded, Caller) {
    let gateway =
        Embedded::start(source(setup, APP).with_tools("slow", tools.clone())).await.unwrap();
    let alice = gateway.vouch("app", &json!({ "sub": "alice", "exp": now() + 600 })).await.unwrap();
    (gateway, alice)
}

#[tokio::test]
async fn a_cancelled_call_returns_its_true_outcome() {
    let (setup, tools) = (Setup::new(""), Slow::default());
    let (gateway, alice) = app(&setup, &tools).await;
    let cancelled = async |name: &str| {
        let terms = Invocation::default();
        let cancel = async {
            tools.0.notified().await;
            terms.cancel.cancel();
        };
        tokio::join!(
            gateway.invoke(&alice, Request::call_tool(name, &json!({})).unwrap(), terms.clone()),
            cancel
        )
        .0
        .unwrap()
    };
    assert!(matches!(cancelled("own__read").await, Outcome::Cancelled));
    assert!(
        matches!(cancelled("own__finish").await, Outcome::Answered(answer) if answer.text().unwrap() == "committed")
    );
    setup.record(json!({ "tool": "own__finish", "write": "committed" })).await;
    assert!(
        matches!(cancelled("own__hang").await, Outcome::Refused(refused) if refused.code == RefusalCode::OutcomeUnknown)
    );

    let call = async |name, terms| {
        gateway.invoke(&alice, Request::call_tool(name, &json!({})).unwrap(), terms).await.unwrap()
    };
    assert!(matches!(
        call(
            "own__read",
            Invocation { timeout: Some(Duration::from_millis(50)), ..Default::default() }
        )
        .await,
        Outcome::Cancelled
    ));
    assert!(
        matches!(call("own__panic", Invocation::default()).await, Outcome::Refused(refused) if refused.code == RefusalCode::OutcomeUnknown)
    );
    let too_late = Invocation::default();
    too_late.cancel.cancel();
    assert!(matches!(call("own__finish", too_late).await, Outcome::Cancelled));
    assert_eq!(setup.records(&json!({ "tool": "own__finish", "kind": "decision" })).await.len(), 1);

    // An earlier tool has left word that it began.
    tools.0.notified().await;
    let close = async {
        tools.0.notified().await;
        gateway.close().await
    };
    assert!(matches!(
        tokio::join!(call("own__finish", Invocation::default()), close).0,
        Outcome::Answered(_)
    ));
    assert_eq!(
        setup.records(&json!({ "tool": "own__finish", "write": "committed" })).await.len(),
        2
    );
}

#[tokio::test]
async fn what_a_server_did_is_never_told_as_not_run_or_as_done() {
    let upstream = Mock::scripted(NEW, |seen| match () {
        () if seen.calls("write") => Some(seen.error(503, 1, "half done")),
        () => seen
            .calls("read")
            .then(|| seen.result(json!({ "resultType": "input_required", "requestState": "s" }))),
    })
    .await;
    let (setup, toml) = (
        Setup::new(""),
        ["issuers.app.embedded = true\n", &upstream.toml("up"), &allow_all(&["app"])].concat(),
    );
    let gateway = Embedded::start(source(&setup, &toml)).await.unwrap();
    let alice = gateway.vouch("app", &json!({ "sub": "alice", "exp": now() + 600 })).await.unwrap();
    let call = |name| {
        gateway.invoke(&alice, Request::call_tool(name, &json!({})).unwrap(), Invocation::default())
    };
    assert!(matches!(call("up__write").await, Ok(Outcome::Error { code: 1, .. })));
    assert!(matches!(call("up__read").await, Ok(Outcome::InputRequired)));
}

#[tokio::test]
async fn limits_and_callers_are_checked_on_every_invocation() {
    let (setup, other, tools) =
        (Setup::new("issuers.app.embedded = true"), Setup::new(""), Slow::default());
    let (gateway, alice) = app(&setup, &tools).await;
    let echo = async |caller, terms| {
        gateway
            .invoke(
                caller,
                Request::call_tool("own__echo", &json!({ "text": "x".repeat(500) })).unwrap(),
                terms,
            )
            .await
    };
    let usual = Invocation::default;
    let beyond = [
        Invocation { request_bytes: Some(0), ..usual() },
        Invocation { request_bytes: Some((16 << 20) + 1), ..usual() },
        Invocation { result_bytes: Some(0), ..usual() },
        Invocation { result_bytes: Some(usize::MAX), ..usual() },
        Invocation { timeout: Some(Duration::ZERO), ..usual() },
        Invocation { timeout: Some(Duration::MAX), ..usual() },
    ];
    for terms in beyond {
        assert!(matches!(echo(&alice, terms).await, Err(InvokeError::Limit(_))));
    }
    assert!(matches!(
        echo(&alice, Invocation { request_bytes: Some(500), ..usual() }).await,
        Ok(Outcome::Error { code: -32600, .. })
    ));
    assert!(setup.records(&json!({ "kind": "decision" })).await.is_empty());
    assert!(matches!(
        echo(&alice, Invocation { result_bytes: Some(500), ..usual() }).await,
        Ok(Outcome::TooLarge)
    ));
    setup.record(json!({ "tool": "own__echo", "outcome": "completed" })).await;
    assert!(
        matches!(gateway.invoke(&alice, Request::ListTools, usual()).await, Ok(Outcome::Answered(list)) if list.json().contains("own__echo"))
    );

    let (_elsewhere, foreign) = app(&other, &tools).await;
    assert!(matches!(echo(&foreign, usual()).await, Err(InvokeError::Caller(_))));
    for (issuer, claims) in [
        ("local", json!({ "sub": "a", "exp": now() + 9 })),
        ("app", json!({ "sub": "a" })),
        ("app", json!({ "sub": "a", "exp": now() - 1 })),
    ] {
        assert!(gateway.vouch(issuer, &claims).await.is_err(), "{claims}");
    }
    gateway
        .reload(
            source(&setup, &APP.replace("['app'] }", "['app'], tools = ['own__read'] }"))
                .with_tools("slow", tools),
        )
        .await
        .unwrap();
    assert!(matches!(echo(&alice, usual()).await, Ok(Outcome::Error { code: -32602, .. })));
    setup.json(&["token", "revoke", "--subject", "app:alice"]).await;
    until("alice is refused", async || {
        matches!(echo(&alice, usual()).await, Err(InvokeError::Caller(_)))
    })
    .await;
}
