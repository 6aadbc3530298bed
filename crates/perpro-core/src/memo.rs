use std::sync::{Arc, Mutex, PoisonError};

use crate::Id;

/// Remembers which rules match the unchanging thing that holds it, for one set of rules.
#[derive(Debug, Default)]
pub struct Memo(Mutex<Option<(Id, Arc<[u64]>)>>);

/// A copy may be changed, so it remembers nothing.
impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Memo {
    pub fn get(&self, rules: Id, find: impl FnOnce() -> Arc<[u64]>) -> Arc<[u64]> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((known, found)) if *known == rules => found.clone(),
            other => other.insert((rules, find())).1.clone(),
        }
    }
}
