//! Handles that clients carry: unreadable, unforgeable, and good for one owner only.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, Nonce, RandomizedNonceKey};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use perpro_core::Owner;
use perpro_store::{Purpose, Store, StoreError};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a handle holds. `KIND` keeps one kind from being presented as another.
pub(crate) trait Handle: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

pub(crate) struct Seal(RandomizedNonceKey);

fn bound<H: Handle>(owner: Option<Owner>, to: &[u8]) -> Aad<Vec<u8>> {
    let owner = owner.map(|owner| *owner.as_bytes()).unwrap_or_default();
    Aad::from([H::KIND.as_bytes(), b"\0", &owner, to].concat())
}

impl Seal {
    pub(crate) async fn load(store: &Store) -> Result<Self, StoreError> {
        let key = RandomizedNonceKey::new(
            &AES_256_GCM_SIV,
            store.key(Purpose::Handles).await?.expose_secret(),
        );
        key.map(Self).map_err(|_| StoreError::Damaged("key"))
    }

    /// It opens only for the same `owner` and `to`.
    pub(crate) fn close<H: Handle>(
        &self,
        content: &H,
        owner: impl Into<Option<Owner>>,
        to: &[u8],
    ) -> Option<String> {
        let mut bytes = serde_json::to_vec(content).ok()?;
        let nonce =
            self.0.seal_in_place_append_tag(bound::<H>(owner.into(), to), &mut bytes).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([nonce.as_ref().as_slice(), &bytes].concat()))
    }

    pub(crate) fn open<H: Handle>(
        &self,
        handle: &str,
        owner: impl Into<Option<Owner>>,
        to: &[u8],
    ) -> Option<H> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let content = self
            .0
            .open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                bound::<H>(owner.into(), to),
                sealed,
            )
            .ok()?;
        serde_json::from_slice(content).ok()
    }
}
