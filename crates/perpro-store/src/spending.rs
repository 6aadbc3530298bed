//! What a call uses up: budgets, its approval and its operation id, all or nothing.

use std::collections::HashMap;

use sqlx::AnyConnection;

use crate::operations::Operations;
use crate::{Operation, Result, Store, now};

pub enum Posting {
    Claim {
        call: String,
        /// The ids of the tokens whose budgets it counts against.
        budgets: Vec<String>,
        approval: Option<String>,
        operation: Option<Operation>,
    },
    Outcome {
        call: String,
        operation: String,
        outcome: String,
        write: String,
    },
}

pub enum Answer {
    Done,
    /// With the token whose budget it is.
    Exhausted(String),
    Repeated {
        call: String,
        outcome: String,
        write: String,
    },
    Conflict,
    /// The approval was used, or ended, since it was looked up.
    Unapproved,
}

impl Posting {
    fn operation(&self) -> Option<&str> {
        match self {
            Self::Claim { operation, .. } => operation.as_ref().map(|operation| &*operation.id),
            Self::Outcome { operation, .. } => Some(operation),
        }
    }
}

/// By token: what is left, and what this batch has spent.
type Budgets = HashMap<String, (i64, i64)>;

impl Store {
    /// All in one transaction, so that they share one flush to disk.
    pub async fn post(&self, postings: &[Posting]) -> Result<Vec<Answer>> {
        let (mut transaction, mut known, mut answers) =
            (self.write().await?, Budgets::new(), Vec::new());
        let ids: Vec<_> = postings.iter().filter_map(Posting::operation).collect();
        let mut operations = Operations::read(&mut transaction, &ids).await?;
        for posting in postings {
            answers.push(match posting {
                Posting::Claim { call, budgets, approval, operation } => {
                    let answer = match operation
                        .as_ref()
                        .and_then(|operation| operations.earlier(operation))
                    {
                        Some(earlier) => earlier,
                        None => {
                            claim(&mut transaction, &mut known, call, budgets, approval.as_deref())
                                .await?
                        }
                    };
                    if let (Answer::Done, Some(operation)) = (&answer, operation) {
                        operations.take(operation, call);
                    }
                    answer
                }
                Posting::Outcome { call, operation, outcome, write } => {
                    operations.settle(operation, call, outcome, write);
                    Answer::Done
                }
            });
        }
        operations.write(&mut transaction).await?;
        for (token, (_, spent)) in known.iter().filter(|(_, (_, spent))| *spent > 0) {
            let update = sqlx::query("UPDATE tokens SET spent = spent + $1 WHERE id = $2");
            update.bind(spent).bind(token).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(answers)
    }

    /// What a claim of this operation would be told now.
    pub async fn operation(&self, operation: &Operation) -> Result<Answer> {
        let known = Operations::read(&mut *self.pool.acquire().await?, &[&operation.id]).await?;
        Ok(known.earlier(operation).unwrap_or(Answer::Done))
    }

    /// Deletes what has expired and is no evidence.
    pub async fn purge(&self) -> Result<()> {
        let deletions = [
            "DELETE FROM operations WHERE expires <= $1",
            "DELETE FROM approvals WHERE kept <= $1",
            "DELETE FROM used WHERE expires <= $1",
            "DELETE FROM records WHERE expires <= $1",
            // Any caller can make these. For an hour they stay, to be refused under their true cause.
            "DELETE FROM tokens WHERE parent IS NOT NULL
                AND coalesce(revoked, expires) <= $1 - 3600000000",
        ];
        for delete in deletions {
            sqlx::query(delete).bind(now()).execute(&self.pool).await?;
        }
        Ok(())
    }
}

async fn claim(
    database: &mut AnyConnection,
    known: &mut Budgets,
    call: &str,
    budgets: &[String],
    approval: Option<&str>,
) -> Result<Answer> {
    for token in budgets {
        if !known.contains_key(token) {
            let select = sqlx::query_scalar("SELECT max_calls - spent FROM tokens WHERE id = $1")
                .bind(token);
            let left: Option<Option<i64>> = select.fetch_optional(&mut *database).await?;
            known.insert(token.clone(), (left.flatten().unwrap_or(0), 0));
        }
        if known.get(token).is_none_or(|(left, spent)| spent >= left) {
            return Ok(Answer::Exhausted(token.clone()));
        }
    }
    // The last thing that can fail, and the first that is written.
    if let Some(id) = approval
        && !crate::approvals::spend(database, id, call).await?
    {
        return Ok(Answer::Unapproved);
    }
    for token in budgets {
        known.entry(token.clone()).or_default().1 += 1;
    }

    Ok(Answer::Done)
}
