//! Chains that cannot work do not load, and those in the manual do.

use crate::support::*;

#[tokio::test]
async fn a_bad_sequence_fails_at_load_and_names_the_hop() {
    let hop = |kind: &str| format!("{{ token_url = 'http://127.0.0.1:1', kind = {kind} }}");
    let (exchange, aws) = (hop("'token-exchange'"), hop("'aws-sts'"));
    let own = hop("'client-credentials', client_id = 'a', client_secret.env = 'PATH'");
    let jag = hop("'token-exchange', requested_token_type = 'id-jag'");
    let google = hop("'google-impersonate', accounts.'local:a' = 'a@p.example'");
    let cases = [
        (
            format!("{{ from = 'assertion', hops = [{google}] }}"),
            "cannot start from the gateway's assertion",
        ),
        ("{ from = 'caller' }".to_owned(), "has no hop"),
        ("{ from = 'caller', hops = [] }".into(), "the list is empty"),
        (
            format!("{{ from = 'caller', hops = [{aws}, {exchange}] }}"),
            "hops[2]: hop 2 (token-exchange) cannot start from AWS keys",
        ),
        (
            format!("{{ from = 'caller', hops = [{own}] }}"),
            "hop 1 (client-credentials) cannot start from the caller's own token",
        ),
        (
            format!("{{ from = 'none', hops = [{exchange}] }}"),
            "hop 1 (token-exchange) cannot start from nothing",
        ),
        (
            format!("{{ from = 'caller', hops = [{exchange}, {jag}] }}"),
            "hop 2 (token-exchange) yields an ID-JAG",
        ),
        (format!("{{ from = 'caller', header = 'X', hops = [{aws}] }}"), "AWS keys sign requests"),
        (
            format!("{{ from = 'caller', hops = [{}] }}", hop("'token-exchnage'")),
            "did you mean `token-exchange`?",
        ),
        (
            format!(
                "{{ from = 'caller', hops = [{}] }}",
                hop("'jwt-bearer', client_id = 'a', client_secret = 'canary'")
            ),
            "cannot stand in the configuration",
        ),
        (
            format!(
                "{{ from = 'caller', hops = [{}] }}",
                exchange.replace("127.0.0.1:1", "sts.example")
            ),
            "plain http",
        ),
        (
            "[{ from = 'none' }, { from = 'assertion', issuers = 'local' }]".into(),
            "`issuers` is missing",
        ),
        (
            "[{ from = 'none', issuers = 'local' }, { from = 'assertion', issuers = 'local' }]"
                .into(),
            "has a credential already",
        ),
    ];
    for (credential, cause) in cases {
        let toml =
            format!("[upstreams.up]\nurl = 'http://127.0.0.1:1'\ncredential = {credential}\n");
        let output = Setup::new(&toml).run(&["check"]).await;
        assert_eq!(output.code, 1, "{credential}");
        assert_contains(&output.stderr, "perpro.toml:3: upstreams.up.credential");
        assert_contains(&output.stderr, cause);
        assert!(!output.stderr.contains("canary"));
    }
}

#[tokio::test]
async fn every_recipe_in_the_manual_loads() {
    let sections: Vec<_> =
        include_str!("../../../../docs/recipes.md").split("\n## ").skip(1).collect();
    assert_eq!(
        sections.iter().map(|section| section.lines().next().unwrap()).collect::<Vec<_>>(),
        ["Entra", "Okta", "Keycloak", "Google", "AWS", "BigQuery"]
    );
    for section in sections {
        let toml = section.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
        let key =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        let setup = Setup::new(toml).env("CLIENT_SECRET", "s").file("client.pem", &key);
        assert_has(
            setup.json(&["check"]).await.last().unwrap(),
            json!({ "kind": "upstream", "posture": "delegated" }),
        );
    }
}
