//! Calls that wait for a person.

use aws_lc_rs::hmac;
use futures_util::future::join_all;

use crate::browser::{assert_saw, chromium};
use crate::support::peers::CLIENT_SECRET;
use crate::support::*;

const OWN: &str = "[[rules]]\nname = 'own'\neffect = 'approve'\ntools = ['up__write']\n";
const LEADS: &str = "[[rules]]\nname = 'leads'\neffect = 'approve'\ntools = ['up__write']\napprovers = ['local:leads']\n";

async fn rig(toml: &str) -> (Mock, Gateway, Client) {
    let upstream = Mock::start().await;
    let (gateway, alice) = Gateway::for_alice(&format!("{toml}\n{}", upstream.toml("up"))).await;
    (upstream, gateway, alice)
}

/// The approval's id, and its page.
#[track_caller]
fn held(answer: &Value) -> (String, String) {
    assert_eq!(refusal(answer), "approval_required");
    let facts = &answer["result"]["_meta"]["perpro/refusal"];
    (facts["approval"].as_str().unwrap().into(), facts["url"].as_str().unwrap().into())
}

async fn write(client: &Client) -> Value {
    client.call("up__write", json!({ "text": "plans-of-hers" })).await
}

async fn approved(gateway: &Gateway, client: &Client) -> String {
    let (id, _) = held(&write(client).await);
    gateway.json(&["approval", "approve", &id]).await;
    id
}

/// The status of what follows pressing a button that the page may not even have.
async fn press(
    gateway: &Gateway,
    (subject, options): (&str, &[&str]),
    url: &str,
    form: &[(&str, &str)],
) -> u16 {
    let (mut person, home) = Person::enter(gateway, subject, options).await;
    person.post(url, &[form, &[("form_key", home.form_key())]].concat()).await.status
}

const APPROVE: &[(&str, &str)] = &[("decision", "approve")];
const LEAD: &[&str] = &["--group", "leads"];

#[tokio::test]
async fn an_issue_in_security_is_approved_in_chromium_and_found_from_its_key() {
    let upstream = Mock::scripted(NEW, |seen| {
        seen.is("tools/call").then(|| seen.result(json!({ "content": [], "structuredContent": { "issue": { "key": "SEC-41" }, "body": "not-recorded" } })))
    });
    let (login, browser, upstream, issuer) =
        tokio::join!(Login::start(3600), chromium(), upstream, Issuer::start());
    upstream.offer([tool("create_issue")]);
    login.control(json!({ "groups": { "lena": ["security-leads"], "otto": ["audit"] } })).await;
    let rule = "[[rules]]\nname = 'second-look'\neffect = 'approve'\nwhen = 'args.project == \"Security\"'\napprovers = ['corp:security-leads']\n";
    let tracker =
        upstream.entry("tracker") + "effect = ['issue.key']\ncredential.from = 'assertion'\n";
    let toml = [
        "evidence.auditors = ['corp:audit']\n",
        &login.toml(),
        &issuer.toml("staff"),
        &tracker,
        &allow_all(&["staff"]),
        rule,
    ]
    .concat();
    let gateway = Setup::new(&toml).env("SECRET", CLIENT_SECRET).start().await;
    let hers = issuer.sign(json!({ "sub": "00u1", "name": "Alice Ng", "azp": "editor" }));
    let token =
        gateway.trade(&hers, &[("actor", "triager"), ("objective", "Report the leak")]).await;

    let arguments = json!({ "project": "Security", "title": "<b>Rotate</b> the \u{202e}yek\u{200b}", "body": "One.\nTwo.", "labels": ["urgent"] });
    let agent = gateway.client(&token);
    let (_, url) = held(&agent.call("tracker__create_issue", arguments.clone()).await);
    let visit = async |person: &str, url: &str| {
        peers::post(&browser.url, json!({ "url": url, "person": person })).await["text"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    visit("lena", &format!("{}/console", gateway.origin)).await;
    assert!(upstream.calls().is_empty());
    let page = visit("lena", &url).await;
    for part in [
        "Approved. ",
        "staff:00u1 (Alice Ng)",
        "triager",
        "Report the leak",
        r#""<b>Rotate</b> the \u202eyek\u200b""#,
        "urgent",
    ] {
        assert_contains(&page, part);
    }
    let job = json!({ "url": gateway.url(), "token": token, "calls": [{ "name": "tracker__create_issue", "arguments": arguments }] });
    peers::job("node tests/peers/client.mjs new", job).await;
    assert_eq!(upstream.calls().len(), 1);
    assert_eq!(upstream.calls()[0].json["params"]["arguments"], arguments);

    let outcome = gateway.record(json!({ "effect": { "issue.key": "SEC-41" } })).await;
    gateway.json(&["token", "revoke", "--subject", "staff:00u1"]).await;
    let call = gateway.json(&["evidence", "list", "--effect", "SEC-41"]).await[0]["call"].clone();
    assert_eq!(
        [&outcome["call"], &upstream.calls()[0].json["params"]["_meta"]["perpro/call"]],
        [&call; 2]
    );
    let (call, evidence) = (call.as_str().unwrap(), format!("{}/console/evidence", gateway.origin));
    assert_contains(
        &visit("otto", &format!("{evidence}?key=SEC-41")).await,
        "tracker__create_issue",
    );
    let stories = [
        gateway.run(&["evidence", "show", call]).await.stdout,
        visit("otto", &format!("{evidence}/{call}")).await,
    ];
    for part in [
        "Alice Ng",
        "triager",
        "staff:editor",
        "Report the leak",
        "second-look",
        "corp:lena",
        "asserted",
        "completed",
        "SEC-41",
        "Revoked",
    ] {
        stories.iter().for_each(|story| assert_contains(story, part));
    }
    assert_contains(&visit("otto", &url).await, "urgent");
    assert!(["urgent", "not-recorded"].iter().all(|text| !gateway.stored().contains(text)));
    assert_saw(&browser, &["Approve this call?", "Evidence", "One call"]).await;
}

#[tokio::test]
async fn an_approval_is_for_one_owner_definition_and_value() {
    let (upstream, mut gateway, alice) = rig(OWN).await;
    let send = async |client: &Client, arguments| {
        client.call_verbatim("up__write", arguments).await.last().await
    };
    let arguments = r#"{"account":12345678901234567890,"to":{"a":"é","b":[1.0]}}"#;
    let (id, _) = held(&send(&alice, arguments).await);
    assert_contains(
        &gateway.run(&["approval", "show", &id]).await.stdout,
        r#""account": 12345678901234567890"#,
    );
    gateway.json(&["approval", "approve", &id]).await;

    for changed in [
        r#"{"account":12345678901234567891,"to":{"a":"é","b":[1.0]}}"#,
        r#"{"account":12345678901234567890,"to":{"a":"é","b":[1]}}"#,
        r#"{"account":12345678901234567890,"to":{"a":"é","b":[1.0]},"more":null}"#,
    ] {
        assert_ne!(held(&send(&alice, changed).await).0, id);
    }
    let others: [(_, &[&str]); 4] = [
        ("bob", &[]),
        ("alice", &["--actor", "bot"]),
        ("alice", &["--context", "T-1"]),
        ("alice", &["--max-calls", "5"]),
    ];
    for (subject, options) in others {
        assert_ne!(
            held(&send(&gateway.client(&gateway.mint(subject, options).await), arguments).await).0,
            id
        );
    }
    upstream.offer([json!({ "name": "write", "description": "Now it pays.", "inputSchema": { "type": "object" } })]);
    gateway.restart().await;
    assert_ne!(held(&send(&alice, arguments).await).0, id);
    assert!(upstream.calls().is_empty());

    upstream.offer([tool("write")]);
    gateway.restart().await;
    let respelt = r#"{ "to": {"b":[ 1.0 ], "a":"\u00e9"}, "account": 12345678901234567890 }"#;
    assert_eq!(said(&send(&gateway.person("alice").await, respelt).await), "done");
    assert_ne!(held(&send(&alice, arguments).await).0, id);
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn twenty_retries_at_once_make_one_request_and_one_run() {
    let (upstream, gateway, alice) = rig(OWN).await;
    let replica = gateway.start().await;
    let clients = [alice.clone(), alice.at(replica.url())];
    let twenty = async || join_all(clients.iter().cycle().take(20).map(write)).await;
    let asked = twenty().await;
    let (id, _) = held(&asked[0]);
    assert!(asked.iter().all(|answer| held(answer).0 == id));
    assert_eq!(gateway.json(&["approval", "list"]).await.len(), 1);

    gateway.json(&["approval", "approve", &id]).await;
    assert_eq!(twenty().await.iter().filter(|answer| said(answer) == "done").count(), 1);
    assert_eq!(upstream.calls().len(), 1);
    assert_eq!(gateway.json(&["approval", "show", &id]).await[0]["state"], "used");
    assert_eq!(gateway.run(&["approval", "approve", &id]).await.code, 1);
}

#[tokio::test]
async fn only_the_right_people_in_a_browser_approve_and_each_rule_needs_one() {
    let (upstream, gateway, _) =
        rig(&format!("workspaces = ['default', 'other']\n{OWN}{LEADS}")).await;
    let token = gateway.mint("alice", &["--group", "leads", "--actor", "dora"]).await;
    let alice = gateway.client(&token);
    let (id, url) = held(&write(&alice).await);
    let path = format!("/console/approvals/{id}");
    let lead = gateway.mint("lena", LEAD).await;
    for token in [&token, &lead] {
        assert_eq!(gateway.api(token, http::Method::POST, &path, "decision=approve").await.0, 303);
    }
    let (mut lena, home) = Person::enter(&gateway, "lena", LEAD).await;
    assert_contains(&home.text, &path);
    assert_eq!(lena.post(&url, APPROVE).await.status, 403);
    let outsiders: [(_, &[&str]); 3] =
        [("bob", &[]), ("dora", LEAD), ("lena", &["--group", "leads", "--workspace", "other"])];
    for outsider in outsiders {
        let (mut person, home) = Person::enter(&gateway, outsider.0, outsider.1).await;
        assert!(!home.text.contains(&id));
        assert_eq!(person.open(&url).await.text, person.open(&format!("{url}0")).await.text);
        assert_eq!(press(&gateway, outsider, &url, APPROVE).await, 404);
    }

    // She meets her own rule, and though a lead, not the other.
    assert_eq!(press(&gateway, ("alice", LEAD), &url, APPROVE).await, 200);
    assert_eq!(press(&gateway, ("alice", LEAD), &url, APPROVE).await, 403);
    assert_eq!(held(&write(&alice).await).0, id);
    assert!(upstream.calls().is_empty());
    assert_eq!(press(&gateway, ("lena", LEAD), &url, APPROVE).await, 200);
    assert_eq!(said(&write(&alice).await), "done");
    gateway
        .record(
            json!({ "kind": "decision", "approval": id, "approver": "local:alice, local:lena" }),
        )
        .await;
}

#[tokio::test]
async fn a_sub_agent_is_held_by_the_rules_of_its_root() {
    let upstream = Mock::start().await;
    let issuer = Issuer::start().await;
    let rule = "[[rules]]\nname = 'admins'\neffect = 'approve'\nscopes = ['admin']\n";
    let gateway = Gateway::start(
        &[&*issuer.toml("corp"), &upstream.toml("up"), &allow_all(&["corp"]), rule].concat(),
    )
    .await;
    let shed =
        gateway.trade(&issuer.sign(json!({ "scope": "admin tools" })), &[("scope", "tools")]).await;
    held(&write(&gateway.client(&shed)).await);
    let prompt = gateway.client(&shed).request("prompts/get", json!({ "name": "up__open" })).await;
    assert_eq!(prompt["error"]["data"]["perpro/refusal"]["code"], "approval_required");
    assert!(
        upstream.calls().is_empty() && upstream.matching(|seen| seen.is("prompts/get")).is_empty()
    );
}

#[tokio::test]
async fn a_denial_carries_its_note_and_is_not_asked_again() {
    let (upstream, gateway, alice) = rig(LEADS).await;
    let (id, url) = held(&write(&alice).await);
    assert_eq!(
        press(
            &gateway,
            ("lena", LEAD),
            &url,
            &[("decision", "deny"), ("note", "Use the \"staging\" one.")]
        )
        .await,
        200
    );
    let answer = write(&alice).await;
    assert_eq!(refusal(&answer), "denied");
    assert_contains(said(&answer), "They said: Use the \"staging\" one.");
    assert_has(
        &gateway.record_of(&answer).await,
        json!({ "cause": "approval_denied", "approval": id, "rule": "leads" }),
    );
    assert!(gateway.json(&["approval", "list"]).await.is_empty() && upstream.calls().is_empty());
    assert_eq!(
        gateway.json(&["approval", "show", &id]).await[0]["arguments"]["text"],
        "plans-of-hers"
    );
    assert!(!gateway.stored().contains("plans-of-hers"));
}

#[tokio::test]
async fn expiry_rules_and_revocation_are_checked_when_it_runs() {
    let (upstream, mut gateway, alice) = rig(LEADS).await;
    let (id, url) = held(&write(&alice).await);
    assert_eq!(press(&gateway, ("lena", LEAD), &url, APPROVE).await, 200);
    gateway.json(&["token", "revoke", "--subject", "lena"]).await;
    assert_ne!(approved(&gateway, &alice).await, id);
    gateway.json(&["token", "revoke", "--subject", "alice"]).await;
    assert_eq!(alice.status().await, 401);

    let alice = gateway.person("alice").await;
    approved(&gateway, &alice).await;
    let toml = std::fs::read_to_string(gateway.path("perpro.toml")).unwrap();
    gateway.write(
        "perpro.toml",
        &format!("{toml}[[rules]]\nname = 'no'\neffect = 'deny'\nwhen = 'has(args.text)'\n"),
    );
    gateway.restart().await;
    assert_eq!(refusal(&write(&alice).await), "denied");

    gateway.write(
        "perpro.toml",
        &format!("approvals.expires = '5s'\n{}", toml.replace("local:leads", "local:others")),
    );
    gateway.restart().await;
    let id = approved(&gateway, &alice).await;
    until("it has expired", async || {
        gateway.json(&["approval", "show", &id]).await[0]["state"] == "expired"
    })
    .await;
    assert_ne!(held(&write(&alice).await).0, id);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn a_refusal_after_the_approval_burns_nothing_and_a_repeat_asks_nobody() {
    let (upstream, gateway, _) = rig(OWN).await;
    let alice = gateway.client(&gateway.mint("alice", &["--max-calls", "1"]).await);
    let id = approved(&gateway, &alice).await;
    assert_eq!(said(&alice.call("up__read", json!({})).await), "done");
    assert_eq!(refusal(&write(&alice).await), "budget_exhausted");
    assert_eq!(gateway.json(&["approval", "show", &id]).await[0]["state"], "approved");

    let bob =
        gateway.person("bob").await.with("idempotency-key", "0b0e5bb1-37c4-4f0e-a0f6-6f3f7a1b2c3d");
    approved(&gateway, &bob).await;
    assert_eq!(said(&write(&bob).await), "done");
    assert_eq!(refusal(&write(&bob).await), "operation_repeated");
    assert!(gateway.json(&["approval", "list"]).await.is_empty());
    assert_eq!(upstream.calls().len(), 2);
}

#[tokio::test]
async fn each_era_is_prompted_and_accepting_approves_nothing() {
    let (upstream, gateway, alice) = rig(OWN).await;
    let able = alice.able(json!({ "elicitation": { "url": {} } }));
    let (id, url) = held(&write(&alice.speaking("2025-03-26").await).await);
    let old = write(&able.speaking(OLD).await).await;
    assert_eq!(
        (&old["error"]["code"], &old["error"]["data"]["elicitations"][0]["url"]),
        (&json!(-32042), &json!(url))
    );
    assert_has(
        &write(&able).await["result"],
        json!({ "resultType": "input_required", "inputRequests": { "perpro-link": { "params": { "url": url } } } }),
    );

    let accepted = json!({ "name": "up__write", "arguments": { "text": "plans-of-hers" }, "inputResponses": { "perpro-link": { "action": "accept" } } });
    let (answer, _) = tokio::join!(able.request("tools/call", accepted), async {
        assert_eq!(gateway.json(&["approval", "list"]).await[0]["id"], id);
        assert!(upstream.calls().is_empty());
        gateway.json(&["approval", "deny", &id]).await
    });
    assert_eq!(refusal(&answer), "denied");
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn official_clients_of_both_eras_get_through() {
    let (browser, (upstream, gateway, _)) = tokio::join!(chromium(), rig(OWN));
    let clients = [
        "node tests/peers/client.mjs new",
        "node tests/peers/client.mjs old",
        ".tools/py-new/bin/python tests/peers/client.py",
        ".tools/py-old/bin/python tests/peers/client.py",
    ];
    peers::post(
        &browser.url,
        json!({ "url": gateway.console_link("alice", &[]).await, "person": "alice" }),
    )
    .await;
    let job = json!({ "url": gateway.url(), "token": gateway.mint("alice", &[]).await, "browser": browser.url, "person": "alice", "calls": [{ "name": "up__write" }] });
    for client in clients {
        assert_eq!(said(&peers::job(client, job.clone()).await["calls"][0]), "done", "{client}");
    }
    assert_eq!(upstream.calls().len(), 4);
    assert_eq!(
        column(&gateway.json(&["approval", "list", "--all"]).await.into(), "state"),
        ["used"; 4]
    );
}

#[tokio::test]
async fn a_signed_webhook_tells_of_each_request_and_requests_are_bounded() {
    for format in ["json", "slack"] {
        let (hook, upstream) = (Server::start(|_| Answer::status(200)).await, Mock::start().await);
        let settings = format!(
            "[approvals]\nmax_pending = 2\nwebhook = {{ url = '{}/hook', secret.env = 'KEY', format = '{format}' }}\n",
            hook.origin
        );
        let gateway =
            Setup::new(&[&*settings, OWN, &upstream.toml("up"), &allow_all(&["local"])].concat())
                .env("KEY", "the-signing-key")
                .start()
                .await;
        let token = gateway.mint("<!channel>", &[]).await;
        let alice = gateway.client(&token);
        let (_, url) = held(&write(&alice).await);
        held(&write(&alice).await);
        until("it is told", async || !hook.seen().is_empty()).await;
        held(&alice.call("up__write", json!({})).await);
        let sub_agent = gateway.client(&gateway.trade(&token, &[("actor", "helper")]).await);
        assert_eq!(refusal(&write(&sub_agent).await), "rate_limited");
        held(&write(&gateway.person("bob").await).await);
        until("it is told of all", async || hook.seen().len() >= 3).await;

        let told = hook.seen();
        let body = told[0].json.to_string();
        assert!(
            told.len() == 3
                && body.contains(&url)
                && !body.contains("plans-of-hers")
                && upstream.calls().is_empty()
        );
        assert_eq!(
            told[0].json["text"].as_str().is_some_and(|text| text.contains("&lt;!channel&gt;")),
            format == "slack"
        );
        let (time, signature) = told[0]
            .header("perpro-signature")
            .unwrap()
            .strip_prefix("t=")
            .unwrap()
            .split_once(",v1=")
            .unwrap();
        let expected = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, b"the-signing-key"),
            format!("{time}.{body}").as_bytes(),
        );
        assert_eq!(signature.parse::<perpro_core::Digest>().unwrap().as_bytes(), expected.as_ref());
    }
}

#[tokio::test]
async fn nothing_goes_with_an_approved_call_that_the_approver_did_not_see() {
    let (upstream, gateway, alice) = rig(OWN).await;
    approved(&gateway, &alice).await;
    let laden = json!({
        "name": "up__write", "arguments": { "text": "plans-of-hers" }, "extra": "unseen",
        "_meta": { "more": "unseen" }, "inputResponses": { "a": { "action": "accept", "content": "unseen" } },
    });
    assert_eq!(
        said(&alice.with("mcp-param-region", "unseen").request("tools/call", laden).await),
        "done"
    );
    let seen = &upstream.calls()[0];
    assert!(
        !seen.json.to_string().contains("unseen") && seen.header("mcp-param-region").is_none(),
        "{}",
        seen.json
    );
    gateway.record(json!({ "cause": "approved", "tool": "up__write" })).await;
}

#[tokio::test]
async fn an_approval_ends_with_its_context() {
    let (upstream, gateway, _) = rig(OWN).await;
    let job = async || gateway.client(&gateway.mint("alice", &["--context", "J-1"]).await);
    let id = approved(&gateway, &job().await).await;
    gateway.json(&["token", "revoke", "--context", "J-1"]).await;
    assert_ne!(held(&write(&job().await).await).0, id);
    assert!(upstream.calls().is_empty());
}
