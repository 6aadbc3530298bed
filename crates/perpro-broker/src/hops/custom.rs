//! A kind of hop that an embedding program brings.

use std::sync::Arc;

use futures_util::FutureExt;
use jiff::Timestamp;
use perpro_core::{Identity, Material, Secret};
use perpro_settings::Field;

use crate::hop::{self, Account, Exchange, Input, Issued};
use crate::{Cause, Failure};

/// A step in an exchange chain: it trades one token for another.
///
/// The chain gives it a timeout, a cache for each caller, and a rest when it keeps failing. It must
/// not hand back the token that it was given.
pub trait Hop: Send + Sync + 'static {
    /// Names what its tokens are for, in the evidence.
    fn audience(&self) -> &str;

    /// `token` is the start of the chain, or what the hop before issued.
    fn exchange(
        &self,
        token: &Secret,
        caller: &Identity,
    ) -> impl Future<Output = Result<Token, HopError>> + Send;
}

/// What a [`Hop`] issues.
pub struct Token {
    /// For the next hop, or for the upstream.
    pub token: Secret,
    /// Without one, it serves only the calls that are waiting for it.
    pub expires: Option<Timestamp>,
}

/// Why a [`Hop`] has no token. The text goes into the evidence, and is fixed so that it holds no secret.
#[derive(Debug)]
pub enum HopError {
    /// Trying again will not help.
    Refused(&'static str),
    /// It may work later.
    Unavailable(&'static str),
}

type Read = dyn Fn(&Field<'_>) -> Option<Box<dyn hop::Hop>> + Send + Sync;

#[derive(Clone)]
pub struct HopKind {
    pub(super) name: &'static str,
    pub(super) read: Arc<Read>,
}

impl HopKind {
    pub fn new<H: Hop>(
        name: &'static str,
        make: impl Fn(&serde_json::Value) -> Result<H, String> + Send + Sync + 'static,
    ) -> Self {
        let read = move |field: &Field<'_>| match make(&field.value.content()) {
            Ok(hop) => Some(Box::new(Custom(hop)) as Box<dyn hop::Hop>),
            Err(cause) => field.reject(cause, "correct the hop's settings"),
        };
        Self { name, read: Arc::new(read) }
    }
}

struct Custom<H>(H);

fn no_caller() -> Failure {
    Cause::NoCredential.because("the hop needs a caller")
}

impl<H: Hop> hop::Hop for Custom<H> {
    fn audience(&self) -> &str {
        self.0.audience()
    }

    /// It sees the caller, so what it issues is never kept for another.
    fn account(&self, caller: Option<&Identity>) -> Result<Account, Failure> {
        caller.map(|_| Account::Unchanged).ok_or_else(no_caller)
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        async move {
            let (token, caller) =
                input.token.map(Secret::new).zip(input.caller).ok_or_else(no_caller)?;
            match std::panic::AssertUnwindSafe(self.0.exchange(&token, caller)).catch_unwind().await
            {
                Ok(Ok(Token { token, expires })) => {
                    Ok(Issued { material: Material::Token(token), expires, scope: None })
                }
                Ok(Err(HopError::Refused(why))) => Err(Cause::Refused.because(why)),
                Ok(Err(HopError::Unavailable(why))) => Err(Cause::Unreachable.because(why)),
                Err(_) => Err(Cause::Nonsense.because("it panicked")),
            }
        }
        .boxed()
    }
}
