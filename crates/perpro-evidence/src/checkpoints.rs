use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use perpro_store::{Checkpoint, Purpose, Store, StoreError};
use secrecy::ExposeSecret;

use crate::chain::Head;

/// Signs checkpoints and checks them.
pub(crate) struct Notary {
    key: Ed25519KeyPair,
    store: Store,
}

fn statement(checkpoint: &Checkpoint) -> String {
    let Checkpoint { stream, segment, seq, hash, closed, signature: _ } = checkpoint;
    format!("perpro checkpoint 1\n{stream}\n{segment}\n{seq}\n{hash}\n{closed}\n")
}

impl Notary {
    pub(crate) async fn load(store: &Store) -> Result<Self, StoreError> {
        let seed = store.key(Purpose::Checkpoints).await?;
        let key = Ed25519KeyPair::from_seed_unchecked(seed.expose_secret());
        Ok(Self { key: key.map_err(|_| StoreError::Damaged("key"))?, store: store.clone() })
    }

    /// The head must be on the disk already, or a power cut would look like tampering.
    pub(crate) async fn sign(
        &self,
        stream: &str,
        head: &Head,
        closed: bool,
    ) -> Result<(), StoreError> {
        let Head { segment, seq, hash, .. } = *head;
        let mut checkpoint = Checkpoint {
            stream: stream.to_owned(),
            segment,
            seq,
            hash,
            closed,
            signature: Vec::new(),
        };
        checkpoint.signature = self.key.sign(statement(&checkpoint).as_bytes()).as_ref().to_vec();
        self.store.put_checkpoint(&checkpoint).await
    }

    pub(crate) fn signed(&self, checkpoint: &Checkpoint) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.key.public_key());
        key.verify(statement(checkpoint).as_bytes(), &checkpoint.signature).is_ok()
    }
}
