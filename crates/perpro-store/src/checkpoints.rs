use jiff::Timestamp;
use perpro_core::Digest;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, Row};

use crate::{Result, Store, StoreError, now};

/// A signed statement of how far one evidence stream had come.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub stream: String,
    /// The first `seq` of the file that it lies in.
    pub segment: u64,
    pub seq: u64,
    /// Of the record at `seq`.
    pub hash: Digest,
    /// Nothing follows it.
    pub closed: bool,
    pub signature: Vec<u8>,
    /// Of the file up to there. It is not signed.
    pub length: u64,
}

fn read(row: AnyRow) -> Result<Checkpoint> {
    let number = |name| row.try_get(name).map(i64::cast_unsigned);
    Ok(Checkpoint {
        stream: row.try_get("stream")?,
        segment: number("segment")?,
        seq: number("seq")?,
        hash: row
            .try_get::<String, _>("hash")?
            .parse()
            .map_err(|_| StoreError::Damaged("checkpoint"))?,
        closed: number("closed")? != 0,
        signature: row.try_get("signature")?,
        length: number("length")?,
    })
}

fn write<'a>(statement: &'static str, checkpoint: &Checkpoint) -> Query<'a, Any, AnyArguments> {
    let Checkpoint { stream, segment, seq, hash, closed, signature, length } = checkpoint;
    let query = sqlx::query(statement)
        .bind(stream)
        .bind(segment.cast_signed())
        .bind(seq.cast_signed())
        .bind(hash.to_string());
    query.bind(i64::from(*closed)).bind(signature).bind(length.cast_signed())
}

impl Store {
    async fn select(&self, query: Query<'_, Any, AnyArguments>) -> Result<Vec<Checkpoint>> {
        query.fetch_all(&self.pool).await?.into_iter().map(read).collect()
    }

    pub async fn put_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let put = "INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (stream, segment)
            DO UPDATE SET seq = $3, hash = $4, closed = $5, signature = $6, length = $7, at = $8";
        write(put, checkpoint).bind(now()).execute(&self.pool).await?;
        Ok(())
    }

    /// Oldest first.
    pub async fn checkpoints(&self, stream: &str) -> Result<Vec<Checkpoint>> {
        self.select(
            sqlx::query("SELECT * FROM checkpoints WHERE stream = $1 ORDER BY segment")
                .bind(stream),
        )
        .await
    }

    /// One for each file of each stream.
    pub async fn all_checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.select(sqlx::query("SELECT * FROM checkpoints ORDER BY stream, segment")).await
    }

    pub async fn streams(&self) -> Result<Vec<String>> {
        let select = "SELECT stream FROM checkpoints UNION SELECT stream FROM retired";
        Ok(sqlx::query_scalar(select).fetch_all(&self.pool).await?)
    }

    /// Streams that are being written, or whose writer died.
    pub async fn open_streams(&self) -> Result<Vec<String>> {
        let select = "SELECT stream FROM checkpoints GROUP BY stream HAVING max(closed) = 0";
        Ok(sqlx::query_scalar(select).fetch_all(&self.pool).await?)
    }

    /// Of the files that were finished before that moment, in order. One from before checkpoints
    /// had a time counts from now.
    pub async fn finished_before(&self, moment: Timestamp) -> Result<Vec<Checkpoint>> {
        sqlx::query("UPDATE checkpoints SET at = $1 WHERE at IS NULL")
            .bind(now())
            .execute(&self.pool)
            .await?;
        let select = "SELECT * FROM checkpoints c WHERE at < $1 AND (closed = 1 OR EXISTS
            (SELECT 1 FROM checkpoints later WHERE later.stream = c.stream AND later.segment > c.segment)) ORDER BY stream, segment";
        self.select(sqlx::query(select).bind(moment.as_microsecond())).await
    }

    /// For each stream, how far retention has deleted it.
    pub async fn retired(&self) -> Result<Vec<Checkpoint>> {
        self.select(sqlx::query("SELECT * FROM retired")).await
    }

    /// Deletes what is stored of a stream up to `last`. False if another process has.
    pub async fn retire(&self, last: &Checkpoint) -> Result<bool> {
        let put = "INSERT INTO retired VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (stream)
            DO UPDATE SET segment = $2, seq = $3, hash = $4, closed = $5, signature = $6, length = $7 WHERE retired.segment < $2";
        let mut transaction = self.pool.begin().await?;
        let first = write(put, last).execute(&mut *transaction).await?.rows_affected() == 1;
        for delete in [
            "DELETE FROM checkpoints WHERE stream = $1 AND segment <= $2",
            "DELETE FROM evidence WHERE stream = $1 AND segment <= $2",
        ] {
            sqlx::query(delete)
                .bind(&last.stream)
                .bind(last.segment.cast_signed())
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        Ok(first)
    }
}
