//! The two commands that need no configuration.

use crate::support::*;

#[tokio::test]
async fn the_demo_shows_every_scene_and_exits() {
    let output = Setup::bare().run(&["demo"]).await;
    assert_eq!(output.code, 0, "{output:?}");
    let scenes = [
        "Alice (eng):    tracker__search_issues, tracker__create_issue\n",
        "Bob (support):  tracker__search_issues\n",
        "SEC-2, \"Rotate the staging key\", filed by corp:alice",
        "Objective     Report the leaked staging key",
        "deny, no_rule",
        "deny, wrong_audience",
        "deny, expired",
        "approve, approval_pending",
        "deny, budget_exhausted",
        "The evidence is intact",
    ];
    for scene in scenes {
        assert_contains(&output.stdout, scene);
    }
}

#[tokio::test]
async fn serve_wraps_one_command_and_prints_what_to_paste() {
    let command = peers::command(".tools/node_modules/.bin/mcp-server-filesystem .");
    let gateway = Setup::bare()
        .file("hello.txt", "hello")
        .start_with(&["serve", "--", &command[0], &command[1]])
        .await;
    gateway.logs("Ctrl-C stops").await;
    let log = gateway.log();
    let pasted: Value =
        serde_json::from_str(log.lines().find(|line| line.contains("mcpServers")).unwrap())
            .unwrap();
    let server = &pasted["mcpServers"]["server"];
    let token =
        server["headers"]["Authorization"].as_str().unwrap().strip_prefix("Bearer ").unwrap();

    let calls =
        [json!({ "name": "read_text_file", "arguments": { "path": gateway.path("hello.txt") } })];
    let job = json!({ "url": server["url"], "token": token, "calls": calls });
    assert_eq!(
        said(&peers::job("node tests/peers/client.mjs old", job).await["calls"][0]),
        "hello"
    );
    assert_eq!(gateway.client("nonsense").status().await, 401);
    assert!(gateway.person("somebody-else").await.tools().await.is_empty());
    gateway
        .record(json!({ "kind": "decision", "tool": "server__read_text_file", "access": "read" }))
        .await;

    let absent = Setup::bare().run(&["serve", "--", "no-such-program"]).await;
    assert_eq!(absent.code, 1);
    assert_contains(&absent.stderr, "there is no program `no-such-program`");
}
