//! The kinds of hop. A new one is a file here and a line in [`KINDS`].

mod aws_sts;
mod client_credentials;
pub(crate) mod custom;
mod entra_obo;
mod google_impersonate;
mod google_sts;
mod jwt_bearer;
mod token_exchange;

use perpro_http::Address;
use perpro_settings::Field;

use crate::hop::Hop;
use crate::oauth::{CLIENT_KEYS, ClientAuth, Style, TokenClient};

type Read = fn(&Field<'_>) -> Option<Box<dyn Hop>>;

const KINDS: [(&str, Read); 7] = [
    ("token-exchange", token_exchange::read),
    ("jwt-bearer", jwt_bearer::read),
    ("client-credentials", client_credentials::read),
    ("entra-obo", entra_obo::read),
    ("google-sts", google_sts::read),
    ("google-impersonate", google_impersonate::read),
    ("aws-sts", aws_sts::read),
];
const COMMON_KEYS: [&str; 5] = ["kind", "token_url", "insecure_http", "timeout", "lifetime"];

pub(crate) fn read(
    field: &Field<'_>,
    custom: &[custom::HopKind],
) -> Option<(&'static str, Box<dyn Hop>)> {
    let own =
        KINDS.iter().map(|(name, read)| (*name, read as &(dyn Fn(&Field<'_>) -> _ + Send + Sync)));
    let kinds: Vec<_> = own
        .chain(custom.iter().map(|kind| (kind.name, &*kind.read)))
        .map(|(name, read)| (name, (name, read)))
        .collect();
    let (name, read) =
        field.need("kind", r#"say which it is, like kind = "token-exchange""#)?.choice(&kinds)?;
    Some((name, read(field)?))
}

/// Checks that a hop has no keys but the common ones and `own`, and reads its address.
fn address(field: &Field<'_>, own: &[&str], default: Option<String>) -> Option<Address> {
    field.only(&[own, &COMMON_KEYS].concat());
    let insecure = field.flag("insecure_http");
    match default.filter(|_| field.get("token_url").is_none()) {
        Some(default) => field.address(&default, insecure),
        None => {
            let url = field.need("token_url", "give the service's token endpoint")?;
            url.address(url.text()?, insecure)
        }
    }
}

/// Like [`address`], for a hop at which the gateway is an OAuth client.
fn token_client(
    field: &Field<'_>,
    own: &[&str],
    default: Option<String>,
    style: Style,
) -> Option<TokenClient> {
    let (url, auth) =
        (address(field, &[own, &CLIENT_KEYS].concat(), default), ClientAuth::read(field, style));
    Some(TokenClient { url: url?, auth: auth?.into() })
}

/// What a token is asked to be good for.
struct Purpose {
    audience: Option<String>,
    resource: Option<String>,
    scope: Option<String>,
    /// For the evidence: the audience, the resource, or else the service.
    name: String,
}

impl Purpose {
    const KEYS: [&str; 3] = ["audience", "resource", "scope"];

    fn read(field: &Field<'_>, client: &TokenClient) -> Self {
        let (audience, resource, scope) =
            (field.optional("audience"), field.optional("resource"), field.words("scope"));
        let name = audience.clone().or(resource.clone()).unwrap_or_else(|| client.url.origin());
        Self { audience, resource, scope, name }
    }

    fn after<'a>(
        &'a self,
        parameters: &[(&'a str, Option<&'a str>)],
    ) -> Vec<(&'a str, Option<&'a str>)> {
        let values = [&self.audience, &self.resource, &self.scope].map(Option::as_deref);
        parameters.iter().copied().chain(Self::KEYS.into_iter().zip(values)).collect()
    }
}
