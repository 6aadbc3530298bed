//! What a dispatcher may do with tokens, which is only what the configuration gives it.

use std::time::Duration;

use perpro_core::{Identity, LOCAL, Name, Principal, Qualified, Terms};
use perpro_identity::Caller;
use perpro_policy::Patterns;
use perpro_store::{PAGE, Selection, Token};

use super::delegation::from_now;
use super::{Grant, NewToken, Origin, TokenError, record_revocation};
use crate::Engine;

pub struct Minter {
    pub name: String,
    pub callers: Vec<Qualified>,
    /// Whether `PERPRO_TOKEN` is among them.
    pub deployment: bool,
    pub subjects: Patterns,
    pub groups: Patterns,
    pub actors: Patterns,
    pub workspaces: Vec<Name>,
    pub longest: Duration,
}

/// A request for a token. A name without an issuer is the gateway's own.
pub struct Order {
    pub subject: String,
    pub groups: Vec<String>,
    pub actors: Vec<String>,
    pub workspace: Option<Name>,
    pub context: Option<Name>,
    pub terms: Terms,
    pub lifetime: Option<Duration>,
}

/// Proof that a caller is a minter.
pub struct Dispatcher<'a> {
    gateway: &'a Engine,
    minter: &'a Minter,
    caller: &'a Caller,
}

impl Engine {
    /// Nothing that a minter made or handed on is a minter.
    pub fn dispatcher<'a>(&'a self, caller: &'a Caller) -> Option<Dispatcher<'a>> {
        let identity = caller.identity();
        let is_caller = |minter: &&Minter| match &identity.principal {
            Principal::Subject(subject) => minter.callers.contains(subject),
            Principal::Deployment { read_only, .. } => minter.deployment && !read_only,
            Principal::Gateway => false,
        };
        let its_own =
            identity.actors.is_empty() && identity.mandate.is_none() && identity.minter.is_none();
        self.minters.iter().find(is_caller).filter(|_| its_own).map(|minter| Dispatcher {
            gateway: self,
            minter,
            caller,
        })
    }
}

fn among(given: &Patterns, kind: &str, text: &str) -> Result<Qualified, TokenError> {
    let (issuer, id) = text.split_once(':').unwrap_or((LOCAL, text));
    let name = Qualified::new(issuer, id)
        .map_err(|error| TokenError::Invalid(format!("{kind}: {error}")))?;
    match given.matches(name.as_str()) {
        true => Ok(name),
        false => {
            Err(TokenError::Forbidden(format!("the {kind} `{name}` is not given to this minter")))
        }
    }
}

impl Dispatcher<'_> {
    pub async fn mint(&self, order: Order) -> Result<NewToken, TokenError> {
        let (minter, Order { subject, groups, actors, workspace, context, terms, lifetime }) =
            (self.minter, order);
        let workspace = match (workspace, minter.workspaces.as_slice()) {
            (None, [only]) => only.clone(),
            (None, _) => {
                return Err(TokenError::Invalid(
                    "workspace: this minter has several, so name one".into(),
                ));
            }
            (Some(named), given) if given.contains(&named) => named,
            (Some(named), _) => {
                return Err(TokenError::Forbidden(format!(
                    "the workspace `{named}` is not given to this minter"
                )));
            }
        };
        let lifetime = lifetime.unwrap_or(minter.longest);
        if lifetime > minter.longest {
            let longest = humantime::format_duration(minter.longest);
            return Err(TokenError::Forbidden(format!(
                "this minter's tokens last at most {longest}"
            )));
        }
        let all = |given, kind, texts: &[String]| {
            texts.iter().map(|text| among(given, kind, text)).collect::<Result<_, _>>()
        };
        let identity = Identity {
            groups: all(&minter.groups, "group", &groups)?,
            actors: all(&minter.actors, "actor", &actors)?,
            minter: Some(minter.name.clone()),
            context,
            ..Identity::new(self.subject(&subject)?, workspace)
        };
        let origin = Origin {
            created_by: self.caller.identity().principal.name().to_owned(),
            ..Origin::default()
        };
        self.gateway
            .mint_for(self.caller, Grant { identity, terms, expires: from_now(lifetime) }, origin)
            .await
    }

    pub fn subject(&self, text: &str) -> Result<Qualified, TokenError> {
        among(&self.minter.subjects, "subject", text)
    }

    fn reaches(&self, Token { identity, .. }: &Token) -> bool {
        self.minter.workspaces.contains(&identity.workspace)
            && identity
                .subject()
                .is_some_and(|subject| self.minter.subjects.matches(subject.as_str()))
            && identity.groups.iter().all(|group| self.minter.groups.matches(group.as_str()))
            && identity
                .lineage()
                .last()
                .into_iter()
                .flat_map(|root| &root.actors)
                .all(|actor| self.minter.actors.matches(actor.as_str()))
    }

    /// The `wanted` tokens that it could have minted, and where the next page starts.
    pub async fn list(
        &self,
        after: &str,
        wanted: impl Fn(&Token) -> bool,
    ) -> Result<(Vec<Token>, Option<String>), TokenError> {
        let (mut after, mut found) = (after.to_owned(), Vec::new());
        loop {
            let page = self.gateway.store.tokens_after(&after).await?;
            let more = page.last().filter(|_| page.len() == PAGE).map(|last| last.id.clone());
            found.extend(page.into_iter().filter(|token| self.reaches(token) && wanted(token)));
            match more {
                None => return Ok((found, None)),
                Some(_) if found.len() >= PAGE => {
                    let next = found.last().map(|last| last.id.clone());
                    return Ok((found, next));
                }
                Some(last) => after = last,
            }
        }
    }

    /// It is in force when this returns.
    pub async fn revoke(&self, selection: &Selection) -> Result<Vec<Token>, TokenError> {
        let Self { gateway, minter, caller } = self;
        let (whole_subject, workspaces) = match selection {
            Selection::Subject(subject) => (
                self.subject(subject.as_str()).map(|_| true)?,
                minter.workspaces.iter().map(Name::as_str).collect(),
            ),
            _ => (false, Vec::new()),
        };
        let within = |token: &Token| {
            self.reaches(token)
                || (whole_subject && minter.workspaces.contains(&token.identity.workspace))
        };
        let selected = gateway.store.revoke(selection, within, &workspaces).await?;
        let cut: Vec<_> = minter.workspaces.iter().filter(|_| whole_subject).map(Some).collect();
        let recorded = record_revocation(
            &gateway.log,
            caller.identity().principal.name(),
            selection,
            &selected,
            &cut,
        )
        .await;
        gateway.catch_up().await?;
        recorded.map_err(|error| TokenError::RevokedUnrecorded(error.to_string()))?;
        Ok(selected
            .into_iter()
            .map(|(token, _)| token)
            .filter(|token| self.reaches(token))
            .collect())
    }
}
