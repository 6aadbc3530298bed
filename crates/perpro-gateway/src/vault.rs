//! What is held for people, encrypted under a master key that is not in the database.

use std::io::Write;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, Nonce, RandomizedNonceKey};
use jiff::Timestamp;
use perpro_core::{Digest, Identity, Name, Qualified, Secret};
use perpro_store::{Sealed, Store, StoreError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const KEY_FILE: &str = "master.key";

type Result<T> = std::result::Result<T, StoreError>;

/// A kind of record. It is stored as JSON, so a new field needs a default.
pub(crate) trait Stored: Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &'static str;
}

/// A secret inside a record, which is the one place where it is written out.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Stowed(pub(crate) Secret);

impl From<String> for Stowed {
    fn from(text: String) -> Self {
        Self(Secret::new(text))
    }
}

impl Serialize for Stowed {
    fn serialize<S: serde::Serializer>(
        &self,
        serializer: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.expose())
    }
}

/// Whose a record is.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Person {
    pub(crate) subject: Qualified,
    pub(crate) workspace: Name,
}

impl Person {
    pub(crate) fn of(identity: &Identity) -> Option<Self> {
        Some(Self { subject: identity.subject()?.clone(), workspace: identity.workspace.clone() })
    }

    pub(crate) fn is(&self, identity: &Identity) -> bool {
        identity.subject() == Some(&self.subject) && identity.workspace == self.workspace
    }

    /// Of their record about these things.
    pub(crate) fn id(&self, about: &[&str]) -> String {
        Digest::of_parts([self.subject.as_str(), self.workspace.as_str()].iter().chain(about))
            .to_string()
    }
}

/// A record as it was read.
pub(crate) struct Found<T> {
    pub(crate) value: T,
    row: Sealed,
}

impl<T> Found<T> {
    pub(crate) fn id(&self) -> &str {
        &self.row.id
    }

    /// The subject and the workspace.
    pub(crate) fn owner(&self) -> (&str, &str) {
        (&self.row.subject, &self.row.workspace)
    }

    pub(crate) fn keep_until(&mut self, expires: Timestamp) {
        self.row.expires = expires;
    }
}

struct Key {
    name: String,
    cipher: RandomizedNonceKey,
}

pub(crate) struct Vault {
    store: Store,
    current: Key,
    earlier: Vec<Key>,
}

fn bound(row: &Sealed) -> Aad<[u8; 32]> {
    Aad::from(*Digest::of_parts([&row.kind, &row.id, &row.subject, &row.workspace]).as_bytes())
}

fn key(master: &Secret) -> Result<Key> {
    let derive = |purpose| Digest::of_parts([purpose, master.expose()]);
    let cipher = RandomizedNonceKey::new(&AES_256_GCM_SIV, derive("perpro vault 1").as_bytes());
    Ok(Key {
        name: derive("perpro key name 1").short(16),
        cipher: cipher.map_err(|_| StoreError::Damaged("master key"))?,
    })
}

/// The gateway's own key, for when none is configured.
fn own_key(state_dir: &Path, make: bool) -> std::io::Result<Option<Secret>> {
    let path = state_dir.join(KEY_FILE);
    if make && !path.exists() {
        let mut file = tempfile::NamedTempFile::new_in(state_dir)?;
        file.write_all(
            const_hex::encode(perpro_core::random::<32>().ok_or(std::io::ErrorKind::Other)?)
                .as_bytes(),
        )?;
        file.as_file().sync_all()?;
        // Of two processes that both make one, the first wins and both read it back.
        let _ = file.persist_noclobber(&path);
        std::fs::File::open(state_dir)?.sync_all()?;
    }
    path.exists()
        .then(|| std::fs::read_to_string(&path).map(|text| Secret::new(text.trim())))
        .transpose()
}

impl Vault {
    /// The first of `masters` encrypts, and any of them decrypts.
    pub(crate) fn open(store: &Store, state_dir: &Path, masters: &[Secret]) -> Result<Self> {
        let own = own_key(state_dir, masters.is_empty())
            .map_err(|cause| StoreError::File { path: state_dir.join(KEY_FILE), cause })?;
        let mut keys = masters.iter().chain(&own).map(key);
        let current = keys.next().ok_or(StoreError::Damaged("master key"))??;
        Ok(Self { store: store.clone(), current, earlier: keys.collect::<Result<_>>()? })
    }

    /// Encrypts again whatever is under an earlier key, and says how many records that was.
    pub(crate) async fn rotate(&self) -> Result<usize> {
        let mut moved = 0;
        loop {
            let rows = self.store.records_not_under(&self.current.name).await?;
            if rows.is_empty() {
                return Ok(moved);
            }
            for row in rows {
                moved += usize::from(
                    self.store.replace_record(&self.encrypt(self.decrypt(&row)?, row)?).await?,
                );
            }
        }
    }

    pub(crate) async fn get<T: Stored>(&self, id: &str) -> Result<Option<Found<T>>> {
        self.store.record(T::KIND, id).await?.map(|row| self.read(row)).transpose()
    }

    /// Oldest first.
    pub(crate) async fn all<T: Stored>(&self, person: &Person) -> Result<Vec<Found<T>>> {
        let rows = self
            .store
            .records_of(T::KIND, person.subject.as_str(), person.workspace.as_str())
            .await?;
        rows.into_iter().map(|row| self.read(row)).collect()
    }

    pub(crate) async fn put<T: Stored>(
        &self,
        id: String,
        person: Option<&Person>,
        value: &T,
        expires: Timestamp,
    ) -> Result<()> {
        self.store.put_record(&self.seal(id, person, value, expires)?).await
    }

    /// A record that is yet to be stored.
    pub(crate) fn seal<T: Stored>(
        &self,
        id: String,
        person: Option<&Person>,
        value: &T,
        expires: Timestamp,
    ) -> Result<Sealed> {
        let (subject, workspace) = person
            .map(|person| (person.subject.to_string(), person.workspace.to_string()))
            .unwrap_or_default();
        let row = Sealed {
            kind: T::KIND.into(),
            id,
            subject,
            workspace,
            key: String::new(),
            sealed: Vec::new(),
            version: 0,
            expires,
        };
        self.write(value, row)
    }

    /// False if it has changed or gone since it was read.
    pub(crate) async fn replace<T: Stored>(&self, found: &Found<T>) -> Result<bool> {
        self.store.replace_record(&self.write(&found.value, found.row.clone())?).await
    }

    /// Whether this process alone may change it, for that long or until it does.
    pub(crate) async fn lease<T: Stored>(&self, found: &Found<T>, seconds: i64) -> Result<bool> {
        self.store.lease_record(&found.row, seconds).await
    }

    /// False if it has changed or gone since it was read.
    pub(crate) async fn take<T: Stored>(&self, found: &Found<T>) -> Result<bool> {
        self.store.delete_record(T::KIND, found.id(), Some(found.row.version)).await
    }

    pub(crate) async fn remove<T: Stored>(&self, id: &str) -> Result<bool> {
        self.store.delete_record(T::KIND, id, None).await
    }

    fn read<T: Stored>(&self, row: Sealed) -> Result<Found<T>> {
        let value = serde_json::from_slice(&self.decrypt(&row)?)
            .map_err(|_| StoreError::Damaged(T::KIND))?;
        Ok(Found { value, row })
    }

    fn write<T: Stored>(&self, value: &T, row: Sealed) -> Result<Sealed> {
        self.encrypt(serde_json::to_vec(value).map_err(|_| StoreError::Damaged(T::KIND))?, row)
    }

    fn encrypt(&self, mut text: Vec<u8>, row: Sealed) -> Result<Sealed> {
        let nonce = self
            .current
            .cipher
            .seal_in_place_append_tag(bound(&row), &mut text)
            .map_err(|_| StoreError::Damaged("record"))?;
        Ok(Sealed {
            key: self.current.name.clone(),
            sealed: [nonce.as_ref().as_slice(), &text].concat(),
            ..row
        })
    }

    fn decrypt(&self, row: &Sealed) -> Result<Vec<u8>> {
        let key = [&self.current].into_iter().chain(&self.earlier).find(|key| key.name == row.key);
        let (key, mut bytes) = (key.ok_or(StoreError::OtherKey)?, row.sealed.clone());
        let opened = bytes.split_first_chunk_mut().and_then(|(nonce, sealed)| {
            key.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), bound(row), sealed).ok()
        });
        opened.map(|text| text.to_vec()).ok_or(StoreError::Damaged("record"))
    }
}
