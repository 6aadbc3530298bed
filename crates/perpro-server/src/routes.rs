#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Mcp,
    /// RFC 9728.
    ResourceMetadata,
    KeySet,
    /// For token services that find the keys of assertions by discovery.
    Discovery,
}

/// Every path that is served, with or without a slash at its end. The router is built from this
/// table alone, and a test holds it against the table of unauthenticated requests.
pub const ROUTES: [(&str, Route); 7] = [
    ("/mcp", Route::Mcp),
    ("/mcp/{name}", Route::Mcp),
    ("/.well-known/oauth-protected-resource", Route::ResourceMetadata),
    ("/.well-known/oauth-protected-resource/mcp", Route::ResourceMetadata),
    ("/.well-known/oauth-protected-resource/mcp/{name}", Route::ResourceMetadata),
    ("/.well-known/jwks.json", Route::KeySet),
    ("/.well-known/openid-configuration", Route::Discovery),
];
