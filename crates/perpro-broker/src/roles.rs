//! Which database role a caller logs in as.

use std::collections::HashMap;
use std::sync::Arc;

use perpro_core::{Identity, Qualified};
use perpro_settings::{Field, suggest};

use crate::{Cause, Failure};

/// PostgreSQL cuts a longer name, which could make two into one.
const LONGEST: usize = 63;

pub struct Roles {
    /// Each with whether another subject has it too.
    listed: HashMap<Qualified, (Arc<str>, bool)>,
    /// By issuer.
    templates: HashMap<String, Template>,
}

struct Template {
    before: String,
    claim: String,
    after: String,
}

pub(crate) struct Role {
    pub(crate) name: Arc<str>,
    pub(crate) shared: bool,
    /// Whether it comes from a claim that two subjects could have alike.
    pub(crate) contestable: bool,
}

/// Nothing is replaced, folded or cut to make a name fit.
fn is_usable(role: &str) -> bool {
    let plain = |c: char| c.is_alphanumeric() || "_-.@|+".contains(c);
    (1..=LONGEST).contains(&role.len())
        && role.chars().all(plain)
        && !role.starts_with("pg_")
        && role != "postgres"
}

impl Template {
    fn read(field: &Field<'_>) -> Option<Self> {
        let parts = field
            .text()?
            .split_once('{')
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        match parts {
            Some((before, (claim, after))) if before.ends_with(['_', '-', '.']) && !claim.is_empty() && is_usable(&[before, after].concat()) => {
                Some(Self { before: before.into(), claim: claim.into(), after: after.into() })
            }
            _ => field.reject("it is not a prefix of its own and one claim", r#"write it like "person_{sub}", so that it can name no role that exists for something else"#),
        }
    }
}

impl Roles {
    pub const KEYS: [&str; 2] = ["roles", "role_template"];

    pub fn read(credential: &Field<'_>, issuers: &[String]) -> Option<Self> {
        let [listed, templates] = Self::KEYS
            .map(|key| credential.get(key).map(|table| table.entries()).unwrap_or_default());
        if listed.is_empty() && templates.is_empty() {
            return credential.reject("it gives nobody a role", r#"write roles = { "corp:alice" = "alice" }, or role_template = { corp = "person_{sub}" }"#);
        }
        let known = |field: &Field<'_>, issuer: &str| {
            if !issuers.iter().any(|known| known == issuer) {
                field.complain(
                    format_args!("there is no issuer `{issuer}`"),
                    suggest(issuer, issuers.iter().map(String::as_str)),
                );
            }
        };
        let (mut roles, mut holders) = (
            Self { listed: HashMap::new(), templates: HashMap::new() },
            HashMap::<Arc<str>, u32>::new(),
        );
        for (subject, field) in listed {
            let subject = Qualified::parse(subject)
                .map_or_else(|error| field.reject(error, r#"write it like "corp:alice""#), Some)?;
            known(&field, subject.issuer());
            let role: Arc<str> = field.text()?.into();
            if !is_usable(&role) {
                field.complain(
                    "a caller cannot have this role",
                    "use up to 63 letters, digits and _-.@|+, and no role of PostgreSQL's own",
                );
            }
            *holders.entry(role.clone()).or_default() += 1;
            roles.listed.insert(subject, (role, false));
        }
        roles.listed.values_mut().for_each(|(role, shared)| *shared = holders.get(role) > Some(&1));
        for (issuer, field) in templates {
            known(&field, issuer);
            let template = Template::read(&field)?;
            if roles.templates.values().any(|other| {
                other.before.starts_with(&template.before)
                    || template.before.starts_with(&other.before)
            }) {
                field.complain(
                    "another issuer's template could give the same role",
                    "give each issuer a prefix of its own",
                );
            }
            roles.templates.insert(issuer.to_owned(), template);
        }
        Some(roles)
    }

    /// Those that are listed, in order, and then each template.
    pub fn names(&self) -> (Vec<&str>, Vec<String>) {
        let mut listed: Vec<_> = self.listed.values().map(|(role, _)| &**role).collect();
        listed.sort_unstable();
        listed.dedup();
        let mut templates: Vec<_> = self
            .templates
            .values()
            .map(|Template { before, claim, after }| format!("{before}{{{claim}}}{after}"))
            .collect();
        templates.sort();
        (listed, templates)
    }

    pub(crate) fn has_shared(&self) -> bool {
        self.listed.values().any(|(_, shared)| *shared)
    }

    pub(crate) fn of(&self, caller: Option<&Identity>) -> Result<Role, Failure> {
        let unmapped = |why: &str| Cause::Unmapped.because(why);
        let (caller, subject) = caller
            .and_then(|caller| Some((caller, caller.subject()?)))
            .ok_or_else(|| unmapped("a role needs a subject"))?;
        if let Some((name, shared)) = self.listed.get(subject) {
            return Ok(Role { name: name.clone(), shared: *shared, contestable: false });
        }
        let Template { before, claim, after } =
            self.templates.get(subject.issuer()).ok_or_else(|| {
                unmapped("the subject is not in `roles`, and its issuer has no `role_template`")
            })?;
        let contestable = claim != "sub";
        let value = if contestable {
            perpro_identity::claim(caller, claim)
        } else {
            Some(subject.id().to_owned())
        };
        let name = [
            before,
            &*value
                .ok_or_else(|| unmapped("the caller lacks the claim that `role_template` reads"))?,
            after,
        ]
        .concat();
        if !is_usable(&name) {
            return Err(unmapped(
                "`role_template` gives a name that is too long, or holds an unusable character",
            ));
        }
        if self.listed.values().any(|(listed, _)| **listed == name) {
            return Err(unmapped(
                "`role_template` gives a role that `roles` lists for another subject",
            ));
        }
        Ok(Role { name: name.into(), shared: false, contestable })
    }
}
