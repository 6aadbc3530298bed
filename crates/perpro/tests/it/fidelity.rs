//! Any JSON arrives as it was sent, in both directions.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::*;

/// JSON as text, since a value would round its numbers and forget its escapes.
fn json_text() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "null|true|false|9223372036854775807|0\\.10000000000000000001|-0",
        r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,3})?",
        r#""([^"\\\x00-\x1f]|[a-z ]|\\["\\/bfnrt]|\\u00[0-9a-fA-F]{2}|\\ud83d\\ude00){0,12}""#,
    ];
    leaf.prop_recursive(5, 48, 6, |inner| {
        let members =
            prop::collection::btree_map("[a-zé_]{0,5}", inner.clone(), 0..6).prop_map(|members| {
                let members: Vec<_> = members
                    .iter()
                    .rev()
                    .map(|(key, value)| format!("\"{key}\" :\t{value}"))
                    .collect();
                format!("{{{}}}", members.join(","))
            });
        prop_oneof![
            members,
            prop::collection::vec(inner, 0..6).prop_map(|items| format!("[ {}]", items.join(", ")))
        ]
    })
}

#[tokio::test]
async fn arguments_and_results_arrive_unchanged_in_every_pairing() {
    let mut seeded = TestRunner::deterministic();
    for server in [NEW, OLD] {
        let upstream = Mock::scripted(server, move |seen| {
            // The body is cut as text: its numbers may fit no parser's types.
            let between = |start, end| Some(seen.body.split_once(start)?.1.split_once(end)?.0);
            let (value, id) = (between(r#"{"BEGIN":"#, r#","END""#)?, between(r#""id":"#, ",")?);
            let result = format!(
                r#"{{"content":[],"structuredContent":{{"v":{value}}},"novel":{value},"_meta":{{"vendor":{value}}}}}"#
            );
            let answer = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
            Some(match server {
                NEW => Answer::json(200, answer),
                _ => Answer::text(200, "text/event-stream", format!("data: {answer}\n\n")),
            })
        });
        let upstream = upstream.await;
        let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
        for client in [alice.speaking(NEW).await, alice.speaking(OLD).await] {
            for round in 0..150 {
                let value = json_text().new_tree(&mut seeded).unwrap().current();
                // Large values go out as parts of their own.
                let value = if round % 30 == 0 {
                    format!(r#"[{value},"{}"]"#, "é".repeat(9000))
                } else {
                    value
                };
                let sent = format!(r#"{{"BEGIN":{value},"END":0}},"novel":{value}"#);
                let answer = client.call_verbatim("up__read", &sent).await.text().await.unwrap();
                assert_contains(&upstream.seen().pop().unwrap().body, &sent);
                assert_contains(
                    &answer,
                    &format!(
                        r#""structuredContent":{{"v":{value}}},"novel":{value},"_meta":{{"vendor":{value},"#
                    ),
                );
            }
        }
    }
}
