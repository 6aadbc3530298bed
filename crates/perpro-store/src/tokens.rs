use jiff::Timestamp;
use perpro_core::{Digest, Name, Qualified};
use serde::Serialize;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::{Result, Store, StoreError, next_change, now, time};

/// All that is known of a minted token. Its text is not: only its hash is stored.
#[derive(Clone, Debug, Serialize)]
pub struct Token {
    pub id: String,
    pub subject: Qualified,
    pub groups: Vec<Qualified>,
    pub actors: Vec<Qualified>,
    pub workspace: Name,
    pub context: Option<Name>,
    pub created: Timestamp,
    pub created_by: String,
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

pub enum Selection {
    Id(String),
    Subject(Qualified),
    Context(Name),
}

fn read(row: SqliteRow) -> Result<Token> {
    let damaged = || StoreError::Damaged("token");
    let name = |text: &str| Name::new(text).map_err(|_| damaged());
    let list = |column| serde_json::from_str(row.try_get(column)?).map_err(|_| damaged());
    Ok(Token {
        id: row.try_get("id")?,
        subject: Qualified::parse(row.try_get("subject")?).map_err(|_| damaged())?,
        groups: list("groups")?,
        actors: list("actors")?,
        workspace: name(row.try_get("workspace")?)?,
        context: row.try_get::<Option<&str>, _>("context")?.map(name).transpose()?,
        created: time(row.try_get("created")?)?,
        created_by: row.try_get("created_by")?,
        expires: time(row.try_get("expires")?)?,
        revoked: row.try_get::<Option<i64>, _>("revoked")?.map(time).transpose()?,
    })
}

impl Store {
    pub async fn add_token(&self, token: &Token, hash: Digest) -> Result<()> {
        let list = |names: &[Qualified]| {
            serde_json::to_string(names).map_err(|_| StoreError::Damaged("token"))
        };
        sqlx::query(
            "INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, NULL)",
        )
        .bind(&token.id)
        .bind(hash.to_string())
        .bind(token.subject.as_str())
        .bind(list(&token.groups)?)
        .bind(list(&token.actors)?)
        .bind(token.workspace.as_str())
        .bind(token.context.as_ref().map(Name::as_str))
        .bind(token.created.as_microsecond())
        .bind(&token.created_by)
        .bind(token.expires.as_microsecond())
        .execute(&self.0)
        .await?;
        Ok(())
    }

    pub async fn token(&self, hash: Digest) -> Result<Option<Token>> {
        let query = sqlx::query("SELECT * FROM tokens WHERE hash = $1").bind(hash.to_string());
        query.fetch_optional(&self.0).await?.map(read).transpose()
    }

    /// One page, oldest first. The next starts after this one's last id.
    pub async fn tokens_after(&self, id: &str) -> Result<Vec<Token>> {
        let query =
            sqlx::query("SELECT * FROM tokens WHERE id > $1 ORDER BY id LIMIT 1000").bind(id);
        query.fetch_all(&self.0).await?.into_iter().map(read).collect()
    }

    /// Returns every selected token that has not expired, and whether this call revoked it.
    pub async fn revoke(&self, selection: &Selection) -> Result<Vec<(Token, bool)>> {
        let (select, value) = match selection {
            Selection::Id(id) => {
                ("SELECT * FROM tokens WHERE id = $1 AND expires > $2", id.as_str())
            }
            Selection::Subject(subject) => {
                ("SELECT * FROM tokens WHERE subject = $1 AND expires > $2", subject.as_str())
            }
            Selection::Context(context) => {
                ("SELECT * FROM tokens WHERE context = $1 AND expires > $2", context.as_str())
            }
        };
        let (mut transaction, now) = (self.write().await?, now());
        let change = next_change(&mut transaction).await?;
        let mut selected = Vec::new();
        for row in sqlx::query(select).bind(value).bind(now).fetch_all(&mut *transaction).await? {
            let mut token = read(row)?;
            let live = token.revoked.is_none();
            if live {
                let update = sqlx::query(
                    "UPDATE tokens SET revoked = $1, revoked_in_change = $2 WHERE id = $3",
                );
                update.bind(now).bind(change).bind(&token.id).execute(&mut *transaction).await?;
                token.revoked = Some(time(now)?);
            }
            selected.push((token, live));
        }
        transaction.commit().await?;
        Ok(selected)
    }

    /// The id and expiry of each token revoked after [`Self::changes`] had this value.
    pub async fn revoked_since(&self, change: i64) -> Result<Vec<(String, Timestamp)>> {
        let query = sqlx::query_as("SELECT id, expires FROM tokens WHERE revoked_in_change > $1");
        let rows: Vec<(String, i64)> = query.bind(change).fetch_all(&self.0).await?;
        rows.into_iter().map(|(id, expires)| Ok((id, time(expires)?))).collect()
    }
}
