//! How the gateway proves to a token service who it is.

use http::Request;
use perpro_core::Secret;
use perpro_http::{Address, authorize_client, form};
use perpro_settings::{Field, LiveSecret};

use super::client_key::ClientKey;
use crate::{Cause, Failure};

pub const CLIENT_KEYS: [&str; 7] = [
    "client_id",
    "client_secret",
    "client_auth",
    "client_key",
    "client_key_id",
    "client_cert",
    "client_assertion",
];
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// Where a client's secret goes.
#[derive(Clone, Copy)]
pub enum Style {
    Basic,
    Post,
}

pub enum ClientAuth {
    Public(Option<String>),
    Secret(String, LiveSecret, Style),
    Key(String, Box<ClientKey>),
    /// A token that the platform issues to the gateway's workload.
    Workload(String, LiveSecret),
}

/// A file is read for each use, since platforms replace their tokens often.
pub(crate) fn afresh(secret: &LiveSecret) -> Result<Secret, Failure> {
    secret.refresh().map_err(|error| Failure {
        retryable: true,
        ..Cause::NoCredential.because(format_args!("the file of a secret cannot be read: {error}"))
    })?;
    Ok(secret.current())
}

impl ClientAuth {
    pub fn read(field: &Field<'_>, usual: Style) -> Option<Self> {
        let id = || field.required("client_id", "name the gateway's client at this service");
        if field.get("client_secret").is_none() {
            field.forbid(&["client_auth"], "it applies only with client_secret");
        }
        if field.get("client_key").is_none() {
            field.forbid(&["client_key_id", "client_cert"], "it applies only with client_key");
        }
        match ["client_secret", "client_key", "client_assertion"].map(|key| field.get(key)) {
            [None, None, None] => Some(Self::Public(field.optional("client_id"))),
            [Some(secret), None, None] => {
                let styles = [("basic", Style::Basic), ("post", Style::Post)];
                let style =
                    field.get("client_auth").map_or(Some(usual), |style| style.choice(&styles));
                let secret = secret.live_secret();
                Some(Self::Secret(id()?, secret?, style?))
            }
            [None, Some(key), None] => {
                Some(Self::Key(id()?, Box::new(ClientKey::read(field, &key)?)))
            }
            [None, None, Some(token)] => Some(Self::Workload(id()?, token.live_secret()?)),
            _ => field.reject(
                "it has more than one of client_secret, client_key and client_assertion",
                "keep one of them",
            ),
        }
    }

    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Public(id) => id.as_deref(),
            Self::Secret(id, ..) | Self::Key(id, _) | Self::Workload(id, _) => Some(id),
        }
    }

    pub(super) fn secret(&self) -> Option<Secret> {
        match self {
            Self::Secret(_, secret, _) | Self::Workload(_, secret) => Some(secret.current()),
            Self::Public(_) | Self::Key(..) => None,
        }
    }

    pub(super) fn request(
        &self,
        url: &Address,
        parameters: &[(&str, Option<&str>)],
    ) -> Result<Request<perpro_http::Payload>, Failure> {
        let (secret, assertion) = match self {
            Self::Secret(id, secret, Style::Basic) => {
                let mut request = form(parameters);
                authorize_client(&mut request, id, &afresh(secret)?);
                return Ok(request);
            }
            Self::Secret(_, secret, Style::Post) => (Some(afresh(secret)?), None),
            Self::Key(id, key) => (None, Some(key.assertion(id, url.expose())?)),
            Self::Workload(_, token) => (None, Some(afresh(token)?)),
            Self::Public(_) => (None, None),
        };
        let proof = [
            ("client_id", self.id()),
            ("client_secret", secret.as_ref().map(Secret::expose)),
            ("client_assertion_type", assertion.as_ref().map(|_| ASSERTION_TYPE)),
            ("client_assertion", assertion.as_ref().map(Secret::expose)),
        ];
        Ok(form(&[parameters, &proof].concat()))
    }
}
