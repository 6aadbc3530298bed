//! What the types forbid. The cases are inside the gateway's crate, where the most is in reach.

use std::collections::BTreeSet;

use crate::support::peers::in_repository;

const CASES: &str = include_str!("../../../perpro-gateway/src/pipeline/misuse.rs");

fn cargo(arguments: &str) -> std::process::Command {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(arguments.split(' ')).arg("--locked").current_dir(in_repository(""));
    // What cargo tells a test about its package would make it build everything anew.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    cargo
}

#[test]
fn each_misuse_fails_with_its_own_error() {
    let expected: BTreeSet<_> = (1..)
        .zip(CASES.lines())
        .filter_map(|(number, line)| Some((number, line.split_once("; // ")?.1.to_owned())))
        .collect();
    let mut found = BTreeSet::new();
    // The compiler looks at private fields only once the types are right.
    for group in ["types", "fields"] {
        let mut check = cargo("check --workspace --all-targets --message-format short");
        let output = check
            .env("RUSTC_WORKSPACE_WRAPPER", in_repository("tests/compile-fail"))
            .env("MISUSE", group)
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        eprintln!("{errors}");
        found.extend(errors.lines().filter_map(|line| {
            let (number, rest) = line.split_once("misuse.rs:")?.1.split_once(':')?;
            Some((number.parse::<u32>().ok()?, rest.split_once("error[")?.1.get(..5)?.to_owned()))
        }));
    }
    assert!(expected.len() > 10);
    assert_eq!(found, expected);
}

#[test]
fn the_layer_brings_no_database_and_no_source() {
    let tree = String::from_utf8(
        cargo("tree --package protected --edges normal --prefix none").output().unwrap().stdout,
    )
    .unwrap();
    assert!(tree.contains("perpro-identity"), "{tree}");
    for heavy in ["sqlx", "sqlite", "postgres", "perpro-store", "perpro-sources", "perpro-gateway"]
    {
        assert!(!tree.contains(heavy), "{heavy}");
    }
}
