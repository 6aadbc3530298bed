//! What an authorization server publishes about itself (RFC 8414 and OpenID discovery).

use perpro_http::{Address, Client};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Metadata {
    pub issuer: String,
    pub jwks_uri: Option<String>,
    pub introspection_endpoint: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    pub client_id_metadata_document_supported: Option<bool>,
}

impl Metadata {
    /// `is_meant` says whether the issuer that it names is the one at `address`.
    pub async fn discover(
        client: &Client,
        address: &Address,
        is_meant: impl Fn(&str) -> bool,
    ) -> Result<Self, String> {
        let (origin, path) = (address.origin(), address.path().trim_end_matches('/'));
        let mut places = vec![
            format!("{origin}{path}/.well-known/openid-configuration"),
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
        ];
        places.truncate(if path.is_empty() { 2 } else { 3 });
        let mut failure = None;
        for place in places {
            let place = address.join(&place).map_err(|error| error.to_string())?;
            let problem = match client.get::<Self>(&place).await {
                Ok(found) if is_meant(&found.issuer) => return Ok(found),
                Ok(found) => {
                    return Err(format!("its metadata names the issuer {:?}", found.issuer));
                }
                Err(error) if error.is_answer() => error,
                Err(error) => return Err(format!("discovery failed: {error}")),
            };
            failure.get_or_insert(problem);
        }
        Err(failure.map(|error| format!("discovery failed: {error}")).unwrap_or_default())
    }
}
