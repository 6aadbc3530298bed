use std::fmt;

use http::Uri;
use url::{Host, Url};

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("it is not an http or https URL")]
    Invalid,
    #[error("it holds a user name or password")]
    UserInfo,
    #[error("it is plain http to a host other than loopback")]
    Insecure,
    #[error("it leads from another host to loopback")]
    Inward,
}

/// A URL that is safe to send secrets to. It may hold one itself, so it prints only its origin.
#[derive(Clone)]
pub struct Address {
    url: Url,
    uri: Uri,
    insecure_http: bool,
}

impl Address {
    pub fn parse(text: &str, insecure_http: bool) -> Result<Self, AddressError> {
        let url = Url::parse(text).map_err(|_| AddressError::Invalid)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(AddressError::UserInfo);
        }
        match url.scheme() {
            "https" => {}
            "http" if insecure_http || is_loopback(&url) => {}
            "http" => return Err(AddressError::Insecure),
            _ => return Err(AddressError::Invalid),
        }
        let uri = url.as_str().parse().map_err(|_| AddressError::Invalid)?;
        Ok(Self { url, uri, insecure_http })
    }

    /// A URL that this one refers to, held to the same standard.
    pub fn join(&self, reference: &str) -> Result<Self, AddressError> {
        let url = self.url.join(reference).map_err(|_| AddressError::Invalid)?;
        if is_loopback(&url) && !is_loopback(&self.url) {
            return Err(AddressError::Inward);
        }
        Self::parse(url.as_str(), self.insecure_http)
    }

    pub fn uri(&self) -> Uri {
        self.uri.clone()
    }

    /// The whole of it, which may hold a secret.
    pub fn expose(&self) -> &str {
        self.url.as_str()
    }

    pub fn path(&self) -> &str {
        self.url.path()
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    }
}
