//! All that acts in a person's name, for them to see and to end.

use jiff::Timestamp;
use perpro_core::Qualified;
use perpro_policy::TargetKind;
use perpro_store::Token;

use super::connections::Agreement;
use super::grants::{Consent, Grant};
use super::{Trouble, Visitor, record};
use crate::Engine;

pub struct Account {
    pub upstream: String,
    pub linked: Option<Timestamp>,
}

pub struct Overview {
    pub accounts: Vec<Account>,
    /// Each with its own name for itself, its redirect URI, and since when.
    pub clients: Vec<(Qualified, String, String, Timestamp)>,
    /// Those that can mint in their name, and whether they have agreed to each.
    pub dispatchers: Vec<(String, bool)>,
    /// Apart from those of clients.
    pub tokens: Vec<Token>,
}

impl Engine {
    pub async fn overview(
        &self,
        Visitor { identity, person, .. }: &Visitor,
    ) -> Result<Overview, Trouble> {
        let mut accounts = Vec::new();
        for route in self.routes.iter().filter(|route| route.links_for(identity)) {
            let linked = self.connection(route, person).await?.map(|found| found.value.linked);
            if linked.is_some()
                || self.policy.standing(identity).reaches(route.name(), TargetKind::Tool)
            {
                accounts.push(Account { upstream: route.name().into(), linked });
            }
        }
        let consents =
            self.vault.all::<Consent>(person).await?.into_iter().map(|found| found.value);
        let agreed = self.vault.all::<Agreement>(person).await?;
        let minters = self.minters.iter().filter(|minter| {
            minter.subjects.matches(person.subject.as_str())
                && minter.workspaces.contains(&person.workspace)
        });
        let mut tokens = self.store.live_tokens_of(&person.subject, &person.workspace).await?;
        tokens.retain(|token| !token.identity.is_signed_in() || token.identity.parent.is_some());
        Ok(Overview {
            clients: consents
                .map(|Consent { client, name, redirect, given }| (client, name, redirect, given))
                .collect(),
            dispatchers: minters
                .map(|minter| {
                    (minter.name.clone(), agreed.iter().any(|found| found.value.0 == minter.name))
                })
                .collect(),
            accounts,
            tokens,
        })
    }

    pub async fn revoke_client(
        &self,
        Visitor { identity, person, .. }: &Visitor,
        client: &str,
    ) -> Result<(), Trouble> {
        let consents = self.vault.all::<Consent>(person).await?;
        let consents: Vec<_> =
            consents.iter().filter(|found| found.value.client.as_str() == client).collect();
        for consent in &consents {
            self.vault.remove::<Consent>(consent.id()).await?;
        }
        for grant in self.vault.all::<Grant>(person).await? {
            if grant.value.identity.client.as_ref().is_some_and(|own| own.as_str() == client) {
                self.end_grant(grant.id(), person.subject.as_str()).await?;
            }
        }
        if !consents.is_empty() {
            record(&self.log, identity, "client_revoked", client).await?;
        }
        Ok(())
    }

    pub async fn revoke_own_token(
        &self,
        Visitor { person, .. }: &Visitor,
        id: &str,
    ) -> Result<(), Trouble> {
        let own = self.store.live_tokens_of(&person.subject, &person.workspace).await?;
        match own.iter().any(|token| token.id == id) {
            true => self.end_grant(id, person.subject.as_str()).await,
            false => Ok(()),
        }
    }
}
