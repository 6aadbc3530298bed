/// Anybody can get a token from these, for an audience of their choice.
const PUBLIC_HOSTS: [&str; 3] =
    ["token.actions.githubusercontent.com", "gitlab.com", "accounts.google.com"];
const PUBLIC_TENANTS: [&str; 4] =
    ["common", "organizations", "consumers", "9188040d-6c67-4c5b-b112-36a304b66dad"];

/// Whether an issuer serves the whole world, and so needs a requirement.
#[doc(hidden)]
pub fn is_public(url: &str) -> bool {
    let Ok(url) = url::Url::parse(url) else { return false };
    let first = url.path().split('/').nth(1).unwrap_or_default().to_ascii_lowercase();
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let entra = host.starts_with("login.microsoft")
        || host.ends_with("windows.net")
        || url.path().contains("/v2.0");
    (PUBLIC_HOSTS.contains(&host) && first.is_empty())
        || (entra && PUBLIC_TENANTS.contains(&first.as_str()))
}
