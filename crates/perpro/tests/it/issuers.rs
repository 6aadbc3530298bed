//! Issuers: their claims, their keys, their outages and their opaque tokens.

use crate::support::peers::{CLIENT_SECRET, Provider};
use crate::support::*;

const UNUSED: &str = "[upstreams.up]\ncommand = ['true']\ncredential.from = 'none'\n";

async fn rig(settings: &str) -> (Issuer, Mock, Gateway) {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let toml = [&issuer.toml("corp"), settings, "\n", &upstream.toml("up"), &allow_all(&["corp"])]
        .concat();
    let gateway = Gateway::start(&toml).await;
    (issuer, upstream, gateway)
}

#[tokio::test]
async fn claims_are_read_as_real_providers_shape_them() {
    let shapes = [
        (
            "entra",
            r#"claims = { subject = ["tid", "oid"], groups = ["groups", "roles"] }"#,
            json!({ "tid": "t1", "oid": "o1", "azp": "app", "scp": "mail tools", "roles": ["eng"] }),
            "t1/o1",
        ),
        (
            "entra1",
            r#"claims.subject = "oid""#,
            json!({ "oid": "o1", "appid": "app", "scp": "tools", "groups": ["eng"] }),
            "o1",
        ),
        (
            "okta",
            r#"claims.subject = "uid""#,
            json!({ "uid": "00u1", "cid": "app", "scp": ["mail", "tools"], "groups": "eng" }),
            "00u1",
        ),
        (
            "keycloak",
            r#"claims.groups = ["realm_access.roles", "resource_access.mcp.example.roles"]"#,
            json!({
                "azp": "app", "scope": "openid tools", "aud": ["account", AUDIENCE],
                "realm_access": { "roles": ["user"] }, "resource_access": { "mcp.example": { "roles": ["eng"] } },
            }),
            "alice",
        ),
        (
            "auth0",
            r#"claims = { groups = "https://example.com/groups", scopes = ["scope", "permissions"] }"#,
            json!({
                "sub": "auth0|1", "client_id": "app", "scope": "openid", "permissions": ["tools"],
                "aud": [AUDIENCE, "https://tenant.example/userinfo"], "https://example.com/groups": ["eng"],
            }),
            "auth0|1",
        ),
    ];
    let upstream = Mock::start().await;
    let (mut toml, mut issuers) = (upstream.toml("up"), Vec::new());
    for (name, settings, ..) in &shapes {
        let issuer = Issuer::start().await;
        toml += &format!(
            "{}{settings}\n[[rules]]\nname = '{name}'\neffect = 'allow'\ngroups = ['{name}:eng']\nclients = ['{name}:app']\nscopes = ['tools']\n",
            issuer.toml(name)
        );
        issuers.push(issuer);
    }
    let gateway = Gateway::start(&toml).await;
    for ((name, _, claims, subject), issuer) in shapes.into_iter().zip(&issuers) {
        assert_eq!(
            said(&gateway.client(&issuer.sign(claims)).call("up__read", json!({})).await),
            "done"
        );
        gateway
            .record(
                json!({ "kind": "decision", "subject": format!("{name}:{subject}"), "rule": name }),
            )
            .await;
    }

    // One issuer's key does not speak for another.
    let crossed = issuers[1].sign(json!({ "iss": issuers[2].origin, "uid": "00u1" }));
    assert_eq!(gateway.client(&crossed).status().await, 401);
    let overage = json!({ "tid": "t1", "oid": "o1", "_claim_names": { "groups": "src1" } });
    assert_eq!(gateway.client(&issuers[0].sign(overage)).status().await, 401);
    assert_contains(
        gateway.record(json!({ "cause": "unusable_claim" })).await["detail"].as_str().unwrap(),
        "overage",
    );
}

#[tokio::test]
async fn required_claims_and_workspaces_decide_who_authenticates() {
    let (issuer, _upstream, gateway) =
        rig("require = { tid = ['t1'] }\nclaims.workspace = 'org'").await;
    let status = async |claims| gateway.client(&issuer.sign(claims)).status().await;
    assert_eq!(status(json!({ "tid": "t1", "org": "default" })).await, 200);
    assert_eq!(status(json!({ "tid": "t2", "org": "default" })).await, 401);
    assert_eq!(status(json!({ "tid": "t1", "org": "other" })).await, 401);
    assert_eq!(status(json!({ "tid": "t1" })).await, 401);
    let causes = column(&gateway.records(&json!({ "kind": "refusal" })).await.into(), "cause");
    assert_eq!(causes, ["requirement_not_met", "unknown_workspace", "unusable_claim"]);
}

#[tokio::test]
async fn metadata_may_add_a_slash_to_the_issuer() {
    let (keys, upstream) = (Issuer::start().await, Mock::start().await);
    let jwks_uri = format!("{}/keys", keys.origin);
    let tenant = Server::start(move |seen| {
        Answer::json(
            200,
            json!({ "issuer": format!("http://{}/", seen.header("host").unwrap()), "jwks_uri": jwks_uri }),
        )
    });
    let tenant = tenant.await;
    let entry = keys.toml("corp").replace(&keys.origin, &tenant.origin);
    let gateway = Gateway::start(&[entry, upstream.toml("up")].concat()).await;
    for (iss, status) in [(format!("{}/", tenant.origin), 200), (tenant.origin.clone(), 401)] {
        assert_eq!(gateway.client(&keys.sign(json!({ "iss": iss }))).status().await, status);
    }
}

#[tokio::test]
async fn a_new_key_is_fetched_at_once_and_unknown_keys_at_a_bounded_rate() {
    let (issuer, _upstream, gateway) = rig("").await;
    let fetches = || issuer.matching(|seen| seen.path == "/keys").len();
    until("the keys are fetched ahead of need", async || fetches() == 1).await;
    assert_eq!(gateway.client(&issuer.token("alice")).status().await, 200);

    issuer.rotate();
    assert_eq!(gateway.client(&issuer.token("alice")).status().await, 200);
    assert_eq!(fetches(), 2);

    let stranger = Issuer::start().await;
    stranger.rotate();
    for _ in 0..100 {
        stranger.rotate();
        assert_eq!(
            gateway.client(&stranger.sign(json!({ "iss": issuer.origin }))).status().await,
            401
        );
    }
    assert!(fetches() < 20, "{} fetches", fetches());
}

#[tokio::test]
async fn a_withdrawn_key_ends_the_tokens_that_it_signed() {
    let (issuer, _upstream, gateway) = rig("jwks_refresh = '100ms'").await;
    let old = gateway.client(&issuer.token("alice"));
    assert_eq!(old.status().await, 200);
    issuer.rotate();
    issuer.withdraw_oldest_key();
    until("it is refused", async || old.status().await == 401).await;
    assert_eq!(gateway.client(&issuer.token("alice")).status().await, 200);
}

#[tokio::test]
async fn keys_outlast_an_outage_up_to_their_age() {
    for (age, outlasts) in [("1h", true), ("1s", false)] {
        let (issuer, upstream, gateway) =
            rig(&format!("jwks_refresh = '100ms'\njwks_max_age = '{age}'")).await;
        let alice = gateway.client(&issuer.token("alice"));
        until("it is accepted", async || alice.status().await == 200).await;
        issuer.set_down(true);
        gateway.logs("cannot get its keys").await;
        if outlasts {
            assert_eq!(
                said(&gateway.client(&issuer.token("bob")).call("up__read", json!({})).await),
                "done"
            );
            continue;
        }
        until("it cannot be verified", async || alice.status().await == 503).await;
        assert_eq!(alice.open("tools/call", json!({ "name": "up__read" })).await.status, 503);
        assert!(upstream.calls().is_empty());
        issuer.set_down(false);
        until("it is accepted again", async || alice.status().await == 200).await;
    }
}

#[tokio::test]
async fn a_real_provider_vouches_for_opaque_tokens_and_names_actors() {
    let (provider, upstream) = (Provider::start().await, Mock::start().await);
    let introspection = "introspection = { client_id = 'perpro', client_secret = { env = 'SECRET' }, cache = '0s' }\n";
    let toml = [&provider.toml("corp"), introspection, &upstream.toml("up"), &allow_all(&["corp"])]
        .concat();
    let gateway = Setup::new(&toml).env("SECRET", CLIENT_SECRET).start().await;

    let opaque = provider.token("dana", " --format opaque").await;
    assert!(!opaque.contains('.'));
    assert_eq!(said(&gateway.client(&opaque).call("up__read", json!({})).await), "done");
    let actors = ["corp:coding-agent", "corp:orchestrator"];
    gateway
        .record(json!({ "subject": "corp:dana", "actors": actors, "client": "corp:agent-opaque" }))
        .await;

    provider.revoke(&opaque).await;
    let bound = (
        provider.token("alice", " --dpop").await,
        provider.token("alice", " --dpop --format opaque").await,
    );
    for token in [&opaque, "made-up", &bound.0, &bound.1] {
        assert_eq!(
            gateway.client(token).open("tools/call", json!({ "name": "up__read" })).await.status,
            401
        );
    }
    let causes = column(&gateway.records(&json!({ "kind": "refusal" })).await.into(), "cause");
    assert_eq!(
        causes,
        ["inactive_token", "inactive_token", "sender_constrained", "sender_constrained"]
    );

    let good = provider.token("alice", " --format opaque").await;
    drop(provider);
    until("it cannot be verified", async || gateway.client(&good).status().await == 503).await;
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn keys_can_come_from_a_url_or_a_file() {
    let issuer = Issuer::start().await;
    let keys = json!({ "keys": [issuer.public_key()] }).to_string();
    for source in [format!("jwks_url = '{}/keys'\n", issuer.origin), "jwks_file = 'keys'\n".into()]
    {
        let toml = issuer.toml("corp") + &source + UNUSED;
        let gateway = Setup::new(&toml).file("keys", &keys).start().await;
        assert_eq!(gateway.client(&issuer.token("alice")).status().await, 200);
    }
    assert_eq!(issuer.matching(|seen| seen.path != "/keys").len(), 0);
}

#[tokio::test]
async fn entras_common_endpoint_admits_only_the_required_tenant() {
    let keys = Issuer::start().await;
    let jwks_uri = format!("{}/keys", keys.origin);
    let entra = Server::start(move |seen| {
        let issuer = format!("http://{}/{{tenantid}}/v2.0", seen.header("host").unwrap());
        Answer::json(200, json!({ "issuer": issuer, "jwks_uri": jwks_uri }))
    })
    .await;
    let entry = keys.toml("corp").replace(&keys.origin, &format!("{}/common/v2.0", entra.origin));
    let gateway = Gateway::start(&(entry + "require.tid = 't1'\n" + UNUSED)).await;
    for (issued_by, tid, status) in [("t1", "t1", 200), ("t2", "t2", 401), ("t2", "t1", 401)] {
        let token =
            keys.sign(json!({ "iss": format!("{}/{issued_by}/v2.0", entra.origin), "tid": tid }));
        assert_eq!(gateway.client(&token).status().await, status, "{issued_by} {tid}");
    }
}

#[tokio::test]
async fn an_opaque_token_goes_to_one_issuer_and_must_be_an_access_token() {
    let answer = |seen: &Seen| {
        let kind = seen.form("token").map(|token| token.split_once('_').unwrap().1.to_owned());
        Answer::json(
            200,
            json!({ "active": true, "sub": "alice", "aud": AUDIENCE, "token_use": kind }),
        )
    };
    let (a, b) = (Server::start(answer).await, Server::start(answer).await);
    let entry = |name: &str, server: &Server| {
        let url = &server.origin;
        format!(
            "[issuers.{name}]\nurl = '{url}'\naudience = '{AUDIENCE}'\n\
             introspection = {{ url = '{url}', prefix = '{name}_', client_id = 'p', client_secret.env = 'S' }}\n"
        )
    };
    let gateway =
        Setup::new(&(entry("a", &a) + &entry("b", &b) + UNUSED)).env("S", "s").start().await;
    for (token, status) in [("a_access", 200), ("b_id", 401), ("b_refresh", 401), ("c_access", 401)]
    {
        assert_eq!(gateway.client(token).status().await, status, "{token}");
    }
    let asked = |server: &Server| {
        server.seen().iter().filter_map(|seen| seen.form("token")).collect::<Vec<_>>()
    };
    assert_eq!(asked(&a), ["a_access"]);
    assert_eq!(asked(&b), ["b_id", "b_refresh"]);
}
