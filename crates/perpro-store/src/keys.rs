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
            if let Some(material) = found.fetch_optional(&self.0).await? {
                return Ok(material.into());
            }
            // Of two processes that both make one, the first wins and both read it back.
            sqlx::query("INSERT INTO keys VALUES ($1, 1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(purpose.as_str())
                .bind(make().ok_or(StoreError::Damaged("key"))?)
                .bind(now())
                .execute(&self.0)
                .await?;
        }
    }
}
