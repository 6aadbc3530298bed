//! The first minutes: `init`, `check --live`, `explain`, and what editors and shells are given.

use crate::support::peers::in_repository;
use crate::support::*;

const KEYS: [&str; 14] = [
    "hunter2",
    "ghp_Zq81canaryXw7",
    "sk-canary",
    "pw-canary",
    "0f8fad5b-d9cb-469f-a165-70867728950e",
    "bearer-canary",
    "query-canary",
    "inline-canary",
    "other-canary",
    "Tiger_2024",
    "Tr0ub4dor&3",
    "V1StGXR8_Z5jdHi6B-myT",
    "qzvxkwpjrmtlbnhgfdsy",
    "whole-canary",
];

#[tokio::test]
async fn an_import_copies_no_secret_and_gives_no_server_anothers() {
    let servers = json!({
        "Git Hub": { "command": "npx", "args": ["-y", "@modelcontextprotocol/server-github"], "env": { "API_KEY": KEYS[0], "INNOCENT": KEYS[1], "LOG_LEVEL": "debug", "PORT": 80 } },
        "git.hub": { "command": "npx", "args": ["@upstash/context7-mcp", "--api-key", KEYS[2], format!("postgresql://me:{}@db/app", KEYS[3]), KEYS[4], format!("--token={}", KEYS[7])], "env": { "API_KEY": KEYS[8] } },
        "wiki": { "type": "http", "url": "https://wiki.example.com/mcp", "headers": { "Authorization": format!("Bearer {}", KEYS[5]), "X-Team": "blue" } },
        "search": { "url": format!("https://search.example.com/mcp?k={}", KEYS[6]) },
        "own": { "url": "https://own.example.com/mcp", "headers": { "X-Api-Key": "${env:MY_KEY}" } },
        "old\u{1b}[2J": { "type": "sse", "url": "https://old.example.com/sse" },
        "db": { "command": format!("npx -y db-mcp --api-key {}", KEYS[13]), "args": [format!("scott/{}@db:1521", KEYS[9]), KEYS[10], KEYS[11], format!("https://a/{}/mcp", KEYS[12]), "@scope/name@1.2.3", "PYTHONUNBUFFERED=1", "/srv/MyProjects"] },
        "off": { "command": "x", "disabled": true },
        "self": { "command": "/usr/bin/perpro", "args": ["stdio"] },
    });
    let setup = Setup::bare().file("mcp.json", &json!({ "mcpServers": servers }).to_string());
    let made = setup.run(&["init", "--from", "mcp.json"]).await;
    let toml = std::fs::read_to_string(setup.path("perpro.toml")).unwrap();
    for key in KEYS {
        assert!(
            ![&toml, &made.stdout, &made.stderr].iter().any(|text| text.contains(key)),
            "{key}: {toml}"
        );
    }
    for part in [
        r#"env = { INNOCENT = { env = "MCP_GIT_HUB_INNOCENT" }, LOG_LEVEL = "debug", PORT = "80" }"#,
        r#"secret = { env = "MCP_GIT_HUB_API_KEY" }, env = "API_KEY""#,
        r#"secret = { env = "MCP_GIT_HUB_2_API_KEY" }, env = "API_KEY""#,
        r#"["npx", "@upstash/context7-mcp", "--api-key", { env = "MCP_GIT_HUB_2_ARG_3" }"#,
        r#""@scope/name@1.2.3", "PYTHONUNBUFFERED=1", "/srv/MyProjects"]"#,
        r#"secret = { env = "MY_KEY" }, header = "X-Api-Key""#,
    ] {
        assert_contains(&toml, part);
    }
    assert_eq!(made.stderr.matches("is left out").count(), 3);
    assert!(!made.stderr.contains('\u{1b}'));

    // With the variables that it lists, and no others, the file loads.
    let again = setup.json(&["init", "--from", "mcp.json", "--config", "b.toml"]).await.remove(0);
    assert_eq!(again["upstreams"], json!(["git-hub", "db", "git-hub-2", "own", "search", "wiki"]));
    assert_eq!(setup.run(&["check"]).await.code, 1);
    let names = again["variables"].as_object().unwrap().keys();
    let set = names.fold(setup.clone(), |setup, name| setup.env(name, "https://example.com/mcp"));
    assert_eq!(set.json(&["check"]).await.len(), 6);

    let refused = setup.run(&["init"]).await;
    assert_eq!(
        (refused.code, std::fs::read_to_string(setup.path("perpro.toml")).unwrap()),
        (1, toml)
    );
}

#[tokio::test]
async fn each_clients_file_as_it_is_saved_gives_servers_that_work() {
    let (mock, files) =
        (Mock::start().await, in_repository(".tools/node_modules/.bin/mcp-server-filesystem"));
    let url = mock.entry("x").split('"').nth(1).unwrap().to_owned();
    let servers = |folder: &str, token: &str| {
        json!({
            "files": { "command": files, "args": [folder] },
            "remote": { "type": "http", "url": url, "headers": { "Authorization": format!("Bearer {token}") } },
        })
    };
    let setup = Setup::bare()
        .env("MCP_REMOTE_TOKEN", "the-real-one")
        .env("REMOTE_TOKEN", "the-real-one")
        .file("Zoë's work/a", "");
    let project = setup.path("Zoë's work").display().to_string();
    let vs_code = format!(
        "\u{feff}// mine\r\n{{\r\n  /* asked for */ \"inputs\": [],\r\n  \"servers\": {},\r\n}}\r\n",
        servers("${workspaceFolder}", "${input:token}")
    );
    let clients = [
        (
            "Application Support/claude_desktop_config.json",
            json!({ "mcpServers": servers(&project, "t") }).to_string(),
        ),
        (
            ".claude.json",
            json!({ "projects": { &project: { "mcpServers": servers(".", "${REMOTE_TOKEN}") } } })
                .to_string(),
        ),
        (
            "Zoë's work/.cursor/mcp.json",
            json!({ "mcpServers": servers(".", "${env:REMOTE_TOKEN}") }).to_string(),
        ),
        ("Zoë's work/.vscode/mcp.json", vs_code),
    ];
    for (number, (file, text)) in clients.into_iter().enumerate() {
        let config = format!("~/config {number}.toml");
        setup.write(file, &text);
        setup.json(&["init", "--from", &format!("~/{file}"), "--config", &config]).await;
        let mut desk = Desk::start(&setup, &["--config", &config]);
        assert_contains(said(&desk.call("files__list_allowed_directories").await), &project);
        desk.call("remote__read").await;
        assert_eq!(mock.calls()[number].bearer(), "the-real-one");
        desk.end().await;
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_imported_is_named_and_nothing_is_written() {
    let setup = Setup::bare();
    for (bytes, cause) in [
        (b"{\n\"servers\": canary: }".to_vec(), "mcp.json:2: this is not JSON"),
        (b"\xff\xfe{\0}\0".to_vec(), "UTF-8"),
        (Vec::new(), "no server to import"),
        (br#"{"servers":{"a":{"command":7}}}"#.to_vec(), "`a` is left out"),
        (b"[".repeat(100_000), "this is not JSON"),
    ] {
        std::fs::write(setup.path("mcp.json"), bytes).unwrap();
        let output = setup.run(&["init", "--from", "mcp.json"]).await;
        assert_contains(&output.stderr, cause);
        assert!(
            output.code == 1
                && !output.stderr.contains("canary")
                && !setup.path("perpro.toml").exists()
        );
    }
}

#[tokio::test]
async fn a_live_check_lists_reads_and_writes_and_warns_of_a_way_round() {
    let open = Mock::start().await;
    open.offer([tool("read"), tool("put\u{1b}[2J")]);
    let closed = Mock::scripted(NEW, |seen| {
        seen.header("authorization").is_none().then(|| Answer::status(401))
    })
    .await;
    let toml = [("open", &open), ("closed", &closed)]
        .map(|(name, mock)| mock.entry(name) + "credential.from = 'assertion'\n");
    let output = Setup::new(&toml.concat()).run(&["check", "--live"]).await;
    assert_eq!(output.code, 0, "{output:?}");
    assert_contains(&output.stdout, "reads   open__read\n  writes  ");
    assert_contains(&output.stderr, "`open` answers with no credential");
    assert!(!output.stderr.contains("closed") && !output.stdout.contains('\u{1b}'), "{output:?}");
}

#[tokio::test]
async fn explain_says_why_a_token_is_accepted_or_refused() {
    let (issuer, mock) = (Issuer::start().await, Mock::start().await);
    let setup = Setup::new(&[issuer.toml("corp"), mock.toml("up"), allow_all(&["corp"])].concat());
    let good = issuer.token("alice");
    let accepted =
        setup.pipe(&format!("Bearer {good}\r\n"), &["explain", "--tool", "up__read"]).await;
    assert_eq!(accepted.code, 0, "{accepted:?}");
    for part in ["accepted\n  subject     corp:alice", "allow: "] {
        assert_contains(&accepted.stdout, part);
    }

    let minted = setup.json(&["token", "create", "--subject", "bob"]).await.remove(0);
    let own = minted["token"].as_str().unwrap();
    assert_eq!(setup.pipe(own, &["explain"]).await.code, 0);
    assert_eq!(setup.pipe(own, &["explain", "--tool", "up__read"]).await.code, 1);
    setup.json(&["token", "revoke", minted["id"].as_str().unwrap()]).await;
    for (token, why) in [
        (own.to_owned(), "refused: revoked"),
        (issuer.sign(json!({ "aud": "wiki" })), "refused: wrong_audience"),
        (issuer.sign(json!({ "exp": 1 })), "refused: expired"),
        (issuer.sign(json!({ "iss": "https://else\u{9b}2J" })), r#"unverified  {"aud""#),
        ("nonsense".into(), "refused: malformed_credential"),
    ] {
        let refused = setup.pipe(&token, &["explain"]).await;
        assert_contains(&refused.stdout, why);
        assert!(
            refused.code == 1
                && !refused.stdout.contains(&token)
                && !refused.stdout.contains('\u{9b}')
        );
    }
    assert_eq!(setup.run(&["explain"]).await.code, 2);
    assert!(!setup.run(&["explain", &good]).await.stderr.contains(&good));
    assert_eq!(setup.pipe(&good, &["explain", "--group", "corp:admins"]).await.code, 2);
    assert!(mock.calls().is_empty());
}

#[tokio::test]
async fn the_schema_has_exactly_the_settings_that_are_read() {
    let schema: Value = serde_json::from_str(&Setup::bare().run(&["schema"]).await.stdout).unwrap();
    let keys = |place: &str| -> std::collections::BTreeSet<String> {
        schema
            .pointer(&format!("{place}/properties"))
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect()
    };
    // An unknown key that is like no other is answered with all the known ones.
    let known = async |toml: &str| -> Vec<String> {
        let output = Setup::new(&toml.replace('?', "zzzzzzzzzz = 1")).run(&["check"]).await;
        let help =
            output.stderr.split_once("zzzzzzzzzz: there is no such setting\n  help: use one of: ");
        help.unwrap_or_else(|| panic!("{toml}: {output:?}"))
            .1
            .lines()
            .next()
            .unwrap()
            .split(", ")
            .map(String::from)
            .collect()
    };
    let upstream = "[upstreams.a]\nurl = 'https://a/'\n";
    let mut tables = vec![(String::new(), "?".to_owned())];
    for table in
        ["tls", "otlp", "limits", "evidence", "approvals", "approvals.webhook", "operations"]
    {
        tables.push((
            format!("/properties/{}", table.replace('.', "/properties/")),
            format!("{table}.?"),
        ));
    }
    for (place, toml) in [
        ("issuer", "issuers.a.?"),
        ("issuer/properties/claims", "issuers.a.claims.?"),
        ("issuer/properties/introspection", "issuers.a.introspection.?"),
        ("issuer/properties/login", "issuers.a.login.?"),
        ("upstream", "upstreams.a.?"),
        ("upstream/properties/postgres", "upstreams.a.postgres.?"),
        ("upstream/properties/s3", "upstreams.a.s3.?"),
        ("credential", &format!("{upstream}credential.?")),
        (
            "credential/properties/oauth",
            &format!("{upstream}credential = {{ from = 'connection', oauth.? }}"),
        ),
        ("view", "views.a.?"),
        ("minter", "minters.a.?"),
        ("rule", "rules.?"),
        ("test", "tests.?"),
        ("secret", "master_key.?"),
    ] {
        tables.push((format!("/$defs/{place}"), toml.to_owned()));
    }
    for (place, toml) in tables {
        assert_eq!(keys(&place), known(&toml).await.into_iter().collect(), "{place}");
    }
    let mut of_hops = std::collections::BTreeSet::new();
    for kind in schema["$defs"]["hop"]["properties"]["kind"]["enum"].as_array().unwrap() {
        of_hops.extend(
            known(&format!(
                "{upstream}credential = {{ from = 'caller', hops = [{{ kind = {kind}, tenant = 't', scope = 's', ? }}] }}"
            ))
            .await,
        );
    }
    assert_eq!(keys("/$defs/hop"), of_hops);
}

#[tokio::test]
async fn a_terminal_gets_a_progress_bar_and_a_pipe_none() {
    let setup = Setup::new("").env("TERM", "xterm");
    setup.mint("alice", &[]).await;
    let on_terminal = [
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        env!("CARGO_BIN_EXE_perpro"),
        "evidence",
        "verify",
    ];
    let shown =
        String::from_utf8(setup.program("python3", &on_terminal).output().await.unwrap().stdout)
            .unwrap();
    assert!(shown.contains("Verifying") && shown.contains("intact"), "{shown}");
    assert_eq!(setup.run(&["evidence", "verify"]).await.stderr, "");
}
