//! What an operator changes from the command line. Each change is recorded.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use perpro_core::{Digest, Id, Limits, Name, Qualified, SEPARATOR, Secret};
use perpro_evidence::{Asker, Durability, EvidenceError, Kind, Log, Record, Unrecorded};
use perpro_identity::MINTED_PREFIX;
use perpro_store::{Definition, DefinitionState, Selection, Store, StoreError, Token};

use crate::changes::POLL_EVERY;
use crate::config::Outline;

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Evidence(#[from] EvidenceError),
    #[error(transparent)]
    Unrecorded(#[from] Unrecorded),
    #[error("a token names at most {} actors", Limits::CEILING.actors)]
    TooManyActors,
    #[error("the tokens are revoked, but that is not recorded: {0}")]
    RevokedUnrecorded(String),
    #[error("the system gave no random bytes")]
    NoRandom,
}

/// Whom a new token speaks for, and until when.
pub struct Grant {
    pub subject: Qualified,
    pub groups: Vec<Qualified>,
    pub actors: Vec<Qualified>,
    pub workspace: Name,
    pub context: Option<Name>,
    pub expires: Timestamp,
}

impl Grant {
    pub fn new(subject: Qualified, workspace: Name, expires: Timestamp) -> Self {
        Self { subject, groups: Vec::new(), actors: Vec::new(), workspace, context: None, expires }
    }
}

pub struct Operator {
    account: String,
    store: Store,
    log: Log,
}

impl Operator {
    /// `account` is the operating-system account that acts.
    pub async fn open(outline: &Outline, account: String) -> Result<Self, OperatorError> {
        let store = Store::open(&outline.state_dir).await?;
        let log = Log::open(&outline.state_dir, &store, outline.rotate_bytes).await?;
        Ok(Self { account, store, log })
    }

    pub async fn close(self) {
        self.log.close().await;
        self.store.close().await;
    }

    /// The token's text exists only in what this returns.
    pub async fn mint(&self, grant: Grant) -> Result<(Token, Secret), OperatorError> {
        let Grant { subject, groups, actors, workspace, context, expires } = grant;
        if actors.len() > Limits::CEILING.actors {
            return Err(OperatorError::TooManyActors);
        }
        let random = perpro_core::random::<32>().ok_or(OperatorError::NoRandom)?;
        let secret = Secret::new([MINTED_PREFIX, &BASE64_URL_SAFE_NO_PAD.encode(random)].concat());
        let (id, created, created_by) =
            (Id::generate().to_string(), Timestamp::now(), self.account.clone());
        let token = Token {
            id,
            subject,
            groups,
            actors,
            workspace,
            context,
            created,
            created_by,
            expires,
            revoked: None,
        };
        let groups: Vec<_> = token.groups.iter().map(Qualified::as_str).collect();
        let detail = format!("until {expires}, in groups [{}]", groups.join(", "));
        self.log
            .append(
                &Record { detail: Some(&detail), ..self.about(&token, "minted") },
                Durability::Disk,
            )
            .await?;
        self.store.add_token(&token, Digest::of(secret.expose().as_bytes())).await?;
        Ok((token, secret))
    }

    /// Revokes before it opens the evidence: a failure there must not keep a token alive.
    pub async fn revoke(
        outline: &Outline,
        store: &Store,
        account: String,
        selection: &Selection,
    ) -> Result<Vec<Token>, OperatorError> {
        let selected = store.revoke(selection).await?;
        if selected.iter().any(|(_, newly)| *newly) {
            let operator = Self::open(outline, account)
                .await
                .map_err(|error| OperatorError::RevokedUnrecorded(error.to_string()))?;
            let newly = selected.iter().filter(|(_, newly)| *newly);
            let written = try_join_all(newly.map(|(token, _)| {
                operator.log.append(&operator.about(token, "revoked"), Durability::Disk)
            }))
            .await;
            operator.close().await;
            written.map_err(|error| OperatorError::RevokedUnrecorded(error.to_string()))?;
        }
        Ok(selected.into_iter().map(|(token, _)| token).collect())
    }

    /// Waits until the gateways that are running have looked at the store again.
    pub async fn let_gateways_notice() {
        tokio::time::sleep(POLL_EVERY + POLL_EVERY / 5).await;
    }

    pub async fn accept(
        &self,
        upstream: &str,
        definitions: &[&Definition],
    ) -> Result<(), OperatorError> {
        let record = |definition: &&Definition| {
            let tool = [upstream, SEPARATOR, &definition.tool].concat();
            let record = Record {
                kind: Kind::Definition,
                cause: Some("accepted"),
                upstream: Some(upstream),
                tool: Some(&tool),
                digest: Some(definition.digest),
                operator: Some(&self.account),
                ..Record::default()
            };
            self.log.append(&record, Durability::Disk)
        };
        try_join_all(definitions.iter().map(record)).await?;
        Ok(self.store.mark_definitions(upstream, definitions, DefinitionState::Accepted).await?)
    }

    fn about<'a>(&'a self, token: &'a Token, cause: &'a str) -> Record<'a> {
        let asker = Asker {
            subject: Some(&token.subject),
            actors: &token.actors,
            credential: Some(&token.id),
            workspace: Some(&token.workspace),
            context: token.context.as_ref(),
            ..Asker::default()
        };
        Record {
            kind: Kind::Token,
            asker,
            cause: Some(cause),
            operator: Some(&self.account),
            ..Record::default()
        }
    }
}
