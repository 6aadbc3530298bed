use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use perpro_store::{Checkpoint, Purpose, Store, StoreError};
use secrecy::ExposeSecret;

use crate::EvidenceError;
use crate::chain::Head;

/// Signs checkpoints and checks them.
pub(crate) struct Notary {
    key: Ed25519KeyPair,
    store: Store,
}

/// What a signature says of a place in a stream.
#[derive(Clone, Copy)]
pub(crate) enum Claim {
    Written,
    /// All up to there was deleted by retention.
    Retired,
}

fn statement(claim: Claim, checkpoint: &Checkpoint) -> String {
    let Checkpoint { stream, segment, seq, hash, closed, .. } = checkpoint;
    let kind = match claim {
        Claim::Written => "checkpoint",
        Claim::Retired => "retention",
    };
    format!("perpro {kind} 1\n{stream}\n{segment}\n{seq}\n{hash}\n{closed}\n")
}

impl Notary {
    pub(crate) async fn load(store: &Store) -> Result<Self, StoreError> {
        let seed = store.key(Purpose::Checkpoints).await?;
        let key = Ed25519KeyPair::from_seed_unchecked(seed.expose_secret());
        Ok(Self { key: key.map_err(|_| StoreError::Damaged("key"))?, store: store.clone() })
    }

    pub(crate) fn attest(&self, claim: Claim, checkpoint: Checkpoint) -> Checkpoint {
        Checkpoint {
            signature: self.key.sign(statement(claim, &checkpoint).as_bytes()).as_ref().to_vec(),
            ..checkpoint
        }
    }

    /// The head must be on the disk already, or a power cut would look like tampering. For the
    /// same reason a shared store gets the records first.
    pub(crate) async fn sign(
        &self,
        stream: &str,
        head: &Head,
        closed: bool,
    ) -> Result<(), EvidenceError> {
        let Head { segment, seq, hash, length, .. } = *head;
        let mut shipped = if self.store.is_shared() {
            self.store.evidence_length(stream, segment).await?
        } else {
            length
        };
        while shipped < length {
            let (start, piece) = (shipped, head.piece(shipped)?);
            shipped += piece.len() as u64;
            self.store.add_evidence(stream, segment, start, piece).await?;
        }
        let checkpoint = Checkpoint {
            stream: stream.to_owned(),
            segment,
            seq,
            hash,
            closed,
            length,
            signature: Vec::new(),
        };
        Ok(self.store.put_checkpoint(&self.attest(Claim::Written, checkpoint)).await?)
    }

    pub(crate) fn signed(&self, claim: Claim, checkpoint: &Checkpoint) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.key.public_key());
        key.verify(statement(claim, checkpoint).as_bytes(), &checkpoint.signature).is_ok()
    }
}
