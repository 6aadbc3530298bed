//! RFC 7523, which also redeems an ID-JAG.

use futures_util::FutureExt;
use perpro_core::Secret;
use perpro_settings::Field;

use super::{Purpose, token_client};
use crate::Form;
use crate::hop::{Exchange, Hop, Input};
use crate::oauth::{JWT_BEARER, Style, TokenClient};

struct JwtBearer {
    client: TokenClient,
    purpose: Purpose,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let client = token_client(field, &Purpose::KEYS, None, Style::Basic)?;
    Some(Box::new(JwtBearer { purpose: Purpose::read(field, &client), client }))
}

impl Hop for JwtBearer {
    fn takes(&self, form: Form) -> bool {
        matches!(form, Form::CallersToken | Form::Assertion | Form::Token | Form::Grant)
    }

    fn scope(&self) -> Option<&str> {
        self.purpose.scope.as_deref()
    }

    fn audience(&self) -> &str {
        &self.purpose.name
    }

    fn secrets(&self) -> Vec<Secret> {
        self.client.secrets()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let parameters =
            self.purpose.after(&[("grant_type", Some(JWT_BEARER)), ("assertion", input.token)]);
        async move { self.client.grant(input.http, &parameters).await?.issued(None) }.boxed()
    }
}
