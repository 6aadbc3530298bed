//! Finds an upstream's authorization server, and becomes a client of it.

use std::sync::Arc;
use std::time::Duration;

use http::header::WWW_AUTHENTICATE;
use perpro_broker::oauth::{ClientAuth, Style, TokenClient};
use perpro_http::{Address, post};
use perpro_identity::Metadata;
use perpro_settings::LiveSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Trouble;
use super::authority::Authority;
use crate::Engine;
use crate::tokens::from_now;
use crate::vault::{Stored, Stowed};

/// A server that has forgotten a client does not say so to the gateway, only to the person.
const REGISTRATION_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// What is configured. The rest is discovered.
#[derive(Default)]
pub struct OAuthSettings {
    pub issuer: Option<Address>,
    /// For authorizing, and for tokens.
    pub endpoints: Option<(Address, Address)>,
    pub client: Option<Arc<ClientAuth>>,
    pub scope: Option<String>,
    pub resource: Option<String>,
    pub parameters: Vec<(String, String)>,
}

/// RFC 9728.
#[derive(Deserialize)]
struct Protected {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// A client that the gateway got for itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registered {
    client_id: String,
    client_secret: Option<Stowed>,
    token_endpoint_auth_method: Option<String>,
}

impl Stored for Registered {
    const KIND: &'static str = "registration";
}

impl Registered {
    pub(super) fn auth(&self) -> Arc<ClientAuth> {
        let (id, secret) = (
            self.client_id.clone(),
            self.client_secret.clone().map(|secret| LiveSecret::fixed(secret.0)),
        );
        Arc::new(match (secret, self.token_endpoint_auth_method.as_deref()) {
            (None, _) | (_, Some("none")) => ClientAuth::Public(Some(id)),
            (Some(secret), Some("client_secret_post")) => {
                ClientAuth::Secret(id, secret, Style::Post)
            }
            (Some(secret), _) => ClientAuth::Secret(id, secret, Style::Basic),
        })
    }
}

fn failed(why: impl std::fmt::Display) -> Trouble {
    Trouble::unavailable("discovery_failed", why)
}

fn same_issuer(a: &str, b: &str) -> bool {
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

impl Engine {
    pub(super) fn link_redirect(&self, upstream: &str) -> String {
        format!("{}/console/connect/{upstream}/callback", self.public_url)
    }

    /// How the gateway describes itself as a client, in a registration or as a document.
    pub fn own_description(&self, upstream: &str) -> serde_json::Value {
        json!({
            "client_id": format!("{}/console/connect/{upstream}/client.json", self.public_url),
            "client_name": "perpro",
            "redirect_uris": [self.link_redirect(upstream)],
            "application_type": if self.public_url.starts_with("https:") { "web" } else { "native" },
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        })
    }

    /// Also gives the client, if it is not a configured one.
    pub(super) async fn upstream_authority(
        &self,
        upstream: &str,
        server: Option<&Address>,
        settings: &OAuthSettings,
    ) -> Result<(Authority, Option<Registered>), Trouble> {
        let (mut scope, mut resource, redirect) =
            (settings.scope.clone(), settings.resource.clone(), self.link_redirect(upstream));
        if let (Some((authorize, url)), Some(auth)) =
            (settings.endpoints.clone(), settings.client.clone())
        {
            return Ok((
                Authority {
                    authorize,
                    token: TokenClient { url, auth },
                    issuer: None,
                    scope,
                    resource,
                    redirect,
                },
                None,
            ));
        }
        let issuer = match (&settings.issuer, server) {
            (Some(issuer), _) => issuer.clone(),
            (None, server) => {
                let server = server.ok_or_else(|| failed("there is no server to ask"))?;
                let (protected, asked) = self.protected_resource(server).await?;
                scope = scope
                    .or(asked)
                    .or(protected.scopes_supported.map(|scopes| scopes.join(" ")))
                    .filter(|scope| !scope.is_empty());
                resource = resource.or(Some(protected.resource));
                let named = protected
                    .authorization_servers
                    .first()
                    .ok_or_else(|| failed("it names no authorization server"))?;
                server.join(named).map_err(failed)?
            }
        };
        let metadata =
            Metadata::discover(&self.http, &issuer, |named| same_issuer(named, issuer.expose()))
                .await
                .map_err(failed)?;
        if settings.issuer.is_none()
            && !metadata
                .code_challenge_methods_supported
                .iter()
                .flatten()
                .any(|method| method == "S256")
        {
            return Err(failed("its authorization server does not offer PKCE S256"));
        }
        if let Some(scope) = scope
            .as_mut()
            .filter(|scope| settings.scope.is_none() && !scope.contains("offline_access"))
            && metadata.scopes_supported.iter().flatten().any(|known| known == "offline_access")
        {
            scope.push_str(" offline_access");
        }
        let (auth, registered) = match &settings.client {
            Some(auth) => (auth.clone(), None),
            None => self
                .own_client(upstream, &issuer, &metadata)
                .await
                .map(|registered| (registered.auth(), Some(registered)))?,
        };
        let endpoint = |url: &Option<String>| {
            issuer
                .join(url.as_deref().ok_or_else(|| failed("its metadata lacks an endpoint"))?)
                .map_err(failed)
        };
        let (authorize, url) =
            (endpoint(&metadata.authorization_endpoint)?, endpoint(&metadata.token_endpoint)?);
        let issuer = Some((
            metadata.issuer,
            metadata.authorization_response_iss_parameter_supported == Some(true),
        ));
        Ok((
            Authority {
                authorize,
                token: TokenClient { url, auth },
                issuer,
                scope,
                resource,
                redirect,
            },
            registered,
        ))
    }

    /// Also gives the scope that the server's challenge asks for.
    async fn protected_resource(
        &self,
        server: &Address,
    ) -> Result<(Protected, Option<String>), Trouble> {
        let mut probe =
            post("application/json", r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.into());
        probe.headers_mut().insert(
            http::header::ACCEPT,
            http::HeaderValue::from_static("application/json, text/event-stream"),
        );
        let answer = tokio::time::timeout(PROBE_TIMEOUT, self.http.exchange(server, probe))
            .await
            .map_err(failed)?
            .map_err(failed)?;
        let parameter = |name: &str| {
            let challenges = answer
                .headers()
                .get_all(WWW_AUTHENTICATE)
                .iter()
                .filter_map(|value| value.to_str().ok());
            challenges
                .filter_map(|challenge| {
                    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
                })
                .next()
                .map(String::from)
        };
        let root = "/.well-known/oauth-protected-resource";
        let places = parameter("resource_metadata")
            .into_iter()
            .chain([format!("{root}{}", server.path().trim_end_matches('/')), root.into()]);
        for place in places {
            let Ok(protected) =
                self.http.get::<Protected>(&server.join(&place).map_err(failed)?).await
            else {
                continue;
            };
            // Or it could have people give it their tokens for another server.
            let folder = |address: &Address| {
                format!("{}{}/", address.origin(), address.path().trim_end_matches('/'))
            };
            return match server
                .join(&protected.resource)
                .is_ok_and(|named| folder(server).starts_with(&folder(&named)))
            {
                true => Ok((protected, parameter("scope"))),
                false => Err(failed("its metadata is about another resource")),
            };
        }
        Err(failed(
            "it publishes no protected resource metadata; configure credential.oauth, or api_key",
        ))
    }

    async fn own_client(
        &self,
        upstream: &str,
        issuer: &Address,
        metadata: &Metadata,
    ) -> Result<Registered, Trouble> {
        let mut description = self.own_description(upstream);
        let document = description.as_object_mut().and_then(|members| members.remove("client_id"));
        let Some(endpoint) = &metadata.registration_endpoint else {
            let takes_documents = metadata.client_id_metadata_document_supported == Some(true)
                && self.public_url.starts_with("https:");
            let client_id =
                document.as_ref().and_then(|url| url.as_str()).filter(|_| takes_documents);
            let client_id = client_id.ok_or_else(|| failed("its authorization server takes no new clients; give credential.oauth.client_id"))?;
            return Ok(Registered {
                client_id: client_id.into(),
                client_secret: None,
                token_endpoint_auth_method: None,
            });
        };
        let id = format!("{} {}", metadata.issuer, self.link_redirect(upstream));
        if let Some(known) = self.vault.get(&id).await? {
            return Ok(known.value);
        }
        let offered = metadata.token_endpoint_auth_methods_supported.as_ref();
        let method = ["none", "client_secret_basic", "client_secret_post"]
            .into_iter()
            .find(|method| offered.is_none_or(|known| known.iter().any(|known| known == method)));
        description.as_object_mut().and_then(|members| {
            members.insert("token_endpoint_auth_method".into(), method?.into())
        });
        let request = post("application/json", description.to_string());
        let registered: Registered = self
            .http
            .fetch(&issuer.join(endpoint).map_err(failed)?, request)
            .await
            .map_err(|error| failed(format_args!("registering: {error}")))?;
        self.vault.put(id, None, &registered, from_now(REGISTRATION_KEPT)).await?;
        Ok(registered)
    }
}
