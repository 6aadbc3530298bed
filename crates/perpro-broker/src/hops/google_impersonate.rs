//! A Google service account, chosen by the caller's subject.

use std::collections::HashMap;

use futures_util::FutureExt;
use jiff::Timestamp;
use perpro_core::{Identity, Qualified};
use perpro_http::{Address, authorize, post};
use perpro_settings::Field;
use serde_json::json;

use super::address;
use super::google_sts::CLOUD_PLATFORM;
use crate::hop::{Account, Exchange, Hop, Input, Mapping};
use crate::oauth::Reply;
use crate::{Cause, Failure, Form};

struct Impersonate {
    accounts: HashMap<Qualified, (Address, Mapping)>,
    /// With one, the hop yields an ID token, as Cloud Run takes.
    audience: Option<String>,
    scope: String,
}

pub(super) fn read(field: &Field<'_>) -> Option<Box<dyn Hop>> {
    let service = address(
        field,
        &["accounts", "audience", "scope"],
        Some("https://iamcredentials.googleapis.com".into()),
    );
    let audience = field.optional("audience");
    if audience.is_some() {
        field.forbid(&["scope"], "with an audience it yields an ID token, which has no scope");
    }
    let table = field
        .need("accounts", r#"write { "corp:alice" = "alice@PROJECT.iam.gserviceaccount.com" }"#)?;
    let (service, entries) = (service?, table.entries());
    let method = if audience.is_some() { "generateIdToken" } else { "generateAccessToken" };

    let mut accounts = HashMap::new();
    for (subject, given) in entries {
        let subject = Qualified::parse(subject)
            .map_or_else(|error| given.reject(error, r#"write it like "corp:alice""#), Some)?;
        // By e-mail address only, so that two spellings cannot hide that an account is shared.
        let email = given.text()?.to_ascii_lowercase();
        let plain = email.contains('@')
            && email.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@._-".contains(&byte));
        let url = service
            .join(&format!("/v1/projects/-/serviceAccounts/{email}:{method}"))
            .ok()
            .filter(|_| plain);
        let url =
            url.or_else(|| given.reject("it is not a service account", "give its e-mail address"))?;
        accounts.insert(
            subject.clone(),
            (url, Mapping { subject, name: email, account: Account::Own }),
        );
    }
    Some(Box::new(Impersonate {
        accounts,
        audience,
        scope: field.words("scope").unwrap_or(CLOUD_PLATFORM.into()),
    }))
}

impl Impersonate {
    fn find(&self, caller: Option<&Identity>) -> Result<&(Address, Mapping), Failure> {
        let found = caller.and_then(|caller| self.accounts.get(caller.subject()?));
        found.ok_or_else(|| Cause::Unmapped.because("the subject is not in `accounts`"))
    }
}

impl Hop for Impersonate {
    fn takes(&self, form: Form) -> bool {
        form == Form::Token
    }

    fn scope(&self) -> Option<&str> {
        self.audience.is_none().then_some(&self.scope)
    }

    fn audience(&self) -> &str {
        self.audience.as_ref().unwrap_or(&self.scope)
    }

    fn account(&self, caller: Option<&Identity>) -> Result<Account, Failure> {
        Ok(self.find(caller)?.1.account)
    }

    fn general_account(&self) -> Account {
        if self.accounts.values().any(|(_, mapping)| mapping.account == Account::Shared) {
            Account::Shared
        } else {
            Account::Own
        }
    }

    fn mappings(&mut self) -> Vec<&mut Mapping> {
        self.accounts.values_mut().map(|(_, mapping)| mapping).collect()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a> {
        let (body, key) = match &self.audience {
            Some(audience) => (json!({ "audience": audience, "includeEmail": true }), "token"),
            None => (
                json!({ "scope": self.scope.split(' ').collect::<Vec<_>>(), "lifetime": "3600s" }),
                "accessToken",
            ),
        };
        let mut request = post("application/json", body.to_string());
        authorize(&mut request, "Bearer", input.token.unwrap_or_default());
        async move {
            let response = input.http.exchange(&self.find(input.caller)?.0, request).await?;
            let reply = Reply::read(&response, Timestamp::now())?;
            let expires = reply.text("expireTime").map(str::parse).transpose();
            reply.token(
                key,
                expires.map_err(|_| Cause::Nonsense.because("its expireTime is not a time"))?,
            )
        }
        .boxed()
    }
}
