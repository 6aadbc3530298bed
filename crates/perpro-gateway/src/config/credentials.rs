use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use perpro_broker::{Assertions, Certificates, Chain, Form, Roles, Source, Start};
use perpro_core::Digest;
use perpro_settings::{Field, suggest};
use perpro_sources::Needs;

use super::upstreams::{header_name, variable_name};
use crate::people::Linking;
use crate::sources::Sources;

const KEYS: [&str; 13] = [
    "roles",
    "role_template",
    "ca_cert",
    "ca_key",
    "from",
    "api_key",
    "oauth",
    "issuers",
    "secret",
    "audience",
    "header",
    "env",
    "hops",
];

#[derive(Clone, Copy, PartialEq)]
enum From {
    Caller,
    Assertion,
    Certificate,
    Connection,
    Shared,
    None,
}

const FROM: [(&str, From); 6] = [
    ("certificate", From::Certificate),
    ("connection", From::Connection),
    ("caller", From::Caller),
    ("assertion", From::Assertion),
    ("shared", From::Shared),
    ("none", From::None),
];

/// What a credential's settings depend on.
pub(super) struct Upstream<'a> {
    pub(super) field: &'a Field<'a>,
    pub(super) name: &'a str,
    /// Of its assertions, unless they name one.
    pub(super) audience: String,
    pub(super) timeout: Duration,
    pub(super) hops: &'a [perpro_broker::HopKind],
    pub(super) fingerprint: Digest,
    pub(super) issuers: &'a [String],
    /// Those at which people can sign in.
    pub(super) logins: &'a [String],
    /// Those of a built-in source, and the server behind it.
    pub(super) needs: Option<&'a (Needs, String)>,
}

impl Upstream<'_> {
    pub(super) fn sources(&self) -> Option<Sources> {
        let given = self.field.need(
            "credential",
            r#"add credential.from = "caller", "connection", "assertion", "shared" or "none""#,
        )?;
        let several = given.items().len() > 1;
        let taken = std::cell::RefCell::new(Vec::new());
        let issuer = |item: &Field<'_>| {
            let name = item.string()?;
            if !self.issuers.contains(&name) {
                return item.reject(
                    format_args!("there is no issuer `{name}`"),
                    suggest(&name, self.issuers.iter().map(String::as_str)),
                );
            }
            if taken.borrow().contains(&name) {
                return item.reject(
                    format_args!("`{name}` has a credential already"),
                    "give each issuer one: there is no fallback",
                );
            }
            taken.borrow_mut().push(name.clone());
            Some(name)
        };
        let mut sources = given.list(|field| {
            let named = match several {
                true => field.need("issuers", "say whose callers it is for: there is no fallback"),
                false => field.get("issuers"),
            };
            Some((named.and_then(|names| names.list(issuer)), self.source(field)?))
        })?;
        Source::find_shared_accounts(sources.iter_mut().map(|(_, source)| source));
        Some(Sources(
            sources.into_iter().map(|(issuers, source)| (issuers, Arc::new(source))).collect(),
        ))
    }

    /// How people link an account, if any do.
    pub(super) fn linking(&self) -> Option<Linking> {
        let links = |credential: &Field<'_>| {
            credential.get("from").is_some_and(|from| from.value.content() == "connection")
        };
        let mut credentials = self.field.get("credential")?.items().into_iter().filter(links);
        let linking =
            match super::people::linking(&credentials.next()?, self.field.get("url").is_some()) {
                Some(Linking::ApiKey(None)) if self.field.get("postgres").is_some() => {
                    Some(Linking::ApiKey(Some("Enter your own password for this database.".into())))
                }
                linking => linking,
            };
        credentials.for_each(|other| {
            other
                .complain("another credential is a connection too", "list all their issuers in one")
        });
        linking
    }

    fn source(&self, field: &Field<'_>) -> Option<Source> {
        let start = self.start(field.only(&KEYS))?;
        let mut chain = match field.get("hops") {
            Some(hops) => Some(Chain::read(&hops, start.form(), self.hops)?),
            None => None,
        };
        let form = chain.as_ref().map_or(start.form(), Chain::yields);
        let (place, roles) = match self.needs {
            None => (self.place(field, form), None),
            Some((needs, server)) => {
                field.forbid(&["header", "env"], "it does not apply to a built-in source");
                (
                    None,
                    self.fit(field, needs, &start, chain.as_mut())?
                        .map(|roles| (roles, server.clone())),
                )
            }
        };
        if roles.is_none() {
            field.forbid(&Roles::KEYS, "it applies only to PostgreSQL");
        }
        let id =
            Digest::of_parts([self.fingerprint.to_string(), field.value.content().to_string()]);
        let source = Source::new(id, start, chain, place.map(Into::into), self.timeout);
        source.map(|source| roles.into_iter().fold(source, |source, (roles, server)| source.with_roles(roles, server))).or_else(|| {
            field.reject(
                r#"from = "caller" has no hop, and the caller's own token never goes to an upstream"#,
                r#"add a hop, like kind = "token-exchange", or use from = "assertion""#,
            )
        })
    }

    /// Checks that a source can use this credential, and reads the roles if it needs any.
    fn fit(
        &self,
        field: &Field<'_>,
        needs: &Needs,
        start: &Start,
        chain: Option<&mut Chain>,
    ) -> Option<Option<Roles>> {
        match (needs, start, chain) {
            (Needs::Role { .. }, Start::Certificate(_) | Start::Connection(_), None) => {
                field.forbid(&["oauth"], "a person links a password");
                Roles::read(field, self.issuers).map(Some)
            }
            (Needs::Role { .. }, ..) => field.reject(
                "PostgreSQL needs a login of each caller's own",
                r#"use from = "certificate" or "connection", with no hop"#,
            ),
            (Needs::AwsKeys(policy), _, Some(chain)) if chain.yields() == Form::AwsKeys => {
                match policy.clone().is_none_or(|policy| chain.confine(policy)) {
                    true => Some(None),
                    false => field.reject(
                        "the source's `prefix` takes the place of the hop's `policy`",
                        "put that policy on the role",
                    ),
                }
            }
            (Needs::AwsKeys(_), ..) => {
                field.reject("S3 needs AWS keys", r#"end its hops with kind = "aws-sts""#)
            }
        }
    }

    fn start(&self, field: &Field<'_>) -> Option<Start> {
        let from = field
            .need("from", r#"say "caller", "connection", "assertion", "shared" or "none""#)?
            .choice(&FROM)?;
        if from != From::Shared {
            field.forbid(&["secret"], r#"it applies only with from = "shared""#);
        }
        if from != From::Connection {
            field.forbid(&["api_key", "oauth"], r#"it applies only with from = "connection""#);
        }
        if from != From::Assertion {
            field.forbid(&["audience"], "only an assertion, or a hop, has an audience");
        }
        if from != From::Certificate {
            field.forbid(&["ca_cert", "ca_key"], r#"it applies only with from = "certificate""#);
        }
        Some(match from {
            From::None => Start::Nothing,
            From::Certificate => match self.needs {
                Some((Needs::Role { authority, .. }, _)) => {
                    Start::Certificate(Certificates::new(authority(field)?))
                }
                _ => {
                    return field.reject(
                        "only PostgreSQL takes a certificate",
                        r#"use from = "assertion""#,
                    );
                }
            },
            From::Caller => Start::Caller(self.logins.to_vec()),
            From::Connection => Start::Connection(self.name.to_owned()),
            From::Assertion => Start::Assertion(Assertions::new(
                field.optional("audience").unwrap_or(self.audience.clone()),
            )),
            // The secret is then the client's, in the first hop.
            From::Shared if field.get("secret").is_none() && field.get("hops").is_some() => {
                Start::Nothing
            }
            From::Shared => {
                let given = field.need("secret", r#"write secret = { env = "VARIABLE" }"#)?;
                let secret = given.live_secret()?;
                if self.field.get("url").is_some()
                    && HeaderValue::from_str(secret.current().expose()).is_err()
                {
                    return given.reject(
                        "it cannot stand in an HTTP header",
                        "remove its line breaks and control characters",
                    );
                }
                Start::Shared(secret)
            }
        })
    }

    /// The header or variable in which the upstream gets a token.
    fn place(&self, field: &Field<'_>, form: Form) -> Option<String> {
        match form {
            Form::Nothing => {
                field.forbid(&["header", "env"], r#"nothing is sent with from = "none""#)
            }
            Form::AwsKeys => field
                .forbid(&["header", "env"], "AWS keys sign requests, or go in AWS's own variables"),
            _ if self.field.get("command").is_some() => {
                field.forbid(&["header"], "a stdio server gets its credential in a variable");
                let name = field
                    .need("env", "name the variable in which the server expects its credential")?;
                return variable_name(&name, name.text()?);
            }
            _ => {
                field.forbid(&["env"], "an HTTP server gets its credential in a header");
                let name = field.get("header")?;
                return header_name(&name, name.text()?).map(|name| name.to_string());
            }
        }
        None
    }
}
