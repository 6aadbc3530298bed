//! Runs the configurations and commands of the README and the manual.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use regex::Regex;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::peers::in_repository;
use crate::support::*;

/// `scripts/check-install` runs those that build, and `.ci/run` the scripts.
const RUN_ELSEWHERE: [&str; 3] = ["cargo ", "scripts/test", "scripts/bench"];

fn pages() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(in_repository("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut names: Vec<_> = docs.filter(|name| name.ends_with(".md")).collect();
    names.extend(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(String::from));
    names
        .into_iter()
        .map(|name| (std::fs::read_to_string(in_repository(&name)).unwrap(), name))
        .map(|(text, name)| (name, text))
        .collect()
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn found(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn inline(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            format!(
                "{{ {} }}",
                members
                    .iter()
                    .map(|(key, value)| format!("{key:?} = {}", inline(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        plain => plain.to_string(),
    }
}

/// Most examples are parts of a file. This adds what they refer to.
fn completed(mut config: Value) -> Value {
    let or = |place: &mut Value, value: Value| {
        *place = if place.is_null() { value } else { place.take() }
    };
    for issuer in ["corp", "ci"] {
        or(&mut config["issuers"][issuer]["url"], json!(format!("https://{issuer}.example.com/")));
    }
    for name in ["tracker", "files", "git", "search"] {
        let upstream = &mut config["upstreams"][name];
        or(&mut upstream["credential"], json!({ "from": "none" }));
        if upstream.as_object().unwrap().len() == 1 {
            upstream["url"] = json!("https://example.com/mcp");
        }
    }
    or(&mut config["workspaces"], json!(["default", "acme"]));
    let readme = std::fs::read_to_string(in_repository("README.md")).unwrap();
    or(
        &mut config["rules"],
        toml::from_str::<Value>(blocks(&readme, "toml")[0]).unwrap()["rules"].take(),
    );
    config
}

#[tokio::test]
async fn every_configuration_passes_check_and_fits_the_schema() {
    let schema = jsonschema::validator_for(
        &serde_json::from_str(include_str!("../../perpro.schema.json")).unwrap(),
    )
    .unwrap();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let (certificate, mut count) = (authority.self_signed(&key).unwrap().pem(), 0);
    for (page, text) in pages() {
        for block in blocks(&text, "toml") {
            let config = completed(toml::from_str(block).unwrap());
            assert_eq!(
                schema.validate(&config).map_err(|error| error.to_string()),
                Ok(()),
                "{page}"
            );
            let toml: String = config
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| format!("{key} = {}\n", inline(value)))
                .collect();
            let mut setup =
                Setup::new(&toml).file("search.key", "k").file("old.key", &"o".repeat(32));
            for (files, content) in [
                (["ca.pem", "db-ca.pem"], &certificate),
                (["ca.key", "client.pem"], &key.serialize_pem()),
            ] {
                files.iter().for_each(|file| setup.write(file, content));
            }
            for variable in found(r#"env = "(\w+)""#, block) {
                setup = setup.env(&variable, "postgres://user:password@host/database");
            }
            let output = setup.run(&["check"]).await;
            assert_eq!(output.code, 0, "{page}: {block}{output:?}");
            count += 1;
        }
    }
    assert!(count >= 28);
    assert!(!schema.is_valid(
        &json!({ "upstreams": { "a": { "credential": { "from": "shared", "secret": "s" } } } })
    ));
}

/// With `perpro` on its path, and a `uvx` that starts the pinned server whatever it is asked for.
fn installed(setup: Setup) -> Setup {
    setup.write(
        "bin/uvx",
        &format!("#!/bin/sh\nexec '{}'\n", in_repository(".tools/py-new/bin/mcp-server-git")),
    );
    std::fs::set_permissions(setup.path("bin/uvx"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink(env!("CARGO_BIN_EXE_perpro"), setup.path("bin/perpro")).unwrap();
    setup.write(
        ".cursor/mcp.json",
        r#"{ "mcpServers": { "git": { "command": "uvx", "args": ["mcp-server-git"] } } }"#,
    );
    let path = format!("{}:{}", setup.path("bin").display(), std::env::var("PATH").unwrap());
    setup.env("PATH", &path)
}

/// It must succeed. A server is stopped once it listens.
async fn shell(setup: &Setup, line: &str) {
    let mut child = setup
        .program("bash", &["-c", line])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut lines, mut log) =
        (BufReader::new(child.stderr.take().unwrap()).lines(), String::new());
    while let Some(said) = tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap()
    {
        if said.contains("listening on ") {
            rustix::process::kill_process(
                rustix::process::Pid::from_raw(child.id().unwrap() as i32).unwrap(),
                rustix::process::Signal::TERM,
            )
            .unwrap();
        }
        log += &said;
    }
    assert!(child.wait().await.unwrap().success(), "{line}: {log}");
}

/// The README's gateway, with a call that waits for approval.
async fn scene(issuer: &Issuer, mock: &Mock) -> Gateway {
    mock.offer([tool("search_issues"), tool("create_issue")]);
    let hold = "[[rules]]\nname = 'hold'\neffect = 'approve'\ntools = ['tracker__create_issue']\n";
    let toml = [
        issuer.toml("corp"),
        mock.toml("tracker"),
        "pin = true\n".into(),
        mock.toml("git"),
        allow_all(&["corp", "local"]),
        hold.into(),
    ];
    let setup = installed(Setup::new(&toml.concat())).file("token.txt", &issuer.token("alice"));
    for step in ["diff", "accept"] {
        setup.json(&["tools", step]).await;
    }
    setup.start().await
}

#[tokio::test]
async fn every_command_succeeds() {
    let (issuer, mock, mut count) = (Issuer::start().await, Mock::start().await, 0);
    for (page, text) in pages().into_iter().filter(|(_, text)| !blocks(text, "sh").is_empty()) {
        let (gateway, empty) = (scene(&issuer, &mock).await, installed(Setup::bare()));
        let alice = gateway.client(&issuer.token("alice"));
        for block in blocks(&text, "sh") {
            let setup = if page.contains("getting-started") || block.contains("perpro init") {
                &empty
            } else {
                &*gateway
            };
            if block.starts_with("export ") {
                shell(&empty, &format!("{block}perpro check | grep wiki")).await;
                continue;
            }
            for line in block
                .replace("\\\n", "")
                .lines()
                .filter(|line| !RUN_ELSEWHERE.iter().any(|start| line.starts_with(start)))
            {
                count += 1;
                let mut line = line
                    .replace("https://mcp.example.com", &gateway.origin)
                    .replace("curl ", "curl --fail ");
                if line.contains("token revoke ID") {
                    let minted = gateway.json(&["token", "create", "--subject", "ci"]).await;
                    line = line.replace("ID", minted[0]["id"].as_str().unwrap());
                } else if line.contains("--created-by") {
                    gateway.mint("ci", &[]).await;
                    line =
                        line.replace("local:dispatcher", Desk::user().trim_start_matches("local:"));
                } else if line.contains(" ID") || line.contains(" CALL") {
                    let held =
                        alice.call("tracker__create_issue", json!({ "number": count })).await;
                    let id = |key: &str| {
                        held["result"]["_meta"]["perpro/refusal"][key].as_str().unwrap()
                    };
                    line = line.replace("ID", id("approval")).replace("CALL", id("call"));
                }
                shell(setup, &line).await;
            }
        }
    }
    assert!(count >= 35, "{count}");
}

#[tokio::test]
async fn every_entry_for_a_client_lists_tools() {
    let (issuer, mock) = (Issuer::start().await, Mock::start().await);
    let (gateway, page) =
        (scene(&issuer, &mock).await, include_str!("../../../../docs/clients.md"));
    assert_eq!(blocks(page, "json").len(), 3);
    for block in blocks(page, "json") {
        let block = block
            .replace("https://mcp.example.com", &gateway.origin)
            .replace("TOKEN\" }", &format!("{}\" }}", issuer.token("alice")));
        let file: Value = serde_json::from_str(&block).unwrap();
        let entry = file["mcpServers"].as_object().unwrap().values().next().unwrap();
        let listed = match entry["url"].as_str() {
            Some(url) => {
                let header = entry["headers"]["Authorization"].as_str().unwrap();
                Client::new(url.into(), header.strip_prefix("Bearer ").unwrap())
                    .request("tools/list", json!({}))
                    .await
            }
            None => {
                let env = entry["env"].as_object().into_iter().flatten();
                let setup = env.fold(Setup::clone(&gateway), |setup, (name, value)| {
                    setup.env(name, value.as_str().unwrap())
                });
                let words: Vec<_> = entry["args"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|word| word.as_str().unwrap())
                    .collect();
                Desk::start(&setup, words.strip_prefix(&["stdio"]).unwrap())
                    .request("tools/list", json!({}))
                    .await
            }
        };
        assert_contains(&listed.to_string(), "tracker__search_issues");
    }
}

#[test]
fn every_link_and_every_test_that_is_named_exists() {
    for (page, text) in pages() {
        for link in found(r"\]\(([^):]+)\)", &text) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let here = std::path::PathBuf::from(in_repository(&page));
            let target = if file.is_empty() { here } else { here.with_file_name(file) };
            assert!(target.exists(), "{page}: {link}");
            let headings = || found(r"(?m)^#+ (.*)", &std::fs::read_to_string(&target).unwrap());
            let slug = |heading: &String| {
                heading.to_lowercase().replace(['\'', ',', '`'], "").replace(' ', "-")
            };
            assert!(
                anchor.is_empty() || headings().iter().any(|heading| slug(heading) == anchor),
                "{page}: {link}"
            );
        }
        for test in found(r"`([a-z_]+::[a-z_0-9]{20,})`", &text) {
            let (file, name) = test.split_once("::").unwrap();
            let source = std::fs::read_to_string(in_repository(&format!(
                "crates/perpro/tests/it/{file}.rs"
            )))
            .unwrap();
            assert!(source.contains(&format!("fn {name}(")), "{page}: {test}");
        }
    }
}
