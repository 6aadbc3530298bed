//! Encrypted records. What they hold is the gateway's business.

use crate::{Result, Store, next_change, now};

/// The two kinds that revocation has to know.
pub const GRANT: &str = "grant";
pub const CONNECTION: &str = "connection";
/// The kind of cutoff that [`Store::touch`] sets.
pub const HOLDINGS: &str = "holdings";

#[derive(Clone)]
pub struct Sealed {
    pub kind: String,
    pub id: String,
    pub subject: String,
    pub workspace: String,
    pub key: String,
    pub sealed: Vec<u8>,
    pub version: i64,
    pub expires: jiff::Timestamp,
}

type Row = (String, String, String, String, String, Vec<u8>, i64, i64, i64);

fn read(
    (kind, id, subject, workspace, key, sealed, version, _leased, expires): Row,
) -> Result<Sealed> {
    Ok(Sealed {
        kind,
        id,
        subject,
        workspace,
        key,
        sealed,
        version,
        expires: crate::time(expires)?,
    })
}

pub(crate) async fn put(database: &mut sqlx::AnyConnection, record: &Sealed) -> Result<()> {
    let insert = "INSERT INTO records VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8)
            ON CONFLICT (kind, id)
            DO UPDATE SET key = $5, sealed = $6, version = records.version + 1, leased = 0, expires = $8";
    write(insert, record).execute(database).await?;
    Ok(())
}

fn write<'a>(
    insert: &'static str,
    record: &Sealed,
) -> sqlx::query::Query<'a, sqlx::Any, sqlx::any::AnyArguments> {
    let Sealed { kind, id, subject, workspace, key, sealed, expires, .. } = record;
    let names = [kind, id, subject, workspace, key]
        .into_iter()
        .fold(sqlx::query(insert), |query, name| query.bind(name));
    names.bind(sealed).bind(now()).bind(expires.as_microsecond())
}

impl Store {
    pub async fn record(&self, kind: &str, id: &str) -> Result<Option<Sealed>> {
        let select =
            sqlx::query_as("SELECT * FROM records WHERE kind = $1 AND id = $2 AND expires > $3");
        select
            .bind(kind)
            .bind(id)
            .bind(now())
            .fetch_optional(&self.pool)
            .await?
            .map(read)
            .transpose()
    }

    pub async fn records_of(
        &self,
        kind: &str,
        subject: &str,
        workspace: &str,
    ) -> Result<Vec<Sealed>> {
        let select = "SELECT * FROM records
            WHERE subject = $1 AND workspace = $2 AND kind = $3 AND expires > $4 ORDER BY version";
        sqlx::query_as(select)
            .bind(subject)
            .bind(workspace)
            .bind(kind)
            .bind(now())
            .fetch_all(&self.pool)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Whether anything is held for this subject, or stands on their approval.
    pub async fn knows(&self, subject: &str) -> Result<bool> {
        let select = "SELECT 1 FROM records WHERE subject = $1 UNION ALL SELECT 1 FROM votes WHERE approver = $1 LIMIT 1";
        Ok(sqlx::query(select).bind(subject).fetch_optional(&self.pool).await?.is_some())
    }

    /// Some of those that another master key encrypts.
    pub async fn records_not_under(&self, key: &str) -> Result<Vec<Sealed>> {
        let select =
            sqlx::query_as("SELECT * FROM records WHERE key <> $1 AND expires > $2 LIMIT 500");
        select.bind(key).bind(now()).fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    pub async fn put_record(&self, record: &Sealed) -> Result<()> {
        put(&mut *self.pool.acquire().await?, record).await
    }

    /// Leaves one that is there already as it is.
    pub async fn add_record(&self, record: &Sealed) -> Result<()> {
        let insert =
            "INSERT INTO records VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8) ON CONFLICT DO NOTHING";
        write(insert, record).execute(&self.pool).await?;
        Ok(())
    }

    /// False if it has changed or gone since it was read. It ends any lease.
    pub async fn replace_record(&self, record: &Sealed) -> Result<bool> {
        let update = "UPDATE records
            SET key = $1, sealed = $2, expires = $3, version = version + 1, leased = 0
            WHERE kind = $4 AND id = $5 AND version = $6";
        let Sealed { kind, id, key, sealed, version, expires, .. } = record;
        let update = sqlx::query(update)
            .bind(key)
            .bind(sealed)
            .bind(expires.as_microsecond())
            .bind(kind)
            .bind(id)
            .bind(version);
        Ok(update.execute(&self.pool).await?.rows_affected() == 1)
    }

    /// False if it has changed since it was read, or another holds the lease.
    pub async fn lease_record(&self, record: &Sealed, seconds: i64) -> Result<bool> {
        let update = "UPDATE records SET leased = $1 + $2
            WHERE kind = $3 AND id = $4 AND version = $5 AND leased < $1";
        let update = sqlx::query(update)
            .bind(now())
            .bind(seconds * 1_000_000)
            .bind(&record.kind)
            .bind(&record.id)
            .bind(record.version);
        Ok(update.execute(&self.pool).await?.rows_affected() == 1)
    }

    /// False if it was not there, or had another version than the one given.
    pub async fn delete_record(&self, kind: &str, id: &str, version: Option<i64>) -> Result<bool> {
        let delete = sqlx::query(
            "DELETE FROM records WHERE kind = $1 AND id = $2 AND version = coalesce($3, version)",
        );
        Ok(delete.bind(kind).bind(id).bind(version).execute(&self.pool).await?.rows_affected() == 1)
    }

    /// Tells running gateways to forget what they have of this subject's holdings.
    pub async fn touch(&self, subject: &str, workspace: &str) -> Result<()> {
        let mut transaction = self.write().await?;
        let change = next_change(&mut transaction).await?;
        crate::revocations::cut(&mut transaction, (HOLDINGS, subject), workspace, change).await?;
        Ok(transaction.commit().await?)
    }
}
