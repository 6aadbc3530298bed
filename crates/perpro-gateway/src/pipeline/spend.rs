//! What a call uses up, once for all of its rounds: budgets, its approval and its operation id.

use perpro_core::{Digest, Id, RefusalCode};
use perpro_store::{Answer, Operation, Posting};
use perpro_wire::{Object, quote};
use uuid::Uuid;

use super::Permit;
use super::approve::Cleared;
use crate::refusal::{Refusal, Told};
use crate::tokens::from_now;

impl Permit<'_> {
    /// Of the request and its arguments.
    pub(super) fn binding(&self) -> Digest {
        let (resolved, arguments) = (self.resolved(), self.arguments().unwrap_or_default());
        let method = self.asked().method.map_or("", |method| method.as_str());
        Digest::of_parts([
            method.as_bytes(),
            resolved.route.name().as_bytes(),
            resolved.name.as_bytes(),
            arguments.as_bytes(),
        ])
    }

    pub(super) fn operation(&self, id: Uuid) -> Operation {
        let asked = self.asked();
        let owner = asked.identity().owner_under(None);
        Operation {
            id: id.to_string(),
            binding: Digest::of_parts([owner.as_bytes(), self.binding().as_bytes()]).to_string(),
            expires: from_now(asked.gateway.operations_kept),
        }
    }
}

impl Cleared<'_, '_> {
    /// `None` if it uses up nothing, and so needs no database.
    pub(super) fn claim(&self, call: Id, operation: Option<Uuid>) -> Option<Posting> {
        let asked = self.asked();
        let counts = asked.method.is_some_and(|method| method.takes_input());
        let budgeted = asked
            .identity()
            .mandates()
            .filter(|mandate| counts && mandate.terms.max_calls.is_some());
        let budgets: Vec<_> = budgeted.map(|mandate| mandate.id.clone()).collect();
        let operation = operation.map(|id| self.operation(id));
        let approval = self.approval().map(|approval| approval.id.clone());
        (operation.is_some() || approval.is_some() || !budgets.is_empty()).then(|| Posting::Claim {
            call: call.to_string(),
            budgets,
            approval,
            operation,
        })
    }
}

pub(super) fn granted(answer: Answer) -> Result<(), Box<Refusal>> {
    Err(match answer {
        Answer::Done => return Ok(()),
        Answer::Exhausted(mandate) => {
            let sentence = "This job has used all the calls that it was given, so the call did not run. Stop, and tell the user.";
            Refusal::new(Told::plain(RefusalCode::BudgetExhausted, sentence), "budget_exhausted")
                .because(format_args!("of the mandate {mandate}"))
        }
        Answer::Unapproved => {
            let sentence = "The approval for this call has just been used by an identical call, or has ended, so this one did not run. Check before you repeat it.";
            Refusal::new(Told::plain(RefusalCode::Denied, sentence), "approval_spent")
        }
        Answer::Conflict => {
            let sentence = "This operation id was used for something else, so the call did not run. Use a new one.";
            Refusal::new(
                Told::plain(RefusalCode::OperationConflict, sentence),
                "operation_conflict",
            )
        }
        Answer::Repeated { call, outcome, write } => {
            let advice = match (&*outcome, &*write) {
                ("unknown", _) => "It may still be running, and may or may not have taken effect.",
                (_, "none") => "It did not run; to try again, use a new operation id.",
                _ => "Do not send it again.",
            };
            let sentence = format!(
                "This operation was sent before, with the outcome `{outcome}`, and did not run again. {advice}"
            );
            let first = Object::new()
                .with("first_call", quote(&call))
                .with("outcome", quote(&outcome))
                .with("write", quote(&write));
            Refusal::new(
                Told::Code(RefusalCode::OperationRepeated, sentence, first),
                "operation_repeated",
            )
            .because(format_args!("of the call {call}"))
        }
    })
}
