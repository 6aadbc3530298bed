//! The authorization server, against a real provider.

use base64::Engine;
use futures_util::future::join_all;
use http::Method;

use crate::support::peers::CLIENT_SECRET;
use crate::support::*;

const REDIRECT: &str = "http://127.0.0.1:58831/client-callback";
const VERIFIER: &str = "a-verifier-of-at-least-forty-three-characters";

pub(crate) async fn register(gateway: &Gateway, name: &str, redirects: &[&str]) -> String {
    let description = json!({ "client_name": name, "redirect_uris": redirects, "token_endpoint_auth_method": "client_secret_post" });
    let (status, client) = gateway.api("", Method::POST, "/oauth/register", description).await;
    assert_eq!((status, &client["token_endpoint_auth_method"]), (201, &json!("none")), "{client}");
    client["client_id"].as_str().unwrap().into()
}

struct Rig {
    login: Login,
    upstream: Mock,
    gateway: Gateway,
    client: String,
    alice: Person,
}

impl Rig {
    async fn start(top: &str, credential: &str) -> Self {
        Self::with(Setup::bare(), top, credential).await
    }

    async fn with(setup: Setup, top: &str, credential: &str) -> Self {
        let (login, upstream) = (Login::start(3600).await, Mock::start().await);
        let rule = "[[rules]]\nname = 'eng'\neffect = 'allow'\ngroups = ['corp:eng']\n";
        let toml = [top, &login.toml(), &upstream.entry("up"), credential, rule].concat();
        let gateway = setup.file("perpro.toml", &toml).env("SECRET", CLIENT_SECRET).start().await;
        let client = register(
            &gateway,
            "Editor",
            &[
                "http://127.0.0.1/client-callback",
                "cursor://app/callback",
                "https://app.example/cb",
            ],
        )
        .await;
        Self { login, upstream, gateway, client, alice: Person::new("alice") }
    }

    async fn usual() -> Self {
        Self::start("", "credential.from = 'assertion'\n").await
    }

    fn url(&self, changes: &[(&str, &str)]) -> String {
        let challenge = base64::prelude::BASE64_URL_SAFE_NO_PAD
            .encode(perpro_core::Digest::of(VERIFIER.as_bytes()).as_bytes());
        let resource = self.gateway.url() + "/";
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.client),
            ("redirect_uri", REDIRECT),
            ("state", "a&b"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &resource),
            ("scope", "admin"),
        ];
        let pairs: std::collections::BTreeMap<_, _> =
            usual.iter().chain(changes).copied().collect();
        url::Url::parse_with_params(&format!("{}/oauth/authorize", self.gateway.origin), pairs)
            .unwrap()
            .into()
    }

    async fn open(&mut self, changes: &[(&str, &str)]) -> Page {
        let url = self.url(changes);
        self.alice.open(&url).await
    }

    async fn code(&mut self) -> String {
        let mut page = self.open(&[]).await;
        if page.status == 200 {
            page = self.alice.submit(&page, &[("decision", "allow")]).await;
        }
        assert_eq!(
            [page.parameter("state"), page.parameter("iss")],
            [Some("a&b".into()), Some(self.gateway.origin.clone())],
            "{}",
            page.text
        );
        page.parameter("code").unwrap()
    }

    async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> (u16, Value) {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("client_id", &self.client),
            ("redirect_uri", REDIRECT),
            ("code_verifier", VERIFIER),
        ];
        let pairs: std::collections::BTreeMap<_, _> =
            usual.iter().chain(changes).copied().collect();
        self.gateway.token_request(&pairs.into_iter().collect::<Vec<_>>()).await
    }

    async fn tokens(&mut self) -> Value {
        let code = self.code().await;
        self.redeem(&code, &[]).await.1
    }

    async fn refresh(&self, tokens: &Value) -> (u16, Value) {
        let pairs = [
            ("grant_type", "refresh_token"),
            ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
            ("client_id", &self.client),
        ];
        self.gateway.token_request(&pairs).await
    }

    fn using(&self, tokens: &Value) -> Client {
        self.gateway.client(tokens["access_token"].as_str().unwrap_or_else(|| panic!("{tokens}")))
    }
}

#[tokio::test]
async fn consent_is_asked_once_for_each_person_client_and_destination() {
    let mut rig = Rig::usual().await;
    let asked = rig.open(&[]).await;
    assert_contains(&asked.text, "a program on this device");
    assert_eq!(rig.alice.post(asked.url.as_str(), &[("decision", "allow")]).await.status, 403);
    let denied = rig.alice.submit(&asked, &[("decision", "deny")]).await;
    assert_eq!(
        [denied.parameter("error"), denied.parameter("code")],
        [Some("access_denied".into()), None]
    );

    let tokens = rig.tokens().await;
    assert_eq!(said(&rig.using(&tokens).call("up__read", json!({})).await), "done");
    let claims = decode(rig.upstream.calls()[0].bearer());
    assert!(
        claims["sub"] == "corp:alice"
            && claims["client_id"].as_str().unwrap().starts_with("local:client-")
    );
    assert!(
        !rig.gateway.record(json!({ "cause": "minted" })).await["detail"]
            .to_string()
            .contains("admin")
    );

    assert!(
        rig.open(&[("redirect_uri", "http://127.0.0.1:9/client-callback")])
            .await
            .parameter("code")
            .is_some()
    );
    let app = rig.open(&[("redirect_uri", "cursor://app/callback")]).await;
    assert!(
        rig.alice
            .submit(&app, &[("decision", "allow")])
            .await
            .url
            .as_str()
            .starts_with("cursor://app/callback?code=")
    );
    let other = register(&rig.gateway, "Editor", &[REDIRECT]).await;
    assert_contains(&rig.open(&[("client_id", &other)]).await.text, "act as you?");
    assert_contains(&Person::new("bob").open(&rig.url(&[])).await.text, "act as you?");
}

#[tokio::test]
async fn a_request_that_is_not_in_order_goes_nowhere() {
    let mut rig = Rig::usual().await;
    let mistakes = [
        ("redirect_uri", "https://app.example:8443/cb", "wrong_redirect"),
        ("redirect_uri", "https://app.example/cb/more", "wrong_redirect"),
        ("redirect_uri", "http://127.0.0.1:1/other", "wrong_redirect"),
        ("redirect_uri", "http://127.0.0.1:1@app.example/client-callback", "wrong_redirect"),
        ("code_challenge_method", "plain", "invalid_request"),
        ("code_challenge", "", "invalid_request"),
        ("response_type", "token", "invalid_request"),
        ("resource", "https://other.example/mcp", "wrong_resource"),
        ("client_id", "made-up", "unknown_client"),
    ];
    for (key, value, _) in mistakes {
        let page = rig.open(&[(key, value)]).await;
        assert_eq!((page.status, page.url.path()), (400, "/oauth/authorize"), "{key}={value}");
    }
    assert_eq!(
        column(&rig.gateway.records(&json!({ "kind": "refusal" })).await.into(), "cause"),
        mistakes.map(|mistake| mistake.2)
    );

    let long = format!("https://app.example/{}", "a".repeat(1000));
    for redirect in [
        "http://app.example/cb",
        "javascript:alert(1)",
        "https://app.example/#x",
        "ftp://app.example/x",
        "x-safari-https://app.example/x",
        "microsoft-edge:https://app.example/x",
        &long,
    ] {
        let (status, answer) = rig
            .gateway
            .api("", Method::POST, "/oauth/register", json!({ "redirect_uris": [redirect] }))
            .await;
        assert_eq!((status, &answer["error"]), (400, &json!("invalid_redirect_uri")));
    }
}

#[tokio::test]
async fn a_code_works_once_for_its_client_redirect_and_verifier() {
    let mut rig = Rig::usual().await;
    let (code, other) = (rig.code().await, register(&rig.gateway, "Other", &[REDIRECT]).await);
    let (_, unknown) = rig.redeem("made-up", &[]).await;
    let misuses = [
        ("code_verifier", "another", "wrong_verifier"),
        ("redirect_uri", "https://app.example/cb", "wrong_redirect"),
        ("client_id", &other, "wrong_client"),
    ];
    for (key, value, cause) in misuses {
        assert_eq!(rig.redeem(&code, &[(key, value)]).await, (400, unknown.clone()));
        rig.gateway.record(json!({ "subject": "corp:alice", "cause": cause })).await;
    }
    assert_eq!(rig.refresh(&json!({ "refresh_token": code })).await.0, 400);

    let (_, tokens) = rig.redeem(&code, &[]).await;
    assert_eq!(rig.using(&tokens).status().await, 200);
    assert_eq!(rig.gateway.client(tokens["refresh_token"].as_str().unwrap()).status().await, 401);
    assert_eq!(rig.redeem(&code, &[]).await, (400, unknown));
    rig.gateway.record(json!({ "subject": "corp:alice", "cause": "code_replayed" })).await;
    assert_eq!((rig.using(&tokens).status().await, rig.refresh(&tokens).await.0), (401, 400));
}

#[tokio::test]
async fn a_lost_refresh_can_be_retried_and_a_replayed_one_ends_the_grant() {
    let mut rig = Rig::usual().await;
    let first = rig.tokens().await;
    let (_, lost) = rig.refresh(&first).await;
    assert_ne!(lost["refresh_token"], first["refresh_token"]);
    let (_, second) = rig.refresh(&first).await;
    rig.gateway.record(json!({ "subject": "corp:alice", "cause": "refresh_retried" })).await;
    assert_eq!(rig.using(&second).status().await, 200);

    assert_eq!(rig.refresh(&first).await.0, 400);
    rig.gateway.record(json!({ "subject": "corp:alice", "cause": "refresh_token_reused" })).await;
    assert_eq!((rig.using(&second).status().await, rig.refresh(&second).await.0), (401, 400));
}

#[tokio::test]
async fn refreshes_at_once_on_two_gateways_never_reuse_the_providers_token() {
    let mut rig = Rig::usual().await;
    let mut clients = Vec::new();
    for _ in 0..10 {
        clients.push(rig.tokens().await);
    }
    let replica = rig.gateway.start().await;
    let answers = join_all(clients.iter().zip([&rig.gateway, &replica].into_iter().cycle()).map(
        async |(tokens, gateway)| {
            gateway
                .token_request(&[
                    ("grant_type", "refresh_token"),
                    ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
                ])
                .await
        },
    ))
    .await;
    // The provider ends the whole grant when one of its refresh tokens comes twice.
    for (_, tokens) in answers {
        assert_eq!(rig.refresh(&tokens).await.0, 200);
    }
}

#[tokio::test]
async fn each_refresh_asks_the_provider_and_only_its_refusal_signs_out() {
    let mut rig = Rig::usual().await;
    let tokens = rig.tokens().await;
    // With `/me` down, the provider's refresh succeeds and the step after it fails.
    for (path, status) in [("/token", 503), ("/me", 503), ("/me", 403)] {
        rig.login.control(json!({ "down": [path], "status": status })).await;
        assert_has(&rig.refresh(&tokens).await.1, json!({ "error": "temporarily_unavailable" }));
    }
    rig.login.control(json!({ "down": [], "groups": { "alice": ["sales"] } })).await;
    assert_eq!(rig.using(&tokens).tools().await.len(), 2);
    let (_, moved) = rig.refresh(&tokens).await;
    assert!(rig.using(&moved).tools().await.is_empty());

    let other_client = rig.tokens().await;
    rig.login.control(json!({ "left": ["alice"] })).await;
    assert_has(&rig.refresh(&moved).await.1, json!({ "error": "invalid_grant" }));
    assert_eq!(
        [rig.using(&moved).status().await, rig.using(&other_client).status().await],
        [401, 401]
    );
    rig.alice.stops_at = "/sign-in";
    assert_eq!(rig.alice.open(&format!("{}/console", rig.gateway.origin)).await.status, 303);
}

#[tokio::test]
async fn a_client_the_person_or_an_operator_can_end_a_grant() {
    let mut rig = Rig::usual().await;
    for way in ["access_token", "refresh_token", "console", "operator"] {
        let tokens = rig.tokens().await;
        let child = rig
            .gateway
            .client(&rig.gateway.trade(tokens["access_token"].as_str().unwrap(), &[]).await);
        match way {
            "operator" => {
                drop(rig.gateway.json(&["token", "revoke", "--subject", "corp:alice"]).await)
            }
            "console" => {
                let home = rig.alice.open(&format!("{}/console", rig.gateway.origin)).await;
                let client = rig.gateway.record(json!({ "cause": "consented" })).await["client"]
                    .as_str()
                    .unwrap()
                    .to_owned();
                assert_contains(&home.text, "Editor");
                assert!(
                    !rig.alice
                        .submit(&home, &[("action", &format!("revoke-client {client}"))])
                        .await
                        .text
                        .contains("Editor")
                );
            }
            _ => assert_eq!(
                rig.gateway
                    .api(
                        "",
                        Method::POST,
                        "/oauth/revoke",
                        format!("token={}", tokens[way].as_str().unwrap())
                    )
                    .await
                    .0,
                200
            ),
        }
        until("its tokens are refused", async || rig.using(&tokens).status().await == 401).await;
        assert_eq!((child.status().await, rig.refresh(&tokens).await.0), (401, 400), "{way}");
    }
    assert_eq!(rig.gateway.api("", Method::POST, "/oauth/revoke", "token=unknown").await.0, 200);
}

#[tokio::test]
async fn a_chain_starts_from_the_token_that_the_provider_gave_the_gateway() {
    let sts = Sts::start(3600, |_| None).await;
    let mut rig = Rig::start("", &sts.chain("up", 1)).await;
    let tokens = rig.tokens().await;
    assert_eq!(
        rig.using(&tokens).call("up__read", json!({})).await["result"]["_meta"]["perpro/posture"],
        "delegated"
    );
    let mut asked = Client::new(
        format!("{}/me", rig.login.0.url),
        &sts.seen()[0].form("subject_token").unwrap(),
    )
    .send(Method::GET, String::new())
    .await;
    assert_eq!(asked.next().await.unwrap()["sub"], "alice");

    let stranger =
        rig.gateway.client(&rig.gateway.mint("corp:bob", &["--group", "corp:eng"]).await);
    assert_eq!(refusal(&stranger.call("up__read", json!({})).await), "credential_unavailable");
    assert_eq!((sts.seen().len(), rig.upstream.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_callback_counts_only_in_its_own_browser_and_from_its_own_provider() {
    let mut rig = Rig::usual().await;
    rig.alice.stops_at = "/oauth/callback";
    let callback = rig.open(&[]).await.url.to_string();
    assert_eq!(Person::new("bob").open(&callback).await.status, 400);
    for forged in [callback.replace("iss=http", "iss=https"), callback.replace("iss=", "other=")] {
        assert_eq!(rig.alice.open(&forged).await.status, 400);
    }
    let causes = column(&rig.gateway.records(&json!({ "kind": "refusal" })).await.into(), "cause");
    assert_eq!(causes, ["invalid_state", "wrong_issuer", "wrong_issuer"]);
    assert!(rig.gateway.records(&json!({ "kind": "account" })).await.is_empty());
}

#[tokio::test]
async fn a_metadata_document_is_fetched_from_no_private_address_but_a_listed_host() {
    let certificate =
        rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".into()]).unwrap();
    let site = Server::start_tls(&certificate, "http/1.1", |seen| {
        let id = format!("https://{}/client.json", seen.header("host").unwrap());
        Answer::json(
            200,
            json!({ "client_id": id, "client_name": "Documented", "redirect_uris": [REDIRECT] }),
        )
    })
    .await;
    let by_address = site.origin.replace("http:", "https:") + "/client.json";
    let by_name = by_address.replace("127.0.0.1", "localhost");
    let setup =
        || Setup::bare().env("SSL_CERT_FILE", "ca.pem").file("ca.pem", &certificate.cert.pem());

    let mut rig = Rig::with(setup(), "", "credential.from = 'none'\n").await;
    for id in [&by_address, &by_name] {
        assert_eq!(rig.open(&[("client_id", id)]).await.status, 400);
    }
    let details =
        column(&rig.gateway.records(&json!({ "cause": "unknown_client" })).await.into(), "detail");
    assert!(
        site.seen().is_empty()
            && details.len() == 2
            && details.iter().all(|detail| detail.contains("private address")),
        "{details:?}"
    );

    let mut rig =
        Rig::with(setup(), "internal_client_hosts = ['localhost']\n", "credential.from = 'none'\n")
            .await;
    assert_eq!(
        rig.open(&[("client_id", &by_name.replace("client.json", "other.json"))]).await.status,
        400
    );
    rig.client = by_name.clone();
    let tokens = rig.tokens().await;
    rig.using(&tokens).call("up__read", json!({})).await;
    rig.gateway.record(json!({ "kind": "decision", "client": format!("local:{by_name}") })).await;
}

/// Only classified: nothing is sent to any of these.
#[test]
fn only_the_internet_is_public() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 224.0.0.1 255.255.255.255 \
        :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2001::1 2002:a00:1:: fd00::1 fe80::1 ff02::1";
    for (addresses, public) in [(private, false), ("11.0.0.1 172.32.0.1 100.128.0.1 2a00::1", true)]
    {
        for address in addresses.split_whitespace() {
            assert_eq!(perpro_http::is_public(address.parse().unwrap()), public, "{address}");
        }
    }
}

#[tokio::test]
async fn a_second_sign_in_brings_the_groups_of_its_own_time() {
    let mut rig = Rig::usual().await;
    rig.tokens().await;
    rig.login.control(json!({ "groups": { "alice": ["sales"] } })).await;
    rig.alice = Person::new("alice");
    let tokens = rig.tokens().await;
    assert!(rig.using(&tokens).tools().await.is_empty());
}

#[tokio::test]
async fn revoking_one_access_token_ends_the_others_of_its_grant() {
    let mut rig = Rig::usual().await;
    let first = rig.tokens().await;
    let (_, second) = rig.refresh(&first).await;
    let id = rig.gateway.record(json!({ "cause": "minted" })).await["credential"].clone();
    rig.gateway.json(&["token", "revoke", id.as_str().unwrap()]).await;
    assert_eq!([rig.using(&first).status().await, rig.using(&second).status().await], [401; 2]);
}

#[tokio::test]
async fn an_expired_access_token_still_ends_its_grant() {
    let setup = Setup::bare().env("PERPRO_ISSUERS__CORP__LOGIN__TOKEN_LIFETIME", "3s");
    let mut rig = Rig::with(setup, "", "credential.from = 'assertion'\n").await;
    let tokens = rig.tokens().await;
    until("it has expired", async || rig.using(&tokens).status().await == 401).await;
    let form = format!("token={}", tokens["access_token"].as_str().unwrap());
    assert_eq!(rig.gateway.api("", Method::POST, "/oauth/revoke", form).await.0, 200);
    assert_eq!(rig.refresh(&tokens).await.0, 400);
}

#[tokio::test]
async fn a_leaver_is_signed_out_when_a_call_is_the_first_to_hear_of_it() {
    let (login, upstream) = (Login::start(4).await, Mock::start().await);
    let sts = Server::start(|_| {
        Answer::json(200, json!({ "access_token": "traded", "token_type": "Bearer" }))
    })
    .await;
    let hop = format!(
        "credential.from = 'caller'\ncredential.hops = [{{ kind = 'token-exchange', token_url = '{}' }}]\n",
        sts.origin
    );
    let toml = login.toml() + &upstream.entry("up") + &hop + &allow_all(&["corp"]);
    let gateway = Setup::new(&toml).env("SECRET", CLIENT_SECRET).start().await;
    let client = register(&gateway, "Editor", &[REDIRECT]).await;
    let mut rig = Rig { login, upstream, gateway, client, alice: Person::new("alice") };
    let (calling, idle) = (rig.tokens().await, rig.tokens().await);
    rig.login.control(json!({ "left": ["alice"] })).await;
    until("her other client is shut out", async || {
        let client = rig.using(&calling);
        client.open("tools/call", json!({ "name": "up__read" })).await;
        rig.using(&idle).status().await == 401
    })
    .await;
    rig.login.control(json!({ "left": [] })).await;
    rig.tokens().await;
    assert_eq!(rig.refresh(&idle).await.0, 400);
}

#[tokio::test]
async fn with_two_providers_a_person_chooses() {
    let (first, second, browser) =
        tokio::join!(Login::start(3600), Login::start(3600), crate::browser::chromium());
    let toml = first.toml()
        + &second.toml().replace("issuers.corp", "issuers.partner")
        + "[upstreams.up]\ncommand = ['true']\ncredential.from = 'none'\n";
    let gateway = Setup::new(&toml).env("SECRET", CLIENT_SECRET).start().await;
    let visit = json!({ "url": format!("{}/console", gateway.origin), "person": "alice", "press": "^(partner|Sign.in|Continue.*)$" });
    assert_contains(&peers::post(&browser.url, visit).await["text"].to_string(), "partner:alice");
    crate::browser::assert_saw(&browser, &["Your access"]).await;
}
