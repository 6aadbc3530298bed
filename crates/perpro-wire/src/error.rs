use std::borrow::Cow;

use http::StatusCode;

use crate::{Object, Version, quote};

/// A JSON-RPC error of the gateway's own.
#[derive(Clone, Debug)]
pub struct RpcError {
    pub code: i64,
    pub message: Cow<'static, str>,
    pub data: Option<Object>,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// Old era only.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Old era only.
    pub const URL_ELICITATION: i64 = -32042;
    /// A refusal of a request whose result has no `isError`. Outside the reserved range.
    pub const REFUSED: i64 = -31000;

    pub fn new(code: i64, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_params(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn method_not_found() -> Self {
        Self::new(Self::METHOD_NOT_FOUND, "Method not found")
    }

    pub fn unsupported_version(requested: &str) -> Self {
        let data = Object::new()
            .with("supported", Version::supported())
            .with("requested", quote(requested));
        Self::new(Self::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(data)
    }

    pub fn with_data(self, data: Object) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Whether only a server of the new era sends this code.
    pub fn is_new(code: i64) -> bool {
        (Self::UNSUPPORTED_VERSION..=Self::HEADER_MISMATCH).contains(&code)
    }

    /// The HTTP status that the new era gives an error with this code.
    pub fn status(code: i64) -> StatusCode {
        match code {
            Self::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            _ if Self::is_new(code) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        }
    }
}

impl From<RpcError> for Object {
    fn from(error: RpcError) -> Self {
        let object =
            Self::new().with("code", error.code.to_string()).with("message", quote(&error.message));
        match error.data {
            Some(data) => object.with("data", data),
            None => object,
        }
    }
}
