//! Approvals as a person in a browser may see and decide them.

use std::sync::Arc;

use perpro_core::Identity;
use perpro_store::Approval;

use super::{Approver, Decision, Held, decide, may_decide};
use crate::Engine;
use crate::people::{Trouble, Visitor};
use crate::tokens::TokenError;

pub struct Review {
    pub approval: Approval,
    pub held: Held,
    /// Whether it waits for this visitor.
    pub decides: bool,
}

fn waits_for(approval: &Approval, person: &Identity) -> bool {
    approval.open().any(|open| may_decide(person, &approval.request.identity, open))
}

impl Engine {
    pub(crate) fn approval_url(&self, id: &str) -> String {
        format!("{}/console/approvals/{id}", self.public_url)
    }

    /// Those that the visitor asked for or can decide, and which of the two.
    pub async fn pending_approvals(
        &self,
        visitor: &Visitor,
    ) -> Result<Vec<(Approval, bool)>, Trouble> {
        let pending = self.store.approvals(false).await?.into_iter().filter_map(|approval| {
            let decides = waits_for(&approval, &visitor.identity);
            (decides || visitor.person.is(&approval.request.identity))
                .then_some((approval, decides))
        });
        Ok(pending.collect())
    }

    pub async fn review(&self, visitor: &Visitor, id: &str) -> Result<Review, Trouble> {
        let sees = |approval: &Approval| {
            let (asker, person) = (&approval.request.identity, &visitor.identity);
            visitor.person.is(asker)
                || (self.is_auditor(visitor) && asker.workspace == person.workspace)
                || approval.request.requirements.iter().any(|one| may_decide(person, asker, one))
        };
        let missing = || {
            Trouble::missing(
                "There is no such request, it has expired, or it is not for you to see.",
            )
        };
        let approval = self.store.approval(id).await?.filter(sees).ok_or_else(missing)?;
        let held = self.vault.get::<Held>(id).await?.ok_or_else(missing)?.value;
        Ok(Review { decides: waits_for(&approval, &visitor.identity), approval, held })
    }

    pub async fn decide(
        self: &Arc<Self>,
        visitor: &Visitor,
        id: &str,
        decision: &Decision,
    ) -> Result<(), Trouble> {
        let Review { approval, .. } = self.review(visitor, id).await?;
        let person = self.as_of_now(visitor).await?;
        match decide(
            &self.store,
            &self.log,
            self.approvals.kept,
            &approval,
            Approver::Person(&person),
            decision,
        )
        .await
        {
            // Wakes the retry that waits for this.
            Ok(Some(_)) => Ok(self.catch_up().await?),
            Ok(None) => Err(Trouble::forbidden(
                "not_an_approver",
                "This request does not wait for you: it is decided, has expired, or needs somebody else.",
            )),
            Err(TokenError::Invalid(text)) => Err(Trouble::invalid("invalid_request", text)),
            Err(error) => Err(error.into()),
        }
    }
}
