#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Mcp,
    /// RFC 9728.
    ResourceMetadata,
    KeySet,
    ServerMetadata,
    TokenEndpoint,
    Registration,
    Revocation,
    Tokens,
    Revocations,
    AdminDescription,
    /// The gateway as a client of an upstream's authorization server.
    ClientDocument,
    Console(Page),
}

/// What a browser opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Style,
    Home,
    SignIn,
    SignedIn,
    Enter,
    Authorize,
    Connect,
    Connected,
    Approval,
    Evidence,
    Call,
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
    ("/.well-known/openid-configuration", Route::ServerMetadata),
    ("/.well-known/oauth-authorization-server", Route::ServerMetadata),
    ("/oauth/token", Route::TokenEndpoint),
    ("/oauth/register", Route::Registration),
    ("/oauth/revoke", Route::Revocation),
    ("/oauth/authorize", Route::Console(Page::Authorize)),
    ("/oauth/callback", Route::Console(Page::SignedIn)),
    ("/admin/tokens", Route::Tokens),
    ("/admin/revocations", Route::Revocations),
    ("/admin/openapi.json", Route::AdminDescription),
    ("/console", Route::Console(Page::Home)),
    ("/console/style.css", Route::Console(Page::Style)),
    ("/console/sign-in", Route::Console(Page::SignIn)),
    ("/console/enter", Route::Console(Page::Enter)),
    ("/console/approvals/{name}", Route::Console(Page::Approval)),
    ("/console/evidence", Route::Console(Page::Evidence)),
    ("/console/evidence/{name}", Route::Console(Page::Call)),
    ("/console/connect/{name}", Route::Console(Page::Connect)),
    ("/console/connect/{name}/callback", Route::Console(Page::Connected)),
    ("/console/connect/{name}/client.json", Route::ClientDocument),
];
