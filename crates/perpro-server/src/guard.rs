//! Checks `Host` and `Origin`, so that a web page cannot reach the gateway by DNS rebinding.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use perpro_gateway::config::Listener;

pub(crate) struct Guard {
    hosts: Vec<String>,
    origins: Vec<String>,
}

/// Without the port, and without the brackets around an IPv6 address.
fn host_name(authority: &str) -> &str {
    let split = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    split.map_or(authority, |(name, _)| name).trim_matches(['[', ']'])
}

impl Guard {
    pub(crate) fn new(listener: &Listener) -> Self {
        let public = listener.public_url();
        let authority = public.split_once("://").map_or("", |(_, authority)| authority);
        let hosts = [authority, "localhost"]
            .into_iter()
            .chain(listener.allowed_hosts.iter().map(String::as_str));
        let hosts = hosts.map(|host| host_name(host).to_owned()).collect();
        let (scheme, port) =
            (if listener.tls.is_some() { "https" } else { "http" }, listener.address.port());
        let own =
            ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("{scheme}://{host}:{port}"));
        Self {
            hosts,
            origins: own
                .into_iter()
                .chain([public])
                .chain(listener.allowed_origins.iter().cloned())
                .collect(),
        }
    }

    /// The error is the cause, and the value that was refused.
    pub(crate) fn check<'a>(&self, request: &'a Parts) -> Result<(), (&'static str, &'a str)> {
        let text = |value: &'a http::HeaderValue| value.to_str().unwrap_or_default();
        let listed = |list: &[String], value: &str| {
            list.iter().any(|entry| entry.eq_ignore_ascii_case(value))
        };
        // Rebinding needs a name, so an address is always fine.
        let ours = |name: &str| listed(&self.hosts, name) || name.parse::<IpAddr>().is_ok();
        let mut hosts = request.headers.get_all(HOST).iter().map(text).chain(request.uri.host());
        if let Some(host) = hosts.find(|host| !ours(host_name(host))) {
            return Err(("forbidden_host", host));
        }
        let foreign = request
            .headers
            .get_all(ORIGIN)
            .iter()
            .map(text)
            .find(|origin| !listed(&self.origins, origin));
        foreign.map_or(Ok(()), |origin| Err(("forbidden_origin", origin)))
    }
}
