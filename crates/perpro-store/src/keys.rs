use secrecy::SecretSlice;

use crate::{Result, Store, StoreError, now};

/// Each key does one thing.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Assertions,
    Checkpoints,
    Digests,
    Handles,
}

impl Purpose {
    fn as_str(self) -> &'static str {
        match self {
            Self::Assertions => "assertions",
            Self::Checkpoints => "checkpoints",
            Self::Digests => "digests",
            Self::Handles => "handles",
        }
    }
}

impl Store {
    /// The key for this purpose: 32 random bytes, made on first use.
    pub async fn key(&self, purpose: Purpose) -> Result<SecretSlice<u8>> {
        self.key_made_by(purpose, || perpro_core::random::<32>().map(Vec::from)).await
    }

    /// Oldest first, each with the moment from which it is used.
    pub async fn keys(&self, purpose: Purpose) -> Result<Vec<(SecretSlice<u8>, jiff::Timestamp)>> {
        let select = sqlx::query_as(
            "SELECT material, created FROM keys WHERE purpose = $1 ORDER BY generation",
        );
        let rows: Vec<(Vec<u8>, i64)> = select.bind(purpose.as_str()).fetch_all(&self.pool).await?;
        rows.into_iter().map(|(material, from)| Ok((material.into(), crate::time(from)?))).collect()
    }

    /// Adds a key that is used `from` then on. With no such moment, it replaces all others at once.
    pub async fn rotate_key(
        &self,
        purpose: Purpose,
        material: Vec<u8>,
        from: Option<jiff::Timestamp>,
    ) -> Result<()> {
        let mut transaction = self.write().await?;
        let insert = "INSERT INTO keys SELECT $1, coalesce(max(generation), 0) + 1, $2, $3 FROM keys WHERE purpose = $1 RETURNING generation";
        let insert = sqlx::query_scalar(insert)
            .bind(purpose.as_str())
            .bind(material)
            .bind(from.map_or(now(), |from| from.as_microsecond()));
        let generation: i64 = insert.fetch_one(&mut *transaction).await?;
        if from.is_none() {
            sqlx::query("DELETE FROM keys WHERE purpose = $1 AND generation < $2")
                .bind(purpose.as_str())
                .bind(generation)
                .execute(&mut *transaction)
                .await?;
        }
        crate::next_change(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Like [`Self::key`], for a key with a structure.
    pub async fn key_made_by(
        &self,
        purpose: Purpose,
        make: impl Fn() -> Option<Vec<u8>>,
    ) -> Result<SecretSlice<u8>> {
        loop {
            let newest =
                "SELECT material FROM keys WHERE purpose = $1 ORDER BY generation DESC LIMIT 1";
            let found = sqlx::query_scalar::<_, Vec<u8>>(newest).bind(purpose.as_str());
            if let Some(material) = found.fetch_optional(&self.pool).await? {
                return Ok(material.into());
            }
            // Of two processes that both make one, the first wins and both read it back.
            sqlx::query("INSERT INTO keys VALUES ($1, 1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(purpose.as_str())
                .bind(make().ok_or(StoreError::Damaged("key"))?)
                .bind(now())
                .execute(&self.pool)
                .await?;
        }
    }
}
