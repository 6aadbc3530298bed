//! The admin API, and the example that uses it.

use http::Method;

use crate::support::*;

const MINTER: &str = r#"
[minters.fleet]
callers = ["dispatcher"]
subjects = ["agent-*", "dispatcher"]
groups = ["builders"]
workspaces = ["default"]
max_lifetime = "2h"
"#;

async fn rig() -> (Gateway, String) {
    let toml =
        format!("workspaces = ['default', 'other']\n{}{MINTER}", Mock::start().await.toml("up"));
    let gateway = Gateway::start(&toml).await;
    let dispatcher = gateway.mint("dispatcher", &[]).await;
    (gateway, dispatcher)
}

#[tokio::test]
async fn a_minter_mints_only_within_what_it_was_given() {
    let (gateway, dispatcher) = rig().await;
    let mint = async |token: &str, order: Value| {
        gateway.api(token, Method::POST, "/admin/tokens", order).await
    };
    let order = json!({ "subject": "agent-1", "groups": ["builders"], "context": "ENG-1", "max_calls": 3, "expires_in": 60 });
    let (status, minted) = mint(&dispatcher, order.clone()).await;
    assert_eq!(status, 201);
    assert_has(
        &minted,
        json!({ "subject": "local:agent-1", "created_by": "local:dispatcher", "mandate": { "max_calls": 3 } }),
    );
    gateway.record(json!({ "cause": "minted", "subject": "local:agent-1", "created_by": "local:dispatcher" })).await;

    let (_, api) = gateway.api("", Method::GET, "/admin/openapi.json", "").await;
    let fits = |name: &str, value: &Value| {
        jsonschema::is_valid(
            &json!({ "$ref": format!("#/components/schemas/{name}"), "components": api["components"] }),
            value,
        )
    };
    assert!(fits("Order", &order) && fits("Token", &minted) && !fits("Token", &order));
    assert!(fits("Tokens", &gateway.api(&dispatcher, Method::GET, "/admin/tokens", "").await.1));

    let beyond = [
        (json!({ "subject": "root" }), 403),
        (json!({ "subject": "corp:agent-1" }), 403),
        (json!({ "subject": "agent-1", "groups": ["admins"] }), 403),
        (json!({ "subject": "agent-1", "actors": ["bot"] }), 403),
        (json!({ "subject": "agent-1", "workspace": "other" }), 403),
        (json!({ "subject": "agent-1", "expires_in": "3h" }), 403),
        (json!({ "subject": "agent-1", "context": "" }), 400),
        (json!({ "subject": "agent-1", "max_call": 1 }), 400),
        (json!({ "subject": "agent-1", "when": "(" }), 400),
        (json!({ "context": "agent-1" }), 400),
    ];
    for (order, expected) in beyond {
        let (status, error) = mint(&dispatcher, order.clone()).await;
        assert!(status == expected && fits("Error", &error), "{order}: {status} {error}");
    }

    let own_name = mint(&dispatcher, json!({ "subject": "dispatcher" })).await.1;
    let others = [
        minted["token"].as_str().unwrap(),
        own_name["token"].as_str().unwrap(),
        &gateway.trade(&dispatcher, &[]).await,
    ];
    for token in others {
        assert_eq!(mint(token, order.clone()).await.0, 403);
        assert_eq!(gateway.api(token, Method::GET, "/admin/tokens", "").await.0, 403);
    }
    assert_eq!(gateway.json(&["token", "list"]).await.len(), 4);
}

#[tokio::test]
async fn a_minter_sees_and_revokes_only_what_it_could_have_minted() {
    let (gateway, dispatcher) = rig().await;
    let outside = [
        gateway.mint("person", &["--context", "ENG-1"]).await,
        gateway.mint("agent-1", &["--context", "ENG-1", "--workspace", "other"]).await,
    ];
    let inside = gateway.mint("agent-1", &["--context", "ENG-1"]).await;
    let child = gateway.trade(&inside, &[]).await;
    let (_, listed) =
        gateway.api(&dispatcher, Method::GET, "/admin/tokens?context=ENG-1", "").await;
    assert_eq!(column(&listed["tokens"], "subject"), ["local:agent-1"; 2]);
    assert!(!listed.to_string().contains("perpro_"));

    let revoke = async |selection: Value| {
        gateway.api(&dispatcher, Method::POST, "/admin/revocations", selection).await
    };
    let hidden = &gateway.json(&["token", "list"]).await[1]["id"];
    assert_eq!(revoke(json!({ "id": hidden })).await, revoke(json!({ "id": "absent" })).await);
    assert_eq!(revoke(json!({ "subject": "person" })).await.0, 403);
    assert_eq!(
        revoke(json!({ "context": "ENG-1" })).await.1["tokens"].as_array().unwrap().len(),
        2
    );
    assert_eq!(
        [gateway.client(&inside).status().await, gateway.client(&child).status().await],
        [401, 401]
    );
    assert_eq!(revoke(json!({ "subject": "agent-1" })).await.0, 200);
    for token in outside {
        assert_eq!(gateway.client(&token).status().await, 200);
    }
    gateway
        .record(json!({ "cause": "revoked", "kind": "token", "operator": "local:dispatcher" }))
        .await;
}

#[tokio::test]
async fn the_fleet_example_runs_on_variables_alone() {
    let token = "0123456789-0123456789-0123456789";
    let mut setup = Setup::bare()
        .env("PERPRO_TOKEN", token)
        .file("tickets.py", include_str!("../../../../examples/agent-fleet/tickets.py"));
    for line in include_str!("../../../../examples/agent-fleet/fleet.env")
        .lines()
        .filter(|line| line.starts_with("PERPRO_"))
    {
        let (name, value) = line.split_once('=').unwrap();
        setup = setup.env(name, value.trim_matches('\''));
    }
    let gateway = setup.start().await;
    let line = format!(
        "PERPRO_TOKEN={token} GATEWAY={} python3 -B examples/agent-fleet/dispatcher.py",
        gateway.origin
    );
    let printed = peers::run(&line, "").await;
    for ticket in ["ENG-1", "ENG-2", "ENG-3"] {
        for part in [
            "its own ticket: done",
            "another ticket: denied",
            "a third comment: budget_exhausted",
            "closed; its token now gets HTTP 401",
        ] {
            assert_contains(&printed, &format!("{ticket}: {part}"));
        }
        let decisions = gateway
            .records(&json!({ "kind": "decision", "subject": "local:agent", "context": ticket }))
            .await;
        assert_eq!(decisions.len(), 2);
    }
}
