#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Mcp,
    /// RFC 9728.
    ResourceMetadata,
    KeySet,
    /// For token services that find the keys of assertions by discovery.
    Discovery,
    TokenEndpoint,
    Tokens,
    Revocations,
    AdminDescription,
}

/// Every path that is served, with or without a slash at its end. The router is built from this
/// table alone, and a test holds it against the table of unauthenticated requests.
pub const ROUTES: &[(&str, Route)] = &[
    ("/mcp", Route::Mcp),
    ("/mcp/{name}", Route::Mcp),
    ("/.well-known/oauth-protected-resource", Route::ResourceMetadata),
    ("/.well-known/oauth-protected-resource/mcp", Route::ResourceMetadata),
    ("/.well-known/oauth-protected-resource/mcp/{name}", Route::ResourceMetadata),
    ("/.well-known/jwks.json", Route::KeySet),
    ("/.well-known/openid-configuration", Route::Discovery),
    ("/oauth/token", Route::TokenEndpoint),
    ("/admin/tokens", Route::Tokens),
    ("/admin/revocations", Route::Revocations),
    ("/admin/openapi.json", Route::AdminDescription),
];
