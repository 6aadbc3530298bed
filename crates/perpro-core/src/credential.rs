use std::sync::Arc;

use crate::Secret;

/// What an upstream is given for one caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub material: Material,
    /// The header or variable for a token. Without one it is a bearer.
    pub place: Option<Arc<str>>,
    /// When the token that it was exchanged for expires. After that it serves only its own request.
    pub until: Option<jiff::Timestamp>,
    /// The database role that it logs in as.
    pub role: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Material {
    Token(Secret),
    Aws(Arc<AwsKeys>),
    Certificate(Arc<Certificate>),
}

/// A client certificate with its issuers in DER, and its key in PEM.
#[derive(Debug, PartialEq)]
pub struct Certificate {
    pub chain: Vec<Vec<u8>>,
    pub key: Secret,
    pub expires: jiff::Timestamp,
}

/// Temporary keys, and what requests are signed for.
#[derive(Debug, PartialEq)]
pub struct AwsKeys {
    pub id: Secret,
    pub key: Secret,
    pub session: Secret,
    pub region: String,
    pub service: String,
}

impl Material {
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let secrets = match self {
            Self::Token(token) => [Some(token), None],
            Self::Certificate(certificate) => [Some(&certificate.key), None],
            Self::Aws(keys) => [Some(&keys.key), Some(&keys.session)],
        };
        secrets.into_iter().flatten()
    }
}
