//! Every definition that each tool has had, and which of them an operator accepted.

use std::collections::HashMap;

use perpro_core::Digest;

use crate::{Result, Store, StoreError, next_change, now};

/// An upstream that changes a tool on every listing must not fill the disk.
const UNACCEPTED_KEPT: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefinitionState {
    New,
    /// `perpro tools diff` has printed it.
    Shown,
    Accepted,
}

impl DefinitionState {
    fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Shown => "shown",
            Self::Accepted => "accepted",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub tool: String,
    pub digest: Digest,
    pub json: String,
    pub state: DefinitionState,
}

#[derive(Debug)]
pub struct Change {
    pub tool: String,
    pub digest: Digest,
    /// Absent for a tool that was never seen.
    pub before: Option<Digest>,
}

fn digest(hex: &str) -> Result<Digest> {
    hex.parse().map_err(|_| StoreError::Damaged("tool definition"))
}

impl Store {
    /// Notes what an upstream offers now, each tool as its name, digest and JSON.
    pub async fn see_definitions(
        &self,
        upstream: &str,
        tools: &[(&str, Digest, &str)],
    ) -> Result<Vec<Change>> {
        let mut transaction = self.write().await?;
        let known = sqlx::query_as(
            "SELECT tool, digest FROM definitions WHERE upstream = $1 ORDER BY seen",
        );
        let known: Vec<(String, String)> =
            known.bind(upstream).fetch_all(&mut *transaction).await?;
        let current: HashMap<_, _> = known.into_iter().collect();
        let mut changes = Vec::new();
        for &(tool, new, json) in tools {
            let before = current.get(tool).map(|hex| digest(hex)).transpose()?;
            if before == Some(new) {
                continue;
            }
            let put = "INSERT INTO definitions VALUES ($1, $2, $3, $4, $5, 'new')
                       ON CONFLICT (upstream, tool, digest) DO UPDATE SET seen = $5";
            let put = sqlx::query(put)
                .bind(upstream)
                .bind(tool)
                .bind(new.to_string())
                .bind(json)
                .bind(now());
            put.execute(&mut *transaction).await?;
            if before.is_some() {
                let prune = "DELETE FROM definitions WHERE upstream = $1 AND tool = $2 AND state <> 'accepted'
                             AND digest NOT IN (SELECT digest FROM definitions WHERE upstream = $1 AND tool = $2
                                                ORDER BY seen DESC LIMIT $3)";
                sqlx::query(prune)
                    .bind(upstream)
                    .bind(tool)
                    .bind(UNACCEPTED_KEPT)
                    .execute(&mut *transaction)
                    .await?;
            }
            changes.push(Change { tool: tool.to_owned(), digest: new, before });
        }
        transaction.commit().await?;
        Ok(changes)
    }

    /// By tool, oldest first.
    pub async fn definitions(&self, upstream: &str) -> Result<Vec<Definition>> {
        let select = "SELECT tool, digest, definition, state FROM definitions WHERE upstream = $1 ORDER BY tool, seen";
        let rows: Vec<(String, String, String, String)> =
            sqlx::query_as(select).bind(upstream).fetch_all(&self.pool).await?;
        let read = |(tool, hex, json, state): (String, String, String, String)| {
            let known = [DefinitionState::Shown, DefinitionState::Accepted];
            let state = known
                .into_iter()
                .find(|known| known.as_str() == state)
                .unwrap_or(DefinitionState::New);
            Ok(Definition { tool, digest: digest(&hex)?, json, state })
        };
        rows.into_iter().map(read).collect()
    }

    pub async fn accepted_definitions(&self, upstream: &str) -> Result<Vec<Digest>> {
        let select = "SELECT digest FROM definitions WHERE upstream = $1 AND state = 'accepted'";
        let rows: Vec<String> =
            sqlx::query_scalar(select).bind(upstream).fetch_all(&self.pool).await?;
        rows.iter().map(|hex| digest(hex)).collect()
    }

    pub async fn mark_definitions(
        &self,
        upstream: &str,
        definitions: &[&Definition],
        state: DefinitionState,
    ) -> Result<()> {
        let mut transaction = self.write().await?;
        for definition in definitions {
            let update = "UPDATE definitions SET state = $1
                          WHERE upstream = $2 AND tool = $3 AND digest = $4 AND state <> 'accepted'";
            let update =
                sqlx::query(update).bind(state.as_str()).bind(upstream).bind(&definition.tool);
            update.bind(definition.digest.to_string()).execute(&mut *transaction).await?;
        }
        next_change(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }
}
