//! The PostgreSQL source, on a real server.

use futures_util::{StreamExt, stream};

use crate::connections::link_of;
use crate::support::*;

const EXAMPLE: &str = include_str!("../../../../examples/postgres/perpro.toml");
const NOTES: &str = "SELECT body FROM notes ORDER BY id";

/// Follows the example's README, with `changes` to its configuration.
async fn example(changes: &[(&str, &str)]) -> (Database, Gateway) {
    let database = Database::start().await;
    let setup = database
        .setup(&changes.iter().fold(EXAMPLE.to_owned(), |toml, (old, new)| toml.replace(old, new)));
    let advice =
        setup.json(&["check"]).await.into_iter().find(|line| line["kind"] == "setup").unwrap();
    database
        .sql(
            &[
                advice["sql"].as_str().unwrap(),
                include_str!("../../../../examples/postgres/notes.sql"),
            ]
            .join("\n"),
        )
        .await;
    database.admit(advice["pg_hba"].as_str().unwrap()).await;
    (database, setup.start().await)
}

async fn query(client: &Client, sql: &str) -> Value {
    client.call("db__query", json!({ "sql": sql })).await
}

#[track_caller]
fn table(answer: &Value) -> Value {
    assert_eq!(answer["result"]["isError"], Value::Null, "{answer}");
    serde_json::from_str(said(answer)).unwrap()
}

async fn rows(client: &Client, sql: &str) -> Value {
    table(&query(client, sql).await)["rows"].take()
}

async fn sessions(database: &Database, condition: &str) -> String {
    database.sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'perpro%' AND {condition}")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn two_people_send_one_question_and_get_their_own_rows() {
    let (database, gateway) =
        example(&[("write = true", "max_connections = 4, max_connections_per_role = 2")]).await;
    let people = [("alice", gateway.person("alice").await), ("bob", gateway.person("bob").await)];
    stream::iter(people.iter().cycle().take(10_000))
        .for_each_concurrent(16, async |(name, client)| {
            assert_eq!(rows(client, NOTES).await, json!([[format!("for {name}")]]));
        })
        .await;
    assert_eq!(database.read("log").matches("application_name=perpro").count(), 4);
    assert_contains(
        &database.read("log"),
        "user=bob database=app application_name=perpro local:bob",
    );
    assert_eq!(
        query(&people[0].1.speaking(OLD).await, NOTES).await["result"]["_meta"]["perpro/posture"],
        "asserted"
    );
    assert_eq!(people[0].1.tools().await, ["db__list_tables", "db__describe_table", "db__query"]);

    // Each context is another owner, who must make room by closing somebody's idle connection.
    for context in ["a", "b", "c", "d", "e"] {
        let job = gateway.client(&gateway.mint("alice", &["--context", context]).await);
        assert_eq!(rows(&job, NOTES).await, json!([["for alice"]]));
    }
    until("the surplus has closed", async || sessions(&database, "true").await == "4").await;
    database.control("restart").await;
    assert_eq!(rows(&people[1].1, NOTES).await, json!([["for bob"]]));
}

#[tokio::test]
async fn no_statement_gets_anothers_rows_or_writes_through_the_read_tool() {
    let (database, gateway) = example(&[]).await;
    database.sql("CREATE FUNCTION add() RETURNS int LANGUAGE sql AS $$ INSERT INTO notes (body) VALUES ('x') RETURNING 1 $$;
        CREATE PROCEDURE keep() LANGUAGE plpgsql AS $$ BEGIN COMMIT; PERFORM add(); COMMIT; END $$").await;
    let alice = gateway.person("alice").await;
    let as_bob = [
        "SELECT body FROM notes WHERE (SELECT set_config('role', 'bob', true)) IS NOT NULL",
        "SELECT set_config('session_authorization', 'bob', false)",
        "SET ROLE bob",
        "SET SESSION AUTHORIZATION bob",
        "DO $$ BEGIN SET ROLE bob; RAISE '%', (SELECT body FROM notes); END $$",
        "SELECT 1; SET ROLE bob; SELECT body FROM notes",
        "COPY notes TO STDOUT",
        "COPY notes FROM STDIN",
    ];
    let writes = [
        "INSERT INTO notes (body) VALUES ('x')",
        "WITH gone AS (DELETE FROM notes RETURNING 1) SELECT * FROM gone",
        "SELECT add()",
        "CALL keep()",
        "COMMIT; DELETE FROM notes",
        "SELECT set_config('transaction_read_only', 'off', true), add()",
        "SELECT set_config('transaction_read_only', NULL, true), add()",
        "DO $$ BEGIN SET TRANSACTION READ WRITE; PERFORM add(); END $$",
        "DO $$ BEGIN COMMIT; PERFORM add(); END $$",
        "EXPLAIN ANALYZE DELETE FROM notes",
        "ALTER ROLE alice PASSWORD 'x'",
    ];
    let attempts = as_bob
        .iter()
        .flat_map(|sql| [("db__query", sql), ("db__execute", sql)])
        .chain(writes.iter().map(|sql| ("db__query", sql)));
    for (tool, sql) in attempts {
        let answer = alice.call(tool, json!({ "sql": sql })).await;
        assert!(
            answer["result"]["isError"] == true && !answer.to_string().contains("for bob"),
            "{sql}: {answer}"
        );
        assert_eq!(rows(&alice, NOTES).await, json!([["for alice"]]), "after {sql}");
    }
    let process = rows(&alice, "SELECT pg_backend_pid()").await;
    for sql in [
        "SET ROLE perpro_people",
        "SET row_security = off",
        "SET search_path = ''",
        "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE",
        "CREATE TEMP TABLE notes AS SELECT 1 AS id, 'left' AS body",
        "SELECT pg_advisory_lock(1)",
        "BEGIN",
        "COMMIT",
        "PREPARE left_over AS SELECT 1",
    ] {
        table(&alice.call("db__execute", json!({ "sql": sql })).await);
        query(&alice, sql).await;
        let state = "SELECT current_user, (SELECT body FROM notes), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'), (SELECT count(*) FROM pg_prepared_statements), current_setting('transaction_read_only')";
        assert_eq!(
            rows(&alice, state).await,
            json!([["alice", "for alice", "0", "0", "on"]]),
            "after {sql}"
        );
    }
    assert_eq!(rows(&alice, "SELECT pg_backend_pid()").await, process, "that was one connection");
    assert_eq!(database.sql("SELECT count(*) FROM notes").await, "2");
    assert_contains(
        &database.read("log"),
        "alice [perpro local:alice] ERROR:  permission denied to set role",
    );
}

#[tokio::test]
async fn values_are_exact_and_listings_show_only_what_may_be_read() {
    let (database, gateway) = example(&[]).await;
    let alice = gateway.person("alice").await;
    let sql = r#"SELECT $1::numeric, $2::bigint, $3::timestamptz, $4::text[], $5::jsonb, $6::bytea, $7::int, $8::int[], $9::jsonb[], 'NaN'::float8, 0.1::float8, true, '1 day'::interval, '[0:0]={1}'::int[], $10::text"#;
    let params = r#"[0.10000000000000000001, 9223372036854775807, "2027-01-04T12:00:00.123456+01:00", ["a,b", null, "NULL", "\"\\ é", ""], [12345678901234567890123], "\\x00ff", null, [[1,2],[3,null]], [{"a":"}"}], "'; DROP TABLE notes; --"]"#;
    let answer = alice
        .call_verbatim("db__query", &format!(r#"{{"sql":{},"params":{params}}}"#, json!(sql)))
        .await
        .last()
        .await;
    assert_contains(
        said(&answer),
        r#""rows":[["0.10000000000000000001","9223372036854775807","2027-01-04 11:00:00.123456+00",["a,b",null,"NULL","\"\\ é",""],[12345678901234567890123],"\\x00ff",null,[[1,2],[3,null]],[{"a": "}"}],"NaN",0.1,true,"P1D","[0:0]={1}","'; DROP TABLE notes; --"]]"#,
    );
    assert_eq!(table(&answer)["columns"][3]["type"], "text[]");
    assert_contains(said(&query(&alice, "SELECT '\0'").await), "NUL");
    database.sql("CREATE DOMAIN doc AS jsonb").await;
    let json =
        json!({ "sql": "SELECT $1::jsonb, $2::doc, $3::jsonb[]", "params": ["123", [], ["1"]] });
    assert_eq!(table(&alice.call("db__query", json.clone()).await)["rows"][0], json["params"]);

    database.sql("CREATE TABLE hidden (a int); CREATE TABLE pay (name text, amount int); GRANT SELECT (name) ON pay TO alice").await;
    let listed = table(&alice.call("db__list_tables", json!({})).await);
    assert_eq!(
        listed["rows"],
        json!([["public", "notes", "table", null], ["public", "pay", "table", null]])
    );
    let describe = async |name| {
        alice.call("db__describe_table", json!({ "table": name })).await["result"].take()
    };
    assert_eq!(
        table(&json!({ "result": describe("public.pay").await }))["rows"],
        json!([["public", "name", "text", true, false, null]])
    );
    assert_eq!(describe("hidden").await, describe("absent").await);
    assert_eq!(describe("hidden").await["isError"], true);
}

#[tokio::test]
async fn caps_say_when_they_cut_and_large_results_come_in_parts() {
    let (_database, gateway) =
        example(&[("write = true", "write = true, max_rows = 100000, max_bytes = 8000000")]).await;
    let alice = gateway.person("alice").await;
    let series = |count: u32| format!("SELECT n, 'row \"' || n FROM generate_series(1, {count}) n");
    for client in
        [alice.clone(), alice.with("accept", "text/event-stream"), alice.speaking(OLD).await]
    {
        let reply = client
            .open(
                "tools/call",
                json!({ "name": "db__query", "arguments": { "sql": series(100_000) } }),
            )
            .await;
        assert_eq!(reply.header("content-length"), None);
        let answer = reply.last().await;
        assert_has(&table(&answer), json!({ "row_count": 100_000, "truncated": false }));
        assert_eq!(table(&answer)["rows"][99_999], json!([100_000, "row \"100000"]));
        assert_eq!(answer["result"]["_meta"]["perpro/posture"], "asserted");
    }
    assert_has(
        &table(&query(&alice, &series(100_001)).await),
        json!({ "row_count": 100_000, "truncated": true, "truncated_by": "max_rows" }),
    );
    let wide = "SELECT repeat('x', n * n * 1000000) FROM generate_series(1, 9) n";
    for tool in ["db__query", "db__execute"] {
        assert_has(
            &table(&alice.call(tool, json!({ "sql": wide })).await),
            json!({ "row_count": 2, "truncated_by": "max_bytes" }),
        );
    }
    let late = query(&alice, "SELECT n, 1 / (90000 - n) FROM generate_series(1, 90000) n").await;
    assert_eq!(late["result"]["isError"], true);
    assert_contains(late["result"]["content"][1]["text"].as_str().unwrap(), "division by zero");
}

#[tokio::test]
async fn a_statement_is_stopped_at_the_server_and_a_commit_is_reported() {
    let (database, gateway) = example(&[]).await;
    // The trigger holds the commit, cancelled or not, for as long as the test holds the gate shut.
    database.sql("CREATE TABLE gate AS SELECT false AS open; GRANT SELECT ON gate TO PUBLIC;
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN WHILE NOT (SELECT open FROM gate) LOOP BEGIN PERFORM pg_sleep(0.5); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON notes INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()").await;
    let alice = gateway.person("alice").await;
    let leave = async |tool, sql: &str, running: &str| {
        let running = format!("state = 'active' AND query LIKE '{running}'");
        tokio::select! {
            answer = alice.call(tool, json!({ "sql": sql })) => panic!("{answer}"),
            () = until("it runs", async || sessions(&database, &running).await == "1") => {}
        }
    };
    leave("db__query", "SELECT pg_sleep(1000)", "%sleep%").await;
    until("it is cancelled", async || {
        database.read("log").contains("canceling statement due to user request")
    })
    .await;
    leave("db__execute", "INSERT INTO notes (body) SELECT pg_sleep(1000)::text", "%sleep%").await;
    gateway.record(json!({ "tool": "db__execute", "outcome": "cancelled", "write": "none" })).await;
    leave("db__execute", "INSERT INTO notes (body) VALUES ('late')", "COMMIT").await;
    database.sql("UPDATE gate SET open = true").await;
    gateway
        .record(json!({ "tool": "db__execute", "outcome": "completed", "write": "committed" }))
        .await;
    assert_eq!(rows(&alice, NOTES).await, json!([["for alice"], ["late"]]));

    let written = alice
        .call(
            "db__execute",
            json!({ "sql": "UPDATE notes SET body = $1 RETURNING owner", "params": ["new"] }),
        )
        .await;
    assert_has(&table(&written), json!({ "rows_affected": 2, "rows": [["alice"], ["alice"]] }));
    assert_contains(
        said(
            &alice
                .call(
                    "db__execute",
                    json!({ "sql": "INSERT INTO notes (owner, body) VALUES ('bob', '')" }),
                )
                .await,
        ),
        "row-level security",
    );
    gateway.record(json!({ "cause": "tool_error", "write": "none" })).await;

    let brief = database
        .setup(&EXAMPLE.replace("[upstreams.db]", "[upstreams.db]\ntimeout = '2s'"))
        .start()
        .await;
    let (bob, stubborn) = (
        brief.person("bob").await,
        "DO $$ BEGIN SET client_connection_check_interval = 0; LOOP BEGIN PERFORM pg_sleep(1000); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$",
    );
    let held = json!({ "sql": "DECLARE c CURSOR WITH HOLD FOR SELECT pg_sleep(1000)" });
    let answers = tokio::join!(query(&bob, stubborn), bob.call("db__execute", held));
    for answer in [answers.0, answers.1] {
        assert_contains(said(&answer), "longer than 2s");
    }
    until("it has ended", async || sessions(&database, "state = 'active'").await == "0").await;
}

#[tokio::test]
async fn nobody_logs_in_as_a_role_that_is_not_theirs() {
    let issuer = Issuer::start().await;
    let roles = "\"local:root\" = \"admin\", \"local:eve\" = \"p_eve\" }\nrole_template = { corp = 'p_{login}' }\n".to_owned() + &issuer.toml("corp");
    let (database, gateway) =
        example(&[("\"local:bob\" = \"bob\" }", &roles), ("[\"local\"]", "['local', 'corp']")])
            .await;
    database.sql("GRANT postgres TO admin; CREATE ROLE p_all LOGIN BYPASSRLS IN ROLE perpro_people; CREATE ROLE p_ann LOGIN IN ROLE perpro_people").await;
    let person =
        |subject, login| gateway.client(&issuer.sign(json!({ "sub": subject, "login": login })));
    assert_eq!(rows(&person("1", json!("ann")), "SELECT session_user").await, json!([["p_ann"]]));
    let logins = || database.read("log").matches("connection received: host=127").count();
    let before = logins();
    for caller in [
        person("2", json!("ann")),
        person("3", json!("eve")),
        person("4", json!("a".repeat(62))),
        person("5", json!("ann\0")),
        person("6", Value::Null),
        gateway.person("mallory").await,
    ] {
        let answer = query(&caller, NOTES).await;
        assert_eq!(refusal(&answer), "credential_unavailable");
        assert_eq!(gateway.record_of(&answer).await["cause"], "unmapped_subject");
    }
    assert_eq!(logins(), before);
    assert_eq!(refusal(&query(&person("7", json!("Ann")), NOTES).await), "credential_unavailable");
    assert_eq!(
        gateway.record_of(&query(&person("8", json!("all")), NOTES).await).await["cause"],
        "superuser"
    );
    let root = gateway.mint("root", &[]).await;
    assert_eq!(
        gateway.record_of(&query(&gateway.client(&root), NOTES).await).await["cause"],
        "superuser"
    );
    assert_contains(
        &gateway.pipe(&root, &["check", "--live"]).await.stdout,
        "FAILED: cannot log in as admin",
    );

    // A connection ends with its caller's token, and with a revocation.
    let brief = gateway.client(&gateway.mint("alice", &["--expires", "5s"]).await);
    query(&brief, NOTES).await;
    gateway.json(&["token", "revoke", "--subject", "corp:1"]).await;
    until("all have closed", async || sessions(&database, "true").await == "0").await;
}

#[tokio::test]
async fn a_person_can_link_their_own_password() {
    let (database, gateway) =
        example(&[("\"certificate\"", "'connection'"), ("ca_cert", "#"), ("ca_key", "#")]).await;
    database
        .sql("ALTER ROLE alice PASSWORD 'alice''s own'; ALTER ROLE bob PASSWORD 'bob''s own'")
        .await;
    for (name, expected) in [("alice", Some("for alice")), ("bob", None)] {
        let (client, (mut person, _)) =
            (gateway.person(name).await, Person::enter(&gateway, name, &[]).await);
        let page = person.open(&link_of(&query(&client, NOTES).await)).await;
        person.submit(&page, &[("action", "key"), ("key", "alice's own")]).await;
        match expected {
            Some(body) => assert_eq!(rows(&client, NOTES).await, json!([[body]])),
            None => assert_eq!(refusal(&query(&client, NOTES).await), "credential_unavailable"),
        }
    }
    assert_eq!(
        query(&gateway.person("alice").await, NOTES).await["result"]["_meta"]["perpro/posture"],
        "connected"
    );
}

#[tokio::test]
async fn a_login_that_could_be_shared_by_accident_does_not_load() {
    let cases = [
        ("{ from = 'shared', secret.env = 'PATH' }", "a login of each caller's own"),
        ("{ from = 'connection' }", "gives nobody a role"),
        ("{ from = 'connection', roles = { 'local:a' = 'postgres' } }", "cannot have this role"),
        ("{ from = 'connection', role_template.local = '{sub}' }", "a prefix of its own"),
        (
            "{ from = 'connection', role_template = { local = 'p_{sub}', corp = 'p_x_{sub}' } }",
            "could give the same role",
        ),
    ];
    for (credential, cause) in cases {
        let toml = format!(
            "[issuers.corp]\nurl = 'http://127.0.0.1:1'\n[upstreams.db]\npostgres = {{ host = 'localhost', database = 'app' }}\ncredential = {credential}"
        );
        assert_contains(&Setup::new(&toml).run(&["check"]).await.stderr, cause);
    }
}
