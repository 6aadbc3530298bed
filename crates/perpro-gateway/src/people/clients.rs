//! MCP clients, by their metadata document or by registration.

use std::time::Duration;

use http::Request;
use perpro_core::{Cache, Digest, LOCAL, Qualified, clip};
use perpro_http::{Address, Client};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Trouble;
use crate::Engine;
use crate::seal::Handle;

/// Of the redirect URIs together, since a registration travels in its client's id.
const MOST_BYTES: usize = 1000;
const LONGEST_ID: usize = 512;
const DOCUMENTS_KEPT: Duration = Duration::from_secs(300);
/// A browser would run these, or read from the machine.
const FORBIDDEN_SCHEMES: [&str; 8] =
    ["javascript", "data", "file", "vbscript", "blob", "about", "filesystem", "view-source"];

/// As a client describes itself.
#[derive(Deserialize)]
struct Description {
    client_id: Option<String>,
    client_name: Option<String>,
    redirect_uris: Vec<String>,
}

/// A name and redirect URIs. Nothing is stored, so nobody can fill anything by registering.
#[derive(Clone, Serialize, Deserialize)]
struct Registration(String, Vec<String>);

impl Handle for Registration {
    const KIND: &'static str = "client";
}

pub struct OAuthClient {
    /// As rules and the evidence name it.
    pub id: Qualified,
    /// Its own word.
    pub name: String,
    /// The host that vouches for it, unless it only registered.
    pub publisher: Option<String>,
    redirects: Vec<String>,
}

pub struct Clients {
    /// Whose documents may be at private addresses.
    internal_hosts: Vec<String>,
    public: Client,
    documents: Cache<String, Registration>,
}

impl Clients {
    pub fn new(internal_hosts: Vec<String>, http: &Client) -> Self {
        let documents = Cache::new(1000).lasting(|_| DOCUMENTS_KEPT);
        Self { internal_hosts, public: http.only_public(), documents }
    }

    pub(crate) fn tidy(&self) {
        self.documents.tidy();
    }
}

fn is_usable(redirect: &str) -> bool {
    Url::parse(redirect).is_ok_and(|url| {
        let safe = url.scheme() != "http" || perpro_http::is_loopback(&url);
        let plain = redirect.bytes().all(|byte| byte.is_ascii_graphic())
            && url.fragment().is_none()
            && url.username().is_empty()
            && url.password().is_none();
        // Such as `x-safari-https:` and `microsoft-edge:https://`, which open a site of any name.
        let relays = url.path().contains("://")
            || url.scheme().ends_with("-http")
            || url.scheme().ends_with("-https");
        let own = url.scheme().starts_with("http")
            || !(url.is_special() || relays || url.scheme() == "intent");
        safe && plain && own && !FORBIDDEN_SCHEMES.contains(&url.scheme())
    })
}

/// A program on the person's machine takes whichever port is free.
pub(super) fn without_free_port(redirect: &str) -> String {
    let local =
        Url::parse(redirect).ok().filter(|url| url.scheme() == "http" && is_usable(redirect));
    local
        .and_then(|mut url| url.set_port(None).ok().map(|()| url.into()))
        .unwrap_or_else(|| redirect.to_owned())
}

impl Registration {
    /// One URI that cannot be used does not spoil the others.
    fn read(
        Description { client_name, mut redirect_uris, .. }: Description,
    ) -> Result<Self, Trouble> {
        redirect_uris.retain(|uri| is_usable(uri));
        if redirect_uris.is_empty()
            || redirect_uris.iter().map(String::len).sum::<usize>() > MOST_BYTES
        {
            let text = format!(
                "Give up to {MOST_BYTES} bytes of redirect_uris: https, http on loopback, or an app's own scheme."
            );
            return Err(Trouble::invalid("invalid_redirect_uri", text));
        }
        let name = client_name
            .filter(|name| !name.trim().is_empty())
            .unwrap_or("An unnamed client".into());
        Ok(Self(clip(&name, 80).into(), redirect_uris))
    }
}

impl OAuthClient {
    pub fn has_document(client_id: &str) -> bool {
        client_id.starts_with("https://")
    }

    pub(super) fn name_of(client_id: &str) -> Option<Qualified> {
        match Self::has_document(client_id) {
            true => Qualified::new(LOCAL, client_id).ok(),
            false => Qualified::new(
                LOCAL,
                &format!("client-{}", Digest::of(client_id.as_bytes()).short(24)),
            )
            .ok(),
        }
    }

    /// The one asked for if it is the client's, or else its only one.
    pub(super) fn redirect(&self, asked: Option<&str>) -> Option<String> {
        match (asked, self.redirects.as_slice()) {
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
            (Some(asked), known) => known
                .iter()
                .any(|known| without_free_port(known) == without_free_port(asked))
                .then(|| asked.to_owned()),
        }
    }
}

impl Engine {
    /// RFC 7591. Every client is public, whatever it asks to be.
    pub fn register(&self, body: &[u8]) -> Result<serde_json::Value, Trouble> {
        let unreadable = || {
            Trouble::invalid("invalid_client_metadata", "Post a JSON object with redirect_uris.")
        };
        let registration =
            Registration::read(serde_json::from_slice(body).map_err(|_| unreadable())?)?;
        Ok(serde_json::json!({
            "client_id": self.seal.close(&registration, None, &[]).ok_or_else(unreadable)?,
            "client_name": registration.0,
            "redirect_uris": registration.1,
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
        }))
    }

    pub async fn client(&self, client_id: &str) -> Result<OAuthClient, Trouble> {
        let unknown = || {
            Trouble::invalid(
                "unknown_client",
                "The gateway does not know this client. Remove the server from it, and add it again.",
            )
        };
        let id = OAuthClient::name_of(client_id).ok_or_else(unknown)?;
        let (Registration(name, redirects), publisher) = match OAuthClient::has_document(client_id)
        {
            true => {
                let url = Url::parse(client_id).ok().filter(|url| {
                    url.as_str() == client_id
                        && url.path() != "/"
                        && url.fragment().is_none()
                        && client_id.len() <= LONGEST_ID
                });
                let host =
                    url.and_then(|url| url.host_str().map(String::from)).ok_or_else(unknown)?;
                // What went wrong would tell a stranger about the network.
                let failed = |why| {
                    Trouble::invalid(
                        "unknown_client",
                        "This client's metadata document cannot be used.",
                    )
                    .because(why)
                };
                (self.document(client_id, &host).await.map_err(failed)?, Some(host))
            }
            false => (self.seal.open(client_id, None, &[]).ok_or_else(unknown)?, None),
        };
        Ok(OAuthClient { id, name, publisher, redirects })
    }

    async fn document(&self, url: &str, host: &str) -> Result<Registration, String> {
        let Clients { internal_hosts, public, documents } = &self.clients;
        if let Some(known) = documents.get(url) {
            return Ok(known);
        }
        let http = if internal_hosts.iter().any(|internal| internal == host) {
            &self.http
        } else {
            public
        };
        let address = Address::parse(url, false).map_err(|error| error.to_string())?;
        let description: Description =
            http.fetch(&address, Request::default()).await.map_err(|error| error.to_string())?;
        if description.client_id.as_deref() != Some(url) {
            return Err("its client_id is not its URL".into());
        }
        let registration = Registration::read(description).map_err(|trouble| trouble.text)?;
        documents.insert(url.to_owned(), registration.clone());
        Ok(registration)
    }
}
