//! The evidence as a person may see it: their own calls, or an auditor's whole workspace.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use perpro_evidence::{Archive, Day, Facet, Filter, Order, Story, Summary};

use super::{Trouble, Visitor};
use crate::Engine;

pub const MOST_RESULTS: usize = 100;
const DAYS: usize = 14;
/// With more records than this since the last look, indexing would take time from calls.
const QUIET: u64 = 10_000;

pub struct History {
    pub days: Vec<Day>,
    /// Newest first.
    pub found: Vec<Summary>,
}

impl Engine {
    pub fn is_auditor(&self, visitor: &Visitor) -> bool {
        self.auditors.iter().any(|group| visitor.identity.groups.contains(group))
    }

    /// The subject whose calls alone they see.
    fn confined_to(&self, visitor: &Visitor) -> Option<String> {
        (!self.is_auditor(visitor)).then(|| visitor.person.subject.to_string())
    }

    fn scope(&self, visitor: &Visitor, filter: Filter) -> Filter {
        let filter = filter.and(Facet::Workspace, visitor.person.workspace.as_str());
        match self.confined_to(visitor) {
            // Any other refusal would tell a hidden tool from one that does not exist.
            Some(subject) => filter.and(Facet::Subject, &subject).and_any([
                (Facet::Kind, "decision"),
                (Facet::Kind, "outcome"),
                (Facet::Told, ""),
            ]),
            None => filter,
        }
    }

    async fn consult<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Archive) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Trouble> {
        let archive = self.archive.clone();
        archive.fetch().await.map_err(|error| Trouble::unavailable("store_failed", error))?;
        let read = tokio::task::spawn_blocking(move || read(&archive)).await;
        read.map_err(io::Error::other)
            .flatten()
            .map_err(|error| Trouble::unavailable("store_failed", error))
    }

    /// `key` is looked for among arguments and effects.
    pub async fn history(
        &self,
        visitor: &Visitor,
        filter: Filter,
        key: Option<&str>,
    ) -> Result<History, Trouble> {
        let filter = self.scope(
            visitor,
            match key {
                Some(key) => filter.and_key(&self.digests, key),
                None => filter.and_any([(Facet::Kind, "decision"), (Facet::Kind, "refusal")]),
            },
        );
        let (subject, workspace) = (self.confined_to(visitor), visitor.person.workspace.clone());
        self.consult(move |archive| {
            let mut found = Vec::new();
            archive.search(&filter, Order::NewestFirst, |line| {
                found.push(Summary::of(line, subject.is_none()));
                if found.len() < MOST_RESULTS {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            Ok(History {
                days: archive.days(DAYS, Some(workspace.as_str()), subject.as_deref())?,
                found,
            })
        })
        .await
    }

    pub async fn story(&self, visitor: &Visitor, call: &str) -> Result<Story, Trouble> {
        let filter = self.scope(visitor, Filter::default().and(Facet::Call, call));
        let story = self.consult(move |archive| archive.story(&filter)).await?;
        story.ok_or_else(|| Trouble::missing("There is no such call, or it is not for you to see."))
    }

    pub(crate) async fn index_if_quiet(self: Arc<Self>) {
        if self.log.written_since_asked() < QUIET {
            let archive = self.archive.clone();
            let _ = tokio::task::spawn_blocking(move || archive.index(&|_, _| {})).await;
        }
    }
}
