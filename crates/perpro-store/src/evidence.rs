//! The copy of every replica's evidence files.

use crate::{Result, Store};

impl Store {
    /// How many bytes of a file are here.
    pub async fn evidence_length(&self, stream: &str, segment: u64) -> Result<u64> {
        let select = "SELECT start + length(bytes) FROM evidence WHERE stream = $1 AND segment = $2 ORDER BY start DESC LIMIT 1";
        let length: Option<i64> = sqlx::query_scalar(select)
            .bind(stream)
            .bind(segment.cast_signed())
            .fetch_optional(&self.pool)
            .await?;
        Ok(length.unwrap_or(0).cast_unsigned())
    }

    pub async fn add_evidence(
        &self,
        stream: &str,
        segment: u64,
        start: u64,
        bytes: Vec<u8>,
    ) -> Result<()> {
        let insert = sqlx::query("INSERT INTO evidence VALUES ($1, $2, $3, $4)")
            .bind(stream)
            .bind(segment.cast_signed());
        insert.bind(start.cast_signed()).bind(bytes).execute(&self.pool).await?;
        Ok(())
    }

    /// The pieces of a file that start in `range`, in order, each with its start.
    pub async fn evidence(
        &self,
        stream: &str,
        segment: u64,
        range: std::ops::Range<u64>,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        let select = "SELECT start, bytes FROM evidence WHERE stream = $1 AND segment = $2 AND start >= $3 AND start < $4 ORDER BY start";
        let select = sqlx::query_as(select).bind(stream).bind(segment.cast_signed());
        Ok(select
            .bind(range.start.cast_signed())
            .bind(range.end.cast_signed())
            .fetch_all(&self.pool)
            .await?)
    }
}
