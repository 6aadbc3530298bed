//! What an operator changes from the command line. Each change is recorded.

use crate::approvals::{Approver, Decision, Held, decide};
use futures_util::future::try_join_all;
use perpro_core::{Identity, LOCAL, SEPARATOR, Secret};
use perpro_evidence::{Durability, Kind, Log, Record};
use perpro_store::{Approval, Definition, DefinitionState, Selection, Store, Token};

use crate::changes::POLL_EVERY;
use crate::config::{Keyring, Outline};
use crate::people::make_link;
use crate::tokens::{Grant, NewToken, Origin, TokenError, mint, record_revocation};
use crate::vault::Vault;

pub struct Operator {
    account: String,
    store: Store,
    log: Log,
}

impl Operator {
    /// `account` is the operating-system account that acts.
    pub async fn open(outline: &Outline, account: String) -> Result<Self, crate::StartError> {
        let store = outline.open_store().await?;
        let log = Log::open(&outline.state_dir, &store, outline.evidence).await?;
        Ok(Self { account, store, log })
    }

    pub async fn close(self) {
        self.log.close().await;
        self.store.close().await;
    }

    pub async fn mint(&self, grant: Grant) -> Result<NewToken, TokenError> {
        mint(
            &self.store,
            &self.log,
            grant,
            Origin { created_by: self.account.clone(), ..Origin::default() },
        )
        .await
    }

    /// Also says whether more than minted tokens was shut out. It revokes before it opens the evidence:
    /// a failure there must not keep a token alive.
    pub async fn revoke(
        outline: &Outline,
        store: &Store,
        account: String,
        selection: &Selection,
    ) -> Result<(Vec<Token>, bool), TokenError> {
        let cut = match selection {
            Selection::Id(id) => perpro_identity::names_issuers_token(id),
            Selection::Subject(subject) => {
                subject.issuer() != LOCAL || store.knows(subject.as_str()).await?
            }
            Selection::Context(_) => outline.issuers_give_contexts,
            Selection::Creator(_) => false,
        };
        let selected = store.revoke(selection, |_| true, if cut { &[""] } else { &[] }).await?;
        if cut || selected.iter().any(|(_, newly)| *newly) {
            let unrecorded =
                |error: &dyn std::error::Error| TokenError::RevokedUnrecorded(error.to_string());
            let operator =
                Self::open(outline, account).await.map_err(|error| unrecorded(&error))?;
            let written = record_revocation(
                &operator.log,
                &operator.account,
                selection,
                &selected,
                if cut { &[None] } else { &[] },
            )
            .await;
            operator.close().await;
            written.map_err(|error| unrecorded(&error))?;
        }
        Ok((selected.into_iter().map(|(token, _)| token).collect(), cut))
    }

    /// A link that opens the console once, as this person.
    pub async fn console_link(
        &self,
        keys: &Keyring,
        identity: &Identity,
    ) -> Result<Secret, TokenError> {
        make_link(
            &Vault::open(&self.store, &keys.outline.state_dir, &keys.master_keys)?,
            &self.log,
            identity,
            &self.account,
            &keys.public_url,
        )
        .await
    }

    /// `None` unless it is pending.
    pub async fn decide(
        &self,
        outline: &Outline,
        approval: &Approval,
        decision: &Decision,
    ) -> Result<Option<Approval>, TokenError> {
        decide(
            &self.store,
            &self.log,
            outline.approvals_kept,
            approval,
            Approver::Operator(&self.account),
            decision,
        )
        .await
    }

    /// What an approval holds.
    pub async fn held(keys: &Keyring, store: &Store, id: &str) -> Result<Option<Held>, TokenError> {
        let vault = Vault::open(store, &keys.outline.state_dir, &keys.master_keys)?;
        Ok(vault.get::<Held>(id).await?.map(|found| found.value))
    }

    /// The new key signs assertions after `delay`. With none, the others are withdrawn at once.
    pub async fn rotate_key(&self, delay: Option<std::time::Duration>) -> Result<(), TokenError> {
        let cause = if delay.is_some() { "rotated" } else { "replaced" };
        self.log
            .append(
                &Record {
                    kind: Kind::Key,
                    cause: Some(cause),
                    operator: Some(&self.account),
                    ..Record::default()
                },
                Durability::Disk,
            )
            .await?;
        let key = perpro_broker::Signer::generate_key().ok_or(TokenError::NoRandom)?;
        Ok(self
            .store
            .rotate_key(perpro_store::Purpose::Assertions, key, delay.map(crate::tokens::from_now))
            .await?)
    }

    /// Waits until the gateways that are running have looked at the store again.
    pub async fn let_gateways_notice() {
        tokio::time::sleep(POLL_EVERY + POLL_EVERY / 5).await;
    }

    pub async fn accept(
        &self,
        upstream: &str,
        definitions: &[&Definition],
    ) -> Result<(), TokenError> {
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
}
