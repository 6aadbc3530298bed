use std::collections::HashSet;

use jiff::Timestamp;
use perpro_core::{Identity, Name, Qualified};
use sqlx::AnyConnection;

use crate::approvals::withdraw;
use crate::tokens::read;
use crate::{CONNECTION, GRANT, Result, Store, Token, next_change, now, time};

pub enum Selection {
    /// Of a minted token, or of an issuer's as the evidence names it.
    Id(String),
    Subject(Qualified),
    Context(Name),
    Creator(String),
}

impl Selection {
    /// As a cutoff has them.
    pub fn kind_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::Id(id) => ("credential", id),
            Self::Subject(subject) => ("subject", subject.as_str()),
            Self::Context(context) => ("context", context.as_str()),
            Self::Creator(name) => ("creator", name),
        }
    }
}

/// Issuers' tokens from before `at` are refused.
pub struct Cutoff {
    pub kind: String,
    pub name: String,
    /// Empty for all.
    pub workspace: String,
    pub at: Timestamp,
}

pub(crate) async fn cut(
    database: &mut AnyConnection,
    (kind, name): (&str, &str),
    workspace: &str,
    change: i64,
) -> Result<()> {
    let put = "INSERT INTO cutoffs VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (kind, name, workspace) DO UPDATE SET at = $4, change = $5";
    sqlx::query(put)
        .bind(kind)
        .bind(name)
        .bind(workspace)
        .bind(now())
        .bind(change)
        .execute(database)
        .await?;
    Ok(())
}

impl Store {
    /// Revokes the selected tokens that are `within` reach and all of their descendants, and sets a
    /// cutoff in each of `workspaces`. Returns those that have not expired, and whether
    /// this call revoked them.
    pub async fn revoke(
        &self,
        selection: &Selection,
        within: impl Fn(&Token) -> bool,
        workspaces: &[&str],
    ) -> Result<Vec<(Token, bool)>> {
        let select = match selection {
            Selection::Id(_) => {
                "SELECT * FROM tokens WHERE (id = $1 OR parent = $1) AND expires > $2"
            }
            Selection::Subject(_) => "SELECT * FROM tokens WHERE subject = $1 AND expires > $2",
            Selection::Creator(_) => "SELECT * FROM tokens WHERE created_by = $1 AND expires > $2",
            Selection::Context(_) => "SELECT * FROM tokens WHERE context = $1 AND expires > $2",
        };
        let ((kind, name), mut transaction) = (selection.kind_and_name(), self.write().await?);
        let (change, now) = (next_change(&mut transaction).await?, now());
        for workspace in workspaces {
            cut(&mut transaction, (kind, name), workspace, change).await?;
            if let Selection::Context(_) = selection {
                withdraw(&mut transaction, None, Some(name), workspace).await?;
            }
        }
        if let Selection::Subject(_) = selection {
            // Their sign-in ends too. Linked accounts wait for their return.
            for workspace in if workspaces.is_empty() { &[""] } else { workspaces } {
                withdraw(&mut transaction, Some(name), None, workspace).await?;
                let delete = "DELETE FROM records WHERE subject = $1 AND $2 IN ('', workspace) AND kind <> $3";
                sqlx::query(delete)
                    .bind(name)
                    .bind(workspace)
                    .bind(CONNECTION)
                    .execute(&mut *transaction)
                    .await?;
            }
        }

        // A damaged row authenticates nobody, and must not keep the others from being revoked.
        let rows = sqlx::query(select).bind(name).bind(now).fetch_all(&mut *transaction).await?;
        let mut waiting: Vec<_> = rows.into_iter().flat_map(read).filter(within).collect();
        let (mut selected, mut seen) = (Vec::new(), HashSet::new());
        while let Some(mut token) = waiting.pop() {
            if !seen.insert(token.id.clone()) {
                continue;
            }
            let live = token.revoked.is_none();
            if live {
                let update = sqlx::query(
                    "UPDATE tokens SET revoked = $1, revoked_in_change = $2 WHERE id = $3",
                );
                update.bind(now).bind(change).bind(&token.id).execute(&mut *transaction).await?;
                token.revoked = Some(time(now)?);
                if let Selection::Context(_) = selection {
                    let Identity { principal, workspace, .. } = &token.identity;
                    withdraw(
                        &mut transaction,
                        Some(principal.name()),
                        Some(name),
                        workspace.as_str(),
                    )
                    .await?;
                }
                // Or its client would just refresh it.
                let end = sqlx::query("DELETE FROM records WHERE kind = $1 AND id = $2")
                    .bind(GRANT)
                    .bind(&token.parent);
                let grant = end.execute(&mut *transaction).await?.rows_affected() == 1;
                for parent in token.parent.iter().filter(|_| grant).chain([&token.id]) {
                    let children =
                        sqlx::query("SELECT * FROM tokens WHERE parent = $1 AND expires > $2");
                    let children =
                        children.bind(parent).bind(now).fetch_all(&mut *transaction).await?;
                    waiting.extend(children.into_iter().flat_map(read));
                }
            }
            selected.push((token, live));
        }
        transaction.commit().await?;
        selected.sort_by(|a, b| a.0.id.cmp(&b.0.id));
        Ok(selected)
    }

    /// The id and expiry of each token revoked after [`Self::changes`] had this value.
    pub async fn revoked_since(&self, change: i64) -> Result<Vec<(String, Timestamp)>> {
        let query = sqlx::query_as("SELECT id, expires FROM tokens WHERE revoked_in_change > $1");
        let rows: Vec<(String, i64)> = query.bind(change).fetch_all(&self.pool).await?;
        rows.into_iter().map(|(id, expires)| Ok((id, time(expires)?))).collect()
    }

    pub async fn cutoffs_since(&self, change: i64) -> Result<Vec<Cutoff>> {
        let query =
            sqlx::query_as("SELECT kind, name, workspace, at FROM cutoffs WHERE change > $1");
        let rows: Vec<(String, String, String, i64)> =
            query.bind(change).fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(kind, name, workspace, at)| Ok(Cutoff { kind, name, workspace, at: time(at)? }))
            .collect()
    }
}
