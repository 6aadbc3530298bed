//! Minting and revoking the gateway's own tokens. Each change is recorded.

mod delegation;
mod minters;

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use perpro_core::{Digest, Id, Identity, Limits, Mandate, Name, Secret, Terms};
use perpro_evidence::{Asker, Durability, EvidenceError, Kind, Log, Record, Unrecorded};
use perpro_identity::{MINTED_PREFIX, Rejection};
use perpro_policy::{Bounds, TermsError};
use perpro_store::{Added, MOST_DESCENDANTS, Selection, Store, StoreError, Token};
use serde_json::json;

pub(crate) use delegation::from_now;
pub use delegation::{Actor, Trade};
pub use minters::{Dispatcher, Minter, Order};

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// A mistake in the request, which whoever made it may be told.
    #[error("{0}")]
    Invalid(String),
    /// More than the one who asks may have.
    #[error("{0}")]
    Forbidden(String),
    #[error("there are too many requests; wait a second")]
    Busy,
    #[error("the credential is no longer accepted")]
    Lapsed(Rejection),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Evidence(#[from] EvidenceError),
    #[error(transparent)]
    Unrecorded(#[from] Unrecorded),
    #[error("the tokens are revoked, but that is not recorded: {0}")]
    RevokedUnrecorded(String),
    #[error("the system gave no random bytes")]
    NoRandom,
}

impl From<TermsError> for TokenError {
    fn from(error: TermsError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Whom a new token speaks for, within what, and until when.
pub struct Grant {
    pub identity: Identity,
    pub terms: Terms,
    pub expires: Timestamp,
}

/// Where a token comes from.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) created_by: String,
    /// The credential that is traded for it.
    pub(crate) parent: Option<String>,
    pub(crate) once: Option<(Digest, Timestamp)>,
}

/// A token with its text, which exists nowhere else.
pub type NewToken = (Token, Secret);

pub(crate) fn new_secret(prefix: &str) -> Result<Secret, TokenError> {
    let random = perpro_core::random::<32>().ok_or(TokenError::NoRandom)?;
    Ok(Secret::new([prefix, &BASE64_URL_SAFE_NO_PAD.encode(random)].concat()))
}

fn about<'a>(token: &'a Token, cause: &'a str) -> Record<'a> {
    Record {
        kind: Kind::Token,
        asker: Asker::new(&token.identity, &token.id),
        cause: Some(cause),
        created_by: Some(&token.created_by),
        parent: token.parent.as_deref(),
        ..Record::default()
    }
}

/// If it cannot be recorded, its text is dropped, so nobody can use it.
pub(crate) async fn mint(
    store: &Store,
    log: &Log,
    grant: Grant,
    origin: Origin,
) -> Result<NewToken, TokenError> {
    let (Grant { identity, terms, expires }, Origin { created_by, parent, once }) = (grant, origin);
    Bounds::compile(&terms)?;
    if identity.actors.len() > Limits::CEILING.actors {
        return Err(TokenError::Invalid(format!(
            "a token names at most {} actors",
            Limits::CEILING.actors
        )));
    }
    let Terms { objective, tools, when, max_calls } = terms.clone();
    let (groups, scopes) = (&identity.groups, &identity.scopes);
    let detail = json!({ "expires": expires, "groups": groups, "scopes": scopes, "tools": tools, "when": when, "max_calls": max_calls }).to_string();

    let (id, secret) = (Id::generate().to_string(), new_secret(MINTED_PREFIX)?);
    let identity = Identity { mandate: Mandate::new(id.clone(), terms).map(Arc::new), ..identity };
    let token = Token {
        id,
        identity,
        parent,
        spent: 0,
        created: Timestamp::now(),
        created_by,
        expires,
        revoked: None,
    };
    match store.add_token(&token, Digest::of(secret.expose().as_bytes()), once).await? {
        Added::Yes => {}
        Added::UsedAlready => {
            return Err(TokenError::Forbidden("this token has been traded already".into()));
        }
        Added::TooMany => {
            return Err(TokenError::Forbidden(format!(
                "{MOST_DESCENDANTS} tokens descend from this one's root, or did within the hour"
            )));
        }
    }
    let record = Record {
        detail: Some(&detail),
        objective: objective.as_deref(),
        ..about(&token, "minted")
    };
    log.append(&record, Durability::Disk).await?;
    Ok((token, secret))
}

/// `cut` has the workspaces in which issuers' tokens were shut out too, with `None` for all.
pub(crate) async fn record_revocation(
    log: &Log,
    operator: &str,
    selection: &Selection,
    selected: &[(Token, bool)],
    cut: &[Option<&Name>],
) -> Result<(), Unrecorded> {
    let asker = match selection {
        Selection::Id(id) => Asker { credential: Some(id), ..Asker::default() },
        Selection::Subject(subject) => Asker { subject: Some(subject), ..Asker::default() },
        Selection::Context(context) => Asker { context: Some(context), ..Asker::default() },
        Selection::Creator(_) => Asker::default(),
    };
    let cutoff = cut.iter().map(|workspace| Record {
        kind: Kind::Token,
        asker: Asker { workspace: *workspace, ..asker },
        cause: Some("shut_out"),
        ..Record::default()
    });
    let revoked =
        selected.iter().filter(|(_, newly)| *newly).map(|(token, _)| about(token, "revoked"));
    let written = revoked
        .chain(cutoff)
        .map(|record| log.append(&Record { operator: Some(operator), ..record }, Durability::Disk));
    try_join_all(written.collect::<Vec<_>>()).await.map(drop)
}
