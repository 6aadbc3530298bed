use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use perpro_core::Secret;
use url::Url;

use perpro_settings::Field;

const DEFAULT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8400);

#[derive(Clone)]
pub struct Listener {
    pub address: SocketAddr,
    public_url: Option<String>,
    pub tls: Option<Tls>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
}

#[derive(Clone)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: Secret,
    /// Where it is configured, for when the two turn out not to fit.
    pub place: String,
}

impl Listener {
    /// For one user's console.
    pub fn on_loopback(port: u16) -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            public_url: None,
            tls: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
        }
    }

    /// With no slash at its end. If the port is 0, set `address` to the bound one first.
    pub fn public_url(&self) -> String {
        self.public_url.clone().unwrap_or_else(|| default_url(self.address, self.tls.is_some()))
    }
}

pub(super) fn address(field: &Field<'_>) -> Option<SocketAddr> {
    let address = field.text()?.replace("localhost:", "127.0.0.1:").parse().ok();
    address.or_else(|| {
        field.reject("it is not an address and a port", r#"write it like "127.0.0.1:8400""#)
    })
}

fn place(root: &Field<'_>) -> (SocketAddr, Option<String>) {
    let address = root.get("listen").and_then(|field| address(&field));
    (address.unwrap_or(DEFAULT), root.get("public_url").and_then(|field| public_url(&field)))
}

fn default_url(address: SocketAddr, tls: bool) -> String {
    format!("{}://{address}", if tls { "https" } else { "http" })
}

pub(super) fn public_url_only(root: &Field<'_>) -> String {
    let (address, public_url) = place(root);
    public_url.unwrap_or_else(|| default_url(address, root.get("tls").is_some()))
}

pub(super) fn read(root: &Field<'_>) -> Listener {
    let (listen, (address, public_url)) = (root.get("listen"), place(root));
    let tls = root.get("tls").and_then(|tls| {
        let cert = tls
            .only(&["cert", "key"])
            .need("cert", "give the path of the certificate chain, in PEM");
        let key =
            tls.need("key", r#"write key = { file = "key.pem" }"#).and_then(|key| key.secret());
        Some(Tls { cert: cert?.file()?, key: key?, place: tls.value.origin.to_string() })
    });
    let secured = root.get("tls").is_some()
        || public_url.as_ref().is_some_and(|url| url.starts_with("https:"));
    if let Some(listen) = listen.filter(|_| !address.ip().is_loopback() && !secured) {
        listen.complain(
            "off loopback, tokens would cross the network in the clear",
            "set tls, or set an https public_url if a proxy in front ends TLS",
        );
    }
    let lowercase = |key| {
        root.get(key)?.list(|item| Some(item.text()?.trim_end_matches('/').to_ascii_lowercase()))
    };
    Listener {
        address,
        public_url,
        tls,
        allowed_hosts: lowercase("allowed_hosts").unwrap_or_default(),
        allowed_origins: lowercase("allowed_origins").unwrap_or_default(),
    }
}

fn public_url(field: &Field<'_>) -> Option<String> {
    let origin = Url::parse(field.text()?).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    });
    match origin {
        Some(url) if url.scheme() == "http" && !perpro_http::is_loopback(&url) => {
            field.reject("clients would send their tokens in the clear", "use https")
        }
        Some(url) => Some(url.origin().ascii_serialization()),
        None => field.reject(
            "it is not a scheme and a host",
            r#"write it like "https://mcp.example.com", without /mcp"#,
        ),
    }
}
