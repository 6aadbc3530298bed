use std::path::PathBuf;
use std::time::Duration;

use perpro_core::{Digest, Name};
use perpro_http::{Address, Client};

use serde_json::Value;

use crate::claims::Claims;
use crate::keys::Keys;
use crate::{ClaimNames, Introspection, Metadata};

/// Entra's `common` and `organizations` endpoints name their issuer with this in it.
const TENANT: &str = "{tenantid}";

pub enum KeySource {
    Discovery,
    Url(Address),
    File(PathBuf),
}

#[derive(Clone)]
pub enum Workspace {
    Fixed(Name),
    Claim(String),
    /// As a gateway's assertion states it, with every name qualified already.
    Asserted,
}

/// How one issuer's claims are read.
pub struct Profile {
    pub name: String,
    /// Of all that is configured for it.
    pub fingerprint: Digest,
    pub claims: ClaimNames,
    pub workspace: Workspace,
    /// Each claim must hold one of its values.
    pub require: Vec<(String, Vec<Value>)>,
}

impl std::ops::Deref for IssuerSettings {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        &self.profile
    }
}

pub struct IssuerSettings {
    pub profile: Profile,
    /// As configured. Tokens must carry exactly this, or what discovery names instead.
    pub url: String,
    pub address: Address,
    pub keys: KeySource,
    pub keys_refresh: Duration,
    /// How long the keys outlast an outage.
    pub keys_max_age: Duration,
    pub audiences: Vec<String>,
    pub introspection: Option<Introspection>,
}

pub(crate) struct Issuer {
    pub(crate) settings: IssuerSettings,
    pub(crate) client: Client,
    pub(crate) keys: Keys,
    /// For signing people in.
    pub(crate) metadata: tokio::sync::OnceCell<Metadata>,
    pub(crate) introspecting: crate::introspection::State,
}

impl Issuer {
    pub(crate) fn new(settings: IssuerSettings, client: Client) -> Self {
        Self {
            settings,
            client,
            keys: Keys::default(),
            metadata: Default::default(),
            introspecting: Default::default(),
        }
    }

    /// Whether `iss` could be this issuer. It only picks the keys to try.
    pub(crate) fn resembles(&self, iss: &str) -> bool {
        iss.trim_end_matches('/') == self.settings.url.trim_end_matches('/')
    }

    /// Whether `iss` could be a tenant of this issuer.
    pub(crate) fn hosts(&self, iss: &str) -> bool {
        let ends = self.tenant_template().and_then(|template| {
            let (before, after) = template.split_once(TENANT)?;
            Some(iss.starts_with(before) && iss.ends_with(after))
        });
        ends == Some(true)
    }

    fn tenant_template(&self) -> Option<String> {
        let url = self.settings.url.trim_end_matches('/');
        let base =
            ["/common/v2.0", "/organizations/v2.0"].iter().find_map(|end| url.strip_suffix(end))?;
        Some(format!("{base}/{TENANT}/v2.0"))
    }

    pub(crate) async fn discover(&self) -> Result<Metadata, String> {
        let is_meant =
            |named: &str| self.resembles(named) || self.tenant_template().as_deref() == Some(named);
        Metadata::discover(&self.client, &self.settings.address, is_meant).await
    }
}

/// Whether the token's `iss` is exactly `expected`, with the token's own tenant filled in.
pub(crate) fn is_issued_by(claims: &Claims, expected: &str) -> bool {
    let Some(iss) = claims.text("iss") else { return false };
    match claims.text("tid") {
        Some(tenant) => iss == expected.replace(TENANT, tenant),
        None => iss == expected,
    }
}
