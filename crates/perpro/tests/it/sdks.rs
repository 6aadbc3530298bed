//! The official clients call the official servers, with tokens from a real provider.

use crate::support::peers::{self, Peer, Provider, stdio};
use crate::support::*;

const CLIENTS: [(&str, &str); 4] = [
    ("node tests/peers/client.mjs old", OLD),
    ("node tests/peers/client.mjs new", NEW),
    (".tools/py-old/bin/python tests/peers/client.py", OLD),
    (".tools/py-new/bin/python tests/peers/client.py", NEW),
];

const RULES: &str = r#"
[[rules]]
name = "engineers"
effect = "allow"
groups = ["corp:eng"]

[[rules]]
name = "no-writing"
effect = "deny"
tools = ["files__write_file"]

[[rules]]
name = "no-swearing"
effect = "deny"
tools = ["*__echo"]
when = 'has(args.message) && args.message == "darn"'
"#;

fn call(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

#[tokio::test]
async fn official_clients_call_filesystem_git_and_everything() {
    let setup = Setup::bare().file("hello.txt", "héllo");
    let folder = setup.path("").display().to_string();
    peers::run(&format!("git init --quiet {folder}"), "").await;
    let (provider, everything) =
        (Provider::start().await, Peer::start("node tests/peers/everything.mjs").await);
    let toml = [
        provider.toml("corp"),
        stdio("files", &format!(".tools/node_modules/.bin/mcp-server-filesystem {folder}")),
        stdio("git", &format!(".tools/py-new/bin/mcp-server-git --repository {folder}")),
        stdio("piped", ".tools/node_modules/.bin/mcp-server-everything stdio"),
        everything.toml("every"),
        RULES.into(),
    ];
    let gateway = setup.file("perpro.toml", &toml.concat()).start().await;
    let (alice, bob) = (provider.token("alice", "").await, provider.token("bob", "").await);
    let starts = ["files", "git", "piped", "every"]
        .map(|name| gateway.client(&alice).below(&format!("/{name}")));
    for upstream in starts {
        assert!(!upstream.tools().await.is_empty());
    }
    let calls = [
        call("files__read_text_file", json!({ "path": gateway.path("hello.txt") })),
        call("git__git_status", json!({ "repo_path": folder })),
        call("every__echo", json!({ "message": "over HTTP" })),
        call("piped__echo", json!({ "message": "over stdio" })),
        call("every__trigger-long-running-operation", json!({ "duration": 0.6, "steps": 3 })),
        call("every__echo", json!({ "message": "darn" })),
        call("files__write_file", json!({ "path": gateway.path("new.txt"), "content": "x" })),
    ];

    for (client, version) in CLIENTS {
        let report =
            peers::job(client, json!({ "url": gateway.url(), "token": alice, "calls": calls }))
                .await;
        assert_eq!(report["protocolVersion"], version, "{client}");
        let (listed, done) = (report["tools"].as_array().unwrap(), &report["calls"]);
        assert!(
            calls[..6].iter().all(|call| listed.contains(&call["name"])),
            "{client}: {listed:?}"
        );
        assert!(!listed.contains(&calls[6]["name"]));
        assert_eq!(said(&done[0]), "héllo");
        assert_eq!(done[0]["result"]["structuredContent"]["content"], "héllo");
        assert_contains(said(&done[1]), "hello.txt");
        assert_eq!((said(&done[2]), said(&done[3])), ("Echo: over HTTP", "Echo: over stdio"));
        assert_eq!(done[4]["progress"][0].as_f64(), Some(1.0), "{client}: {}", done[4]);
        assert_eq!(refusal(&done[5]), "denied");
        assert_eq!(done[6]["error"]["code"], -32602);
    }
    assert!(!gateway.path("new.txt").exists());
    let decisions = gateway
        .records(&json!({ "kind": "decision", "subject": "corp:alice", "rule": "engineers" }))
        .await;
    assert_eq!(decisions.len(), 5 * CLIENTS.len());

    let report = peers::job(
        CLIENTS[1].0,
        json!({ "url": gateway.url(), "token": bob, "calls": [calls[0]] }),
    )
    .await;
    assert_has(&report, json!({ "tools": [] }));
    assert_eq!(report["calls"][0]["error"]["code"], -32602);
}

#[tokio::test]
async fn official_clients_call_servers_of_both_sdks_and_eras() {
    let servers = [
        ("ts", Peer::start("node tests/peers/server.mjs").await),
        ("py2", Peer::start(".tools/py-new/bin/python tests/peers/server.py").await),
        ("py1", Peer::start(".tools/py-old/bin/python tests/peers/server.py").await),
    ];
    let toml: String = servers.iter().map(|(name, server)| server.toml(name)).collect();
    let (gateway, alice) =
        Gateway::for_alice(&(toml + &stdio("piped", "node tests/peers/server.mjs --stdio"))).await;
    let (names, token) = (["ts", "py2", "py1", "piped"], gateway.mint("alice", &[]).await);
    for name in names {
        assert!(!alice.below(&format!("/{name}")).tools().await.is_empty());
    }
    let mut calls: Vec<_> =
        names.iter().map(|name| call(&format!("{name}__count"), json!({ "steps": 3 }))).collect();
    calls.push(call("ts__locate", json!({ "region": " Zürich" })));

    for (client, _) in CLIENTS {
        let report = peers::job(
            client,
            json!({ "url": gateway.url() + "/", "token": token, "calls": calls }),
        )
        .await;
        let done = report["calls"].as_array().unwrap();
        for counted in &done[..4] {
            assert_eq!(
                (said(counted), counted["progress"][0].as_f64()),
                ("counted 3", Some(1.0)),
                "{client}"
            );
        }
        assert_eq!(said(&done[4]), " Zürich", "{client}");
    }
}
