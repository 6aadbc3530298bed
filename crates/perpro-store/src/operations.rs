//! The operation ids that one batch is about. They are read together and written together, since
//! every statement is a round trip under the write lock.

use std::collections::HashMap;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::{Answer, Result, now};

/// The rows in one statement. There are few sizes, so that each is prepared only once.
const SIZES: [usize; 3] = [16, 4, 1];

pub struct Operation {
    pub id: String,
    pub binding: String,
    pub expires: Timestamp,
}

struct Row {
    binding: String,
    call: String,
    outcome: String,
    write: String,
    expires: i64,
    changed: bool,
}

pub(crate) struct Operations(HashMap<String, Row>);

fn statements<T>(mut rest: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        rest.split_off(..SIZES.into_iter().find(|size| *size <= rest.len())?)
    })
}

/// `$1, $2, $3` for the first three values, and so on.
fn places(values: std::ops::Range<usize>) -> String {
    values.map(|value| format!("${}", value + 1)).collect::<Vec<_>>().join(", ")
}

impl Operations {
    pub(crate) async fn read(database: &mut AnyConnection, ids: &[&str]) -> Result<Self> {
        let mut known = HashMap::new();
        for ids in statements(ids) {
            let select = format!(
                "SELECT id, binding, call, outcome, write, expires FROM operations WHERE id IN ({})",
                places(0..ids.len())
            );
            let select = ids
                .iter()
                .fold(sqlx::query_as(AssertSqlSafe(select)), |select, id| select.bind(*id));
            for (id, binding, call, outcome, write, expires) in
                select.fetch_all(&mut *database).await?
            {
                known.insert(id, Row { binding, call, outcome, write, expires, changed: false });
            }
        }
        Ok(Self(known))
    }

    /// What a claim is told if the id is taken.
    pub(crate) fn earlier(&self, operation: &Operation) -> Option<Answer> {
        let Row { binding, call, outcome, write, .. } =
            self.0.get(&operation.id).filter(|row| row.expires > now())?;
        Some(match *binding == operation.binding {
            true => Answer::Repeated {
                call: call.clone(),
                outcome: outcome.clone(),
                write: write.clone(),
            },
            false => Answer::Conflict,
        })
    }

    pub(crate) fn take(&mut self, Operation { id, binding, expires }: &Operation, call: &str) {
        let [binding, call, outcome, write] =
            [binding, call, "unknown", "unknown"].map(String::from);
        let expires = expires.as_microsecond();
        self.0.insert(id.clone(), Row { binding, call, outcome, write, expires, changed: true });
    }

    /// It changes only an operation that this call holds.
    pub(crate) fn settle(&mut self, id: &str, call: &str, outcome: &str, write: &str) {
        if let Some(row) = self.0.get_mut(id).filter(|row| row.call == call) {
            (row.outcome, row.write, row.changed) = (outcome.into(), write.into(), true);
        }
    }

    pub(crate) async fn write(&self, database: &mut AnyConnection) -> Result<()> {
        let changed: Vec<_> = self.0.iter().filter(|(_, row)| row.changed).collect();
        for rows in statements(&changed) {
            let values = (0..rows.len())
                .map(|row| places(6 * row..6 * row + 6))
                .collect::<Vec<_>>()
                .join("), (");
            let put = format!(
                "INSERT INTO operations VALUES ({values}) ON CONFLICT (id) DO UPDATE SET binding = excluded.binding,
                call = excluded.call, outcome = excluded.outcome, write = excluded.write, expires = excluded.expires"
            );
            let mut put = sqlx::query(AssertSqlSafe(put));
            for (id, Row { binding, call, outcome, write, expires, .. }) in rows {
                put =
                    put.bind(*id).bind(binding).bind(call).bind(outcome).bind(write).bind(expires);
            }
            put.execute(&mut *database).await?;
        }
        Ok(())
    }
}
