//! What a call uses up, once for all of its rounds: budgets and its operation id.

use jiff::Timestamp;
use perpro_core::{Digest, Id, RefusalCode};
use perpro_store::{Answer, Operation, Posting};
use perpro_wire::{Object, quote};
use uuid::Uuid;

use super::Permit;
use crate::refusal::{Refusal, Told};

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

    /// `None` if it uses up nothing, and so needs no database.
    pub(super) fn claim(&self, call: Id, operation: Option<Uuid>) -> Option<Posting> {
        let asked = self.asked();
        let budgeted =
            asked.identity().mandates().filter(|mandate| mandate.terms.max_calls.is_some());
        let budgets: Vec<_> = budgeted.map(|mandate| mandate.id.clone()).collect();
        let operation = operation.map(|id| Operation {
            id: id.to_string(),
            binding: Digest::of_parts([
                asked.identity().owner_under(None).as_bytes(),
                self.binding().as_bytes(),
            ])
            .to_string(),
            expires: Timestamp::now()
                .checked_add(asked.gateway.operations_kept)
                .unwrap_or(Timestamp::MAX),
        });
        let counts = asked.method.is_some_and(|method| method.takes_input());
        (counts && (operation.is_some() || !budgets.is_empty())).then(|| Posting::Claim {
            call: call.to_string(),
            budgets,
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
        Answer::Conflict => {
            let sentence = "This operation id was used for something else, so the call did not run. Use a new one.";
            Refusal::new(
                Told::plain(RefusalCode::OperationConflict, sentence),
                "operation_conflict",
            )
        }
        Answer::Repeated { call, outcome, effect } => {
            let advice = match (&*outcome, &*effect) {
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
                .with("effect", quote(&effect));
            Refusal::new(
                Told::Code(RefusalCode::OperationRepeated, sentence, first),
                "operation_repeated",
            )
            .because(format_args!("of the call {call}"))
        }
    })
}
