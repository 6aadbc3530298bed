use perpro_core::Digest;

use crate::{Result, Store, StoreError};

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
}

impl Store {
    pub async fn put_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let put =
            "INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (stream, segment)
                   DO UPDATE SET seq = $3, hash = $4, closed = $5, signature = $6";
        sqlx::query(put)
            .bind(&checkpoint.stream)
            .bind(checkpoint.segment.cast_signed())
            .bind(checkpoint.seq.cast_signed())
            .bind(checkpoint.hash.to_string())
            .bind(i64::from(checkpoint.closed))
            .bind(&checkpoint.signature)
            .execute(&self.0)
            .await?;
        Ok(())
    }

    /// Oldest first.
    pub async fn checkpoints(&self, stream: &str) -> Result<Vec<Checkpoint>> {
        let select = "SELECT segment, seq, hash, closed, signature FROM checkpoints WHERE stream = $1 ORDER BY segment";
        let rows =
            sqlx::query_as::<_, (i64, i64, String, i64, _)>(select).bind(stream).fetch_all(&self.0);
        let read = |(segment, seq, hash, closed, signature): (i64, i64, String, i64, _)| {
            Ok(Checkpoint {
                stream: stream.to_owned(),
                segment: segment.cast_unsigned(),
                seq: seq.cast_unsigned(),
                hash: hash.parse().map_err(|_| StoreError::Damaged("checkpoint"))?,
                closed: closed != 0,
                signature,
            })
        };
        rows.await?.into_iter().map(read).collect()
    }

    pub async fn streams(&self) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT DISTINCT stream FROM checkpoints").fetch_all(&self.0).await?)
    }

    /// Streams that are being written, or whose writer died.
    pub async fn open_streams(&self) -> Result<Vec<String>> {
        let select = "SELECT stream FROM checkpoints GROUP BY stream HAVING max(closed) = 0";
        Ok(sqlx::query_scalar(select).fetch_all(&self.0).await?)
    }
}
