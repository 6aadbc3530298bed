//! Configuration: its mistakes, its sources, and TLS.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const UP: &str = "[upstreams.up]\nurl = 'https://up.example/mcp'\ncredential.from = 'none'\n";

#[tokio::test]
async fn a_bad_config_stops_start_up_with_file_line_cause_and_remedy() {
    let rule = |rest: &str| format!("{UP}[[rules]]\nname = 'r'\n{rest}");
    let cases = [
        (format!("{UP}timeout = 60s"), 4, "not TOML", "needs quotes"),
        (format!("{UP}timeuot = '1s'"), 4, "no such setting", "did you mean `timeout`?"),
        (format!("{UP}timeout = 60"), 4, "not a duration", "\"60s\""),
        (
            UP.replace("credential.from = 'none'\n", ""),
            1,
            "`credential` is missing",
            "credential.from",
        ),
        (UP.replace("https", "http"), 2, "plain http", "insecure_http"),
        (
            UP.replace("'none'", "'shared'\ncredential.secret = 'canary'"),
            4,
            "cannot stand in the configuration",
            "env = ",
        ),
        (
            UP.replace("'none'", "'shared'\ncredential.secret.env = 'UNSET'"),
            4,
            "UNSET is not set",
            "set it",
        ),
        (
            format!("{UP}headers.Authorization = 'Bearer canary'"),
            4,
            "shared credential",
            "from = \"shared\"",
        ),
        (format!("limits.request_bytes = 999999999\n{UP}"), 1, "not a number in range", "16777216"),
        (
            format!("{UP}[issuers.ci]\nurl = 'https://token.actions.githubusercontent.com'"),
            4,
            "whole world",
            "add require",
        ),
        (rule("effect = 'allow'"), 4, "whom it is for", "subjects"),
        (rule("effect = 'allow'\ngroups = ['eng']"), 7, "issuer:id", "local:eng"),
        (rule("effect = 'deny'\ntools = ['upp__x']"), 7, "fits no upstream", "did you mean `up`?"),
        (rule("effect = 'deny'\nwhen = 'arg.x == 1'"), 7, "`arg` is unknown", "CEL"),
    ];
    for (toml, line, cause, remedy) in cases {
        let output = Setup::new(&toml).run(&["serve"]).await;
        assert_eq!(output.code, 1, "{toml}");
        let (problem, help) = output.stderr.split_once("\n  help: ").unwrap();
        assert_contains(problem, &format!("perpro.toml:{line}: "));
        assert_contains(problem, cause);
        assert_contains(help, remedy);
        assert!(!output.stderr.contains("canary"));
    }

    let exposed = Setup::new(UP).env("PERPRO_LISTEN", "0.0.0.0:0").run(&["check"]).await;
    assert_contains(&exposed.stderr, "PERPRO_LISTEN: listen: off loopback");
    let two = Setup::new(&format!("lisen = 1\n{UP}pin = 'yes'")).run(&["check"]).await;
    assert_eq!(two.stderr.matches("help: ").count(), 2, "{two:?}");
}

#[tokio::test]
async fn variables_alone_or_a_file_as_windows_saves_it_configure_a_gateway() {
    let upstream = Mock::start().await;
    let toml = format!("# Café\n{}{}", upstream.toml("up"), allow_all(&["local"]));
    let by_setting = Setup::bare()
        .env("PERPRO_UPSTREAMS__UP__URL", &format!("{}/mcp", upstream.origin))
        .env("PERPRO_UPSTREAMS__UP__CREDENTIAL__FROM", "shared")
        .env("PERPRO_UPSTREAMS__UP__CREDENTIAL__SECRET", "from-a-variable")
        .env("PERPRO_RULES", "[{ name = 'all', effect = 'allow', issuers = ['local'] }]");
    let windows = Setup::new(&format!("\u{feff}{}", toml.replace('\n', "\r\n")));
    for setup in [by_setting, Setup::bare().env("PERPRO_CONFIG_TOML", &toml), windows] {
        let gateway = setup.start().await;
        assert_eq!(said(&gateway.person("alice").await.call("up__read", json!({})).await), "done");
    }
    assert_eq!(upstream.calls()[0].bearer(), "from-a-variable");
}

#[tokio::test]
async fn tls_works_towards_clients_and_upstreams() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let upstream = Mock::start().await;
    let toml = [
        "tls = { cert = 'cert.pem', key = { file = 'key.pem' } }\n",
        &upstream.toml("up"),
        &allow_all(&["local"]),
    ];
    let inner = Setup::new(&toml.concat())
        .file("cert.pem", &identity.cert.pem())
        .file("key.pem", &identity.signing_key.serialize_pem());
    let inner = inner.start().await;
    let address = inner.origin.strip_prefix("http://").unwrap();

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let trust = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let trust = Arc::new(
        trust
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let mut stream = tokio_rustls::TlsConnector::from(trust)
        .connect("localhost".try_into().unwrap(), socket)
        .await
        .unwrap();
    stream
        .write_all(b"GET /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .await
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert_contains(&response, "resource_metadata=\"https://");

    // A second gateway takes the first for its upstream, over HTTP/2.
    let url = format!("https://{}/mcp/up", address.replace("127.0.0.1", "localhost"));
    let toml = format!(
        "[upstreams.up]\nurl = '{url}'\ncredential = {{ from = 'shared', secret.env = 'TOKEN' }}\n{}",
        allow_all(&["local"])
    );
    let token = inner.mint("outer", &[]).await;
    let other = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (trusted, reached) in [(&other, 0), (&identity, 1)] {
        let outer = Setup::new(&toml)
            .env("TOKEN", &token)
            .env("SSL_CERT_FILE", "ca.pem")
            .file("ca.pem", &trusted.cert.pem());
        let outer = outer.start().await;
        let answer = outer.person("alice").await.call("up__read", json!({})).await;
        assert_eq!((upstream.calls().len(), said(&answer) == "done"), (reached, reached == 1));
    }
}
