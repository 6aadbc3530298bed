//! What a call uses up: budgets, its approval and its operation id, all or nothing.

use std::collections::HashMap;

use jiff::Timestamp;
use sqlx::AnyConnection;

use crate::{Result, Store, now};

pub struct Operation {
    pub id: String,
    pub binding: String,
    pub expires: Timestamp,
}

pub enum Posting {
    Claim {
        call: String,
        /// The ids of the tokens whose budgets it counts against.
        budgets: Vec<String>,
        approval: Option<String>,
        operation: Option<Operation>,
    },
    /// It changes only an operation that this call holds.
    Outcome { call: String, operation: String, outcome: String, write: String },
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

const SETTLE: &str = "UPDATE operations SET outcome = $1, write = $2 WHERE id = $3 AND call = $4";

/// By token: what is left, and what this batch has spent.
type Budgets = HashMap<String, (i64, i64)>;

impl Store {
    /// All in one transaction, so that they share one flush to disk.
    pub async fn post(&self, postings: &[Posting]) -> Result<Vec<Answer>> {
        let (mut transaction, mut known, mut answers) =
            (self.write().await?, Budgets::new(), Vec::new());
        for posting in postings {
            answers.push(match posting {
                Posting::Claim { call, budgets, approval, operation } => {
                    let (approval, operation) = (approval.as_deref(), operation.as_ref());
                    claim(&mut transaction, &mut known, call, budgets, approval, operation).await?
                }
                Posting::Outcome { call, operation, outcome, write } => {
                    let update = sqlx::query(SETTLE);
                    update
                        .bind(outcome)
                        .bind(write)
                        .bind(operation)
                        .bind(call)
                        .execute(&mut *transaction)
                        .await?;
                    Answer::Done
                }
            });
        }
        for (token, (_, spent)) in known.iter().filter(|(_, (_, spent))| *spent > 0) {
            let update = sqlx::query("UPDATE tokens SET spent = spent + $1 WHERE id = $2");
            update.bind(spent).bind(token).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(answers)
    }

    /// What a claim of this operation would be told now.
    pub async fn operation(&self, operation: &Operation) -> Result<Answer> {
        Ok(earlier(&mut *self.pool.acquire().await?, operation).await?.unwrap_or(Answer::Done))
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

async fn earlier(database: &mut AnyConnection, operation: &Operation) -> Result<Option<Answer>> {
    let select =
        "SELECT binding, call, outcome, write FROM operations WHERE id = $1 AND expires > $2";
    let first: Option<(String, _, _, _)> =
        sqlx::query_as(select).bind(&operation.id).bind(now()).fetch_optional(database).await?;
    Ok(first.map(|(bound, call, outcome, write)| match bound == operation.binding {
        true => Answer::Repeated { call, outcome, write },
        false => Answer::Conflict,
    }))
}

async fn claim(
    database: &mut AnyConnection,
    known: &mut Budgets,
    call: &str,
    budgets: &[String],
    approval: Option<&str>,
    operation: Option<&Operation>,
) -> Result<Answer> {
    if let Some(operation) = operation
        && let Some(answer) = earlier(database, operation).await?
    {
        return Ok(answer);
    }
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
    if let Some(Operation { id, binding, expires }) = operation {
        let put = "INSERT INTO operations VALUES ($1, $2, $3, 'unknown', 'unknown', $4) ON CONFLICT (id)
            DO UPDATE SET binding = $2, call = $3, outcome = 'unknown', write = 'unknown', expires = $4";
        sqlx::query(put)
            .bind(id)
            .bind(binding)
            .bind(call)
            .bind(expires.as_microsecond())
            .execute(database)
            .await?;
    }
    Ok(Answer::Done)
}
