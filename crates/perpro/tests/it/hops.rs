//! Each kind of hop and of client authentication. The clouds' services are stand-ins that take and
//! give the shapes that their vendors publish.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::Algorithm;

use crate::support::peers::{CLIENT_SECRET, Peer, Provider};
use crate::support::*;

const GRANT: &str = "urn:ietf:params:oauth:grant-type:";
const TYPE: &str = "urn:ietf:params:oauth:token-type:";

fn form(seen: &Seen) -> Value {
    json!(form_urlencoded::parse(seen.body.as_bytes()).collect::<BTreeMap<_, _>>())
}

fn setup(issuer: &str, upstream: &Mock, hops: &[String]) -> Setup {
    let hops: String =
        hops.iter().map(|hop| format!("[[upstreams.up.credential.hops]]\n{hop}\n")).collect();
    Setup::new(
        &[
            issuer,
            &upstream.entry("up"),
            "credential.from = 'caller'\n",
            &hops,
            &allow_all(&["corp"]),
        ]
        .concat(),
    )
}

#[tokio::test]
async fn a_real_provider_takes_each_way_of_client_authentication_and_an_actor() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let [x, y] =
        [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[part]));
    let jwk = json!({ "kty": "EC", "crv": "P-256", "x": x, "y": y });
    let provider = Provider(
        Peer::start(&format!("PEER_CLIENT_JWK={jwk} node tests/peers/provider.mjs")).await,
    );
    let upstream = Mock::start().await;
    let (token, actor) = (provider.token("alice", "").await, provider.token("gateway", "").await);
    let clients = [
        "client_id = 'perpro'\nclient_secret.file = 'secret'",
        "client_id = 'perpro-post'\nclient_secret.file = 'secret'\nclient_auth = 'post'",
        "client_id = 'perpro-key'\nclient_key.file = 'key.pem'",
    ];
    for client in clients {
        let hop = format!(
            "kind = 'token-exchange'\ntoken_url = '{}/token'\nresource = 'https://up.example'\nactor_token.file = 'actor'\n{client}",
            provider.0.url
        );
        let setup = setup(&provider.toml("corp"), &upstream, &[hop]);
        let gateway = setup
            .file("secret", CLIENT_SECRET)
            .file("key.pem", &key.serialize_pem())
            .file("actor", &actor)
            .start()
            .await;
        assert_eq!(
            said(&gateway.client(&token).call("up__read", json!({})).await),
            "done",
            "{client}"
        );
        let claims = decode(upstream.calls().last().unwrap().bearer());
        assert_has(
            &claims,
            json!({ "sub": "alice", "aud": "https://up.example", "act": { "sub": "gateway" } }),
        );
    }

    let hop = format!(
        "credential.from = 'shared'\n[[upstreams.up.credential.hops]]\nkind = 'client-credentials'\ntoken_url = '{}/token'\nresource = 'https://up.example'\n{}\n",
        provider.0.url, clients[0]
    );
    let gateway = Setup::new(&(upstream.entry("up") + &hop + &allow_all(&["local"])))
        .file("secret", CLIENT_SECRET)
        .start()
        .await;
    let answer = gateway.person("bob").await.call("up__read", json!({})).await;
    assert_eq!(answer["result"]["_meta"]["perpro/posture"], "shared");
    assert_eq!(decode(upstream.calls().last().unwrap().bearer())["sub"], "perpro");
}

#[tokio::test]
async fn an_id_jag_is_asked_for_and_redeemed() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let grant = json!({ "access_token": "the-grant", "issued_token_type": format!("{TYPE}id-jag"), "token_type": "N_A", "expires_in": 300 });
    let sts =
        Sts::start(3600, move |seen| (seen.path == "/1").then(|| Answer::json(200, &grant))).await;
    let hops = [
        format!(
            "kind = 'token-exchange'\ntoken_url = '{}/1'\naudience = 'https://as.example'\nsubject_token_type = 'id_token'\nrequested_token_type = 'id-jag'",
            sts.origin
        ),
        format!(
            "kind = 'jwt-bearer'\ntoken_url = '{}/2'\nclient_id = 'a:b'\nclient_secret.env = 'S'",
            sts.origin
        ),
    ];
    let gateway = setup(&issuer.toml("corp"), &upstream, &hops).env("S", "c d%").start().await;
    let token = issuer.token("alice");
    assert_eq!(said(&gateway.client(&token).call("up__read", json!({})).await), "done");

    let asked = json!({
        "grant_type": format!("{GRANT}token-exchange"), "audience": "https://as.example", "subject_token": token,
        "subject_token_type": format!("{TYPE}id_token"), "requested_token_type": format!("{TYPE}id-jag"),
    });
    let seen = sts.seen();
    assert_eq!(form(&seen[0]), asked);
    assert_eq!(
        form(&seen[1]),
        json!({ "grant_type": format!("{GRANT}jwt-bearer"), "assertion": "the-grant" })
    );
    assert_eq!(
        seen[1].header("authorization").unwrap(),
        format!("Basic {}", BASE64_STANDARD.encode("a%3Ab:c+d%25"))
    );
}

#[tokio::test]
async fn entra_takes_a_certificate_and_its_error_number_is_recorded() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let error = json!({ "error": "interaction_required", "error_description": "AADSTS50079: …", "error_codes": [50079] });
    let entra = Server::start(move |_| Answer::json(400, &error)).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let cert = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    let url = format!("{}/tenant/oauth2/v2.0/token", entra.origin);
    let hop = format!(
        "kind = 'entra-obo'\ntoken_url = '{url}'\nscope = 'api://up/.default'\nclient_id = 'app'\nclient_key.file = 'key'\nclient_cert = 'cert'"
    );
    let gateway = setup(&issuer.toml("corp"), &upstream, &[hop])
        .file("key", &key.serialize_pem())
        .file("cert", &cert.pem())
        .start()
        .await;

    let answer = gateway.client(&issuer.token("alice")).call("up__read", json!({})).await;
    assert_has(
        &gateway.record_of(&answer).await,
        json!({ "cause": "hop_refused", "error": "interaction_required:AADSTS50079" }),
    );
    let assertion = entra.seen()[0].form("client_assertion").unwrap();
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(perpro_core::Digest::of(cert.der()).as_bytes());
    assert_eq!(jsonwebtoken::decode_header(&assertion).unwrap().x5t_s256, Some(thumbprint));
    let mut validation = jsonwebtoken::Validation::new(Algorithm::PS256);
    validation.set_audience(&[url]);
    let public = jsonwebtoken::DecodingKey::from_rsa_der(key.public_key_raw());
    assert_has(
        &jsonwebtoken::decode::<Value>(&assertion, &public, &validation).unwrap().claims,
        json!({ "iss": "app", "sub": "app" }),
    );
}

#[tokio::test]
async fn entra_then_googles_token_service_then_a_service_account() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let cloud = Server::start(|seen| {
        let reply = match seen.path.split_once("serviceAccounts/") {
            None if seen.path == "/entra" => json!({ "token_type": "Bearer", "expires_in": 3269, "ext_expires_in": 0, "access_token": "from-entra" }),
            None => json!({ "access_token": "federated", "issued_token_type": format!("{TYPE}access_token"), "token_type": "Bearer", "expires_in": 3599 }),
            Some((_, account)) if account.starts_with("locked") => {
                return Answer::json(403, json!({ "error": { "code": 403, "message": "No.", "status": "PERMISSION_DENIED" } }));
            }
            Some((_, account)) => json!({ "accessToken": format!("ya29.{account}"), "expireTime": jiff::Timestamp::from_second(now() + 3600).unwrap() }),
        };
        Answer::json(200, reply)
    })
    .await;
    let origin = &cloud.origin;
    let pool = "//iam.googleapis.com/locations/global/workforcePools/staff/providers/entra";
    let hops = [
        format!(
            "kind = 'entra-obo'\ntoken_url = '{origin}/entra'\nscope = 'api://google/.default'\nclient_id = 'app'\nclient_assertion.file = 'workload'"
        ),
        format!(
            "kind = 'google-sts'\ntoken_url = '{origin}/v1/token'\naudience = '{pool}'\nuser_project = '123'"
        ),
        format!(
            "kind = 'google-impersonate'\ntoken_url = '{origin}'\nscope = ['a', 'b']\naccounts = {{ 'corp:alice' = 'alice@p.example', \
             'corp:bob' = 'team@p.example', 'corp:carol' = 'Team@p.example', 'corp:dan' = 'locked@p.example' }}"
        ),
    ];
    let gateway =
        setup(&issuer.toml("corp"), &upstream, &hops).file("workload", "first\n").start().await;
    let call = async |token: &str| gateway.client(token).call("up__read", json!({})).await;

    let unmapped = call(&issuer.token("eve")).await;
    assert_has(
        &gateway.record_of(&unmapped).await,
        json!({ "cause": "unmapped_subject", "hop": 3 }),
    );
    assert!(cloud.seen().is_empty() && upstream.seen().is_empty());

    let token = issuer.token("alice");
    assert_eq!(call(&token).await["result"]["_meta"]["perpro/posture"], "delegated");
    let seen = cloud.seen();
    let on_behalf = json!({
        "grant_type": format!("{GRANT}jwt-bearer"), "assertion": token, "requested_token_use": "on_behalf_of",
        "scope": "api://google/.default", "client_id": "app", "client_assertion": "first",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    });
    let federate = json!({
        "grant_type": format!("{GRANT}token-exchange"), "audience": pool, "subject_token": "from-entra",
        "subject_token_type": format!("{TYPE}jwt"), "requested_token_type": format!("{TYPE}access_token"),
        "scope": "https://www.googleapis.com/auth/cloud-platform", "options": r#"{"userProject":"123"}"#,
    });
    assert_eq!([form(&seen[0]), form(&seen[1])], [on_behalf, federate]);
    assert_eq!((seen[1].header("authorization"), seen[2].bearer()), (None, "federated"));
    assert_eq!(seen[2].path, "/v1/projects/-/serviceAccounts/alice@p.example:generateAccessToken");
    assert_eq!(seen[2].json, json!({ "scope": ["a", "b"], "lifetime": "3600s" }));
    assert!(upstream.calls()[0].bearer().starts_with("ya29.alice@"));

    gateway.write("workload", "second");
    assert_eq!(call(&issuer.token("bob")).await["result"]["_meta"]["perpro/posture"], "shared");
    assert_eq!(cloud.seen()[3].form("client_assertion").unwrap(), "second");
    gateway.record(json!({ "kind": "decision", "subject": "corp:bob", "posture": "shared" })).await;
    let locked = call(&issuer.token("dan")).await;
    assert_has(
        &gateway.record_of(&locked).await,
        json!({ "cause": "hop_refused", "hop": 3, "error": "PERMISSION_DENIED" }),
    );
}

#[tokio::test]
async fn a_service_accounts_id_token_is_for_the_configured_audience() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let reply = json!({ "token": issuer.token("account") });
    let google = Sts::start(3600, move |seen| {
        seen.path.ends_with(":generateIdToken").then(|| Answer::json(200, &reply))
    })
    .await;
    let hops = [
        format!("kind = 'google-sts'\ntoken_url = '{}/1'\naudience = 'pool'", google.origin),
        format!(
            "kind = 'google-impersonate'\ntoken_url = '{}'\naudience = 'https://run.example'\naccounts.'corp:alice' = 'a@p.example'",
            google.origin
        ),
    ];
    let gateway = setup(&issuer.toml("corp"), &upstream, &hops).start().await;
    gateway.client(&issuer.token("alice")).call("up__read", json!({})).await;
    assert_eq!(
        google.seen()[1].json,
        json!({ "audience": "https://run.example", "includeEmail": true })
    );
    assert_eq!(holder(upstream.calls()[0].bearer()), "account");
}

#[tokio::test]
async fn aws_keys_sign_each_request_as_botocore_would() {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let aws = Server::start(|seen| {
        let expires = jiff::Timestamp::from_second(now() + 3600).unwrap();
        let (status, inner) = match &*holder(&seen.form("WebIdentityToken").unwrap()) {
            "alice" => (200, format!(
                "<AssumeRoleWithWebIdentityResult><Credentials><SessionToken>\n  canary+session/=\n</SessionToken>\
                 <SecretAccessKey>canary/key&amp;</SecretAccessKey><Expiration>{expires}</Expiration>\
                 <AccessKeyId>ASIAEXAMPLE</AccessKeyId></Credentials></AssumeRoleWithWebIdentityResult>"
            )),
            code => (400, format!("<Error><Type>Sender</Type><Code>{code}</Code><Message>No.</Message></Error>")),
        };
        Answer::text(status, "text/xml", format!(r#"<Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{inner}</Response>"#))
    })
    .await;
    let path = "/runtimes/arn%3Aaws%2Fx/invocations?qualifier=DEFAULT&a=b%20c&a-b";
    let toml = [
        issuer.toml("corp") + &upstream.entry("up").replace("/mcp", path),
        "credential.from = 'caller'\n[[upstreams.up.credential.hops]]\nkind = 'aws-sts'\nrole_arn = 'arn:aws:iam::1:role/r'\n".into(),
        format!("token_url = '{}'\nregion = 'eu-west-1'\nservice = 'bedrock-agentcore'\npolicy = '{{}}'\n", aws.origin),
        allow_all(&["corp"]),
    ];
    let gateway = Gateway::start(&toml.concat()).await;
    let token = issuer.sign(json!({ "exp": now() + 300 }));
    assert_eq!(
        said(&gateway.client(&token).call("up__write", json!({ "text": "é" })).await),
        "done"
    );
    let assume = json!({
        "Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": "arn:aws:iam::1:role/r",
        "RoleSessionName": "corp=alice", "WebIdentityToken": token, "DurationSeconds": "900", "Policy": "{}",
    });
    assert_eq!(form(&aws.seen()[0]), assume);

    for seen in upstream.seen() {
        let headers: Value = seen
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
            .collect();
        let job = json!({
            "method": "POST", "url": format!("{}{}", upstream.origin, seen.path), "body": seen.body, "headers": headers,
            "access_key": "ASIAEXAMPLE", "secret_key": "canary/key&", "session_token": "canary+session/=",
            "region": "eu-west-1", "service": "bedrock-agentcore",
        });
        let reference = peers::job(".tools/py-auth/bin/python tests/peers/sigv4.py", job).await;
        let (start, signature) =
            seen.header("authorization").unwrap().split_once("Signature=").unwrap();
        assert!(start.starts_with("AWS4-HMAC-SHA256 Credential=ASIAEXAMPLE/"));
        assert_eq!(signature, reference["signature"]);
    }

    for (code, cause) in
        [("AccessDenied", "hop_refused"), ("IDPCommunicationError", "hop_unreachable")]
    {
        let answer = gateway.client(&issuer.token(code)).call("up__read", json!({})).await;
        assert_has(&gateway.record_of(&answer).await, json!({ "cause": cause, "error": code }));
    }
    assert!(!gateway.stored().contains("canary"));
}
