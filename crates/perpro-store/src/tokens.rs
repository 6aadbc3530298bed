use jiff::Timestamp;
use perpro_core::{Digest, Identity, Name, Qualified};
use serde_json::{Value, json};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::{Result, Store, StoreError, now, time};

/// How many stored tokens may descend from one credential.
pub const MOST_DESCENDANTS: i64 = 10_000;
pub const PAGE: usize = 1000;

/// All that is known of a minted token. Its text is not: only its hash is stored.
#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub identity: Identity,
    /// The credential that it was traded for.
    pub parent: Option<String>,
    /// Calls counted against its own budget.
    pub spent: u32,
    pub created: Timestamp,
    pub created_by: String,
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

#[derive(PartialEq, Eq)]
pub enum Added {
    Yes,
    UsedAlready,
    TooMany,
}

impl Token {
    /// As the command line and the admin API show it, with its text if it is new.
    pub fn describe(&self, text: Option<&str>) -> Value {
        let Self { id, identity, parent, spent, created, created_by, expires, revoked } = self;
        let mut described = json!({
            "id": id, "subject": identity.subject(), "groups": identity.groups, "actors": identity.actors,
            "client": identity.client, "workspace": identity.workspace, "context": identity.context,
            "mandate": identity.mandate, "spent": spent, "parent": parent, "created": created,
            "created_by": created_by, "expires": expires, "revoked": revoked,
        });
        if let Some((members, text)) = described.as_object_mut().zip(text) {
            members.insert("token".into(), text.into());
        }
        described
    }
}

fn bound(identity: &Identity) -> [Option<&str>; 3] {
    [
        identity.subject().map(Qualified::as_str),
        Some(identity.workspace.as_str()),
        identity.context.as_ref().map(Name::as_str),
    ]
}

pub(crate) fn read(row: AnyRow) -> Result<Token> {
    let columns = [row.try_get("subject")?, row.try_get("workspace")?, row.try_get("context")?];
    let identity = serde_json::from_str(row.try_get("identity")?)
        .ok()
        .filter(|identity| bound(identity) == columns);
    Ok(Token {
        id: row.try_get("id")?,
        identity: identity.ok_or(StoreError::Damaged("token"))?,
        parent: row.try_get("parent")?,
        spent: u32::try_from(row.try_get::<i64, _>("spent")?).unwrap_or(u32::MAX),
        created: time(row.try_get("created")?)?,
        created_by: row.try_get("created_by")?,
        expires: time(row.try_get("expires")?)?,
        revoked: row.try_get::<Option<i64>, _>("revoked")?.map(time).transpose()?,
    })
}

async fn use_once(
    database: &mut sqlx::AnyConnection,
    digest: Digest,
    until: Timestamp,
) -> Result<bool> {
    let spend = sqlx::query("INSERT INTO used VALUES ($1, $2) ON CONFLICT DO NOTHING");
    Ok(spend
        .bind(digest.to_string())
        .bind(until.as_microsecond())
        .execute(database)
        .await?
        .rows_affected()
        == 1)
}

impl Store {
    /// False if it has been used. It is remembered until then.
    pub async fn use_once(&self, digest: Digest, until: Timestamp) -> Result<bool> {
        use_once(&mut *self.pool.acquire().await?, digest, until).await
    }

    /// `once` is what it uses up, and until when that could be presented again.
    pub async fn add_token(
        &self,
        token: &Token,
        hash: Digest,
        once: Option<(Digest, Timestamp)>,
    ) -> Result<Added> {
        let mut transaction = self.write().await?;
        if let Some((digest, until)) = once
            && !use_once(&mut transaction, digest, until).await?
        {
            return Ok(Added::UsedAlready);
        }
        let root =
            sqlx::query_scalar("SELECT coalesce((SELECT root FROM tokens WHERE id = $1), $1, $2)");
        let root: String =
            root.bind(&token.parent).bind(&token.id).fetch_one(&mut *transaction).await?;
        let stored = sqlx::query_scalar("SELECT count(*) FROM tokens WHERE root = $1");
        let stored: i64 = stored.bind(&root).fetch_one(&mut *transaction).await?;
        if stored >= MOST_DESCENDANTS {
            return Ok(Added::TooMany);
        }

        let [subject, workspace, context] = bound(&token.identity);
        sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, 0, $10, $11, $12, NULL, NULL)")
            .bind(&token.id).bind(hash.to_string()).bind(subject).bind(workspace).bind(context)
            .bind(serde_json::to_string(&token.identity).map_err(|_| StoreError::Damaged("token"))?)
            .bind(&token.parent).bind(root)
            .bind(token.identity.mandate.as_ref().and_then(|mandate| mandate.terms.max_calls).map(i64::from))
            .bind(token.created.as_microsecond()).bind(&token.created_by).bind(token.expires.as_microsecond())
            .execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Added::Yes)
    }

    pub async fn token(&self, hash: Digest) -> Result<Option<Token>> {
        let query = sqlx::query("SELECT * FROM tokens WHERE hash = $1").bind(hash.to_string());
        query.fetch_optional(&self.pool).await?.map(read).transpose()
    }

    pub async fn mark_used(&self, id: &str) -> Result<()> {
        sqlx::query("UPDATE tokens SET used = 1 WHERE id = $1 AND used = 0")
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Whether any token traded for `parent` since that moment has been marked as used.
    pub async fn used_since(&self, parent: &str, since: Timestamp) -> Result<bool> {
        let select =
            sqlx::query("SELECT 1 FROM tokens WHERE parent = $1 AND created >= $2 AND used = 1");
        Ok(select
            .bind(parent)
            .bind(since.as_microsecond())
            .fetch_optional(&self.pool)
            .await?
            .is_some())
    }

    /// Newest first, and at most a page.
    pub async fn live_tokens_of(
        &self,
        subject: &Qualified,
        workspace: &Name,
    ) -> Result<Vec<Token>> {
        let select = "SELECT * FROM tokens WHERE subject = $1 AND workspace = $2 AND expires > $3
            AND revoked IS NULL ORDER BY id DESC LIMIT $4";
        let select = sqlx::query(select)
            .bind(subject.as_str())
            .bind(workspace.as_str())
            .bind(now())
            .bind(PAGE as i64);
        select.fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    /// One page, oldest first. The next starts after this one's last id.
    pub async fn tokens_after(&self, id: &str) -> Result<Vec<Token>> {
        let query = sqlx::query("SELECT * FROM tokens WHERE id > $1 ORDER BY id LIMIT $2")
            .bind(id)
            .bind(PAGE as i64);
        query.fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }
}
