//! What upstreams offer: read once, shared where it is the same, and filtered for each caller.

mod entry;
mod fetch;
mod inspect;
mod listing;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use perpro_core::{Cache, Digest, Printable};
use perpro_policy::TargetKind;
use perpro_wire::List;
use tokio::sync::OnceCell;

use crate::endpoint::{is_showable, stand_in};
use crate::route::Route;
pub(crate) use entry::Entry;
pub use inspect::{Inspection, ToolSummary};
pub(crate) use slot::{Reader, Slots, Unloaded, Want};

const SHELVED_BYTES: usize = 64 << 20;
const SHELVED_FOR: Duration = Duration::from_secs(600);

pub(crate) fn kind_of(list: List) -> TargetKind {
    match list {
        List::Tools => TargetKind::Tool,
        List::Prompts => TargetKind::Prompt,
        List::Resources | List::Templates => TargetKind::Resource,
    }
}

/// One list of one upstream.
pub(crate) struct Catalog {
    /// Of the upstream's name, the list and its content.
    digest: Digest,
    /// Set once the store has seen its definitions.
    noted: OnceCell<()>,
    entries: Vec<Arc<Entry>>,
    by_name: HashMap<String, usize>,
    /// By the name shown at `/mcp`.
    by_shown: HashMap<String, usize>,
}

impl Catalog {
    /// An entry that is unusable is left out, and spoils no other.
    fn new(route: &Route, list: List, digest: Digest, items: &[Bytes]) -> Self {
        let (mut entries, mut by_name) = (Vec::new(), HashMap::default());
        for item in items {
            match Entry::read(route, list, item) {
                Ok(entry) if by_name.contains_key(&entry.name) => {}
                Ok(entry) => {
                    by_name.insert(entry.name.clone(), entries.len());
                    entries.push(entry);
                }
                Err(why) => tracing::warn!(
                    upstream = route.name(),
                    "left out of its {}: {}",
                    list.field(),
                    Printable(why)
                ),
            }
        }
        let by_shown = if kind_of(list) == TargetKind::Resource {
            HashMap::default()
        } else {
            name_for_clients(&mut entries)
        };

        Self {
            digest,
            noted: OnceCell::new(),
            entries: entries.into_iter().map(Arc::new).collect(),
            by_name,
            by_shown,
        }
    }

    pub(crate) fn find(&self, shown: &str, direct: bool) -> Option<&Arc<Entry>> {
        self.entries.get(*if direct { &self.by_name } else { &self.by_shown }.get(shown)?)
    }
}

/// Names that need no stand-in keep theirs, and the rest follow in sorted order, so that the
/// order in which a server lists them changes nothing.
fn name_for_clients(entries: &mut [Entry]) -> HashMap<String, usize> {
    let mut ordered: Vec<_> = entries.iter_mut().enumerate().collect();
    ordered.sort_by_cached_key(|(_, entry)| {
        (!is_showable(entry.target.full_name()), entry.name.clone())
    });
    let mut taken = HashMap::default();
    for (place, entry) in ordered {
        let full = entry.target.full_name();
        let mut candidates = is_showable(full)
            .then(|| full.to_owned())
            .into_iter()
            .chain((0..).map(|attempt| stand_in(full, attempt)));
        entry.shown = candidates.find(|name| !taken.contains_key(name)).unwrap_or_default();
        taken.insert(entry.shown.clone(), place);
    }
    taken
}

/// With its size. The first who asks for it parses it.
type Shelved = (usize, Arc<OnceCell<Arc<Catalog>>>);

/// What many callers have in common is kept once.
pub(crate) struct Shelf {
    catalogs: Cache<Digest, Shelved>,
    views: Cache<listing::ViewKey, listing::View>,
}

impl Shelf {
    pub(crate) fn tidy(&self) {
        self.catalogs.tidy();
        self.views.tidy();
    }
}

impl Default for Shelf {
    fn default() -> Self {
        // So that one list can take nearly all of it.
        let usual = SHELVED_BYTES / 32;
        let catalogs = Cache::weighed(SHELVED_BYTES, usual, |(size, _): &Shelved| size + 256);
        let views =
            Cache::weighed(SHELVED_BYTES, usual, |view: &listing::View| view.entries.len() + 256);
        Self { catalogs: catalogs.unused_for(SHELVED_FOR), views: views.unused_for(SHELVED_FOR) }
    }
}
