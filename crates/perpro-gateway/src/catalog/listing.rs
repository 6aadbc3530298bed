//! Answers the four list requests. A list is always one page, so the gateway issues no cursor.

use bytes::Bytes;
use futures_util::future::join_all;
use perpro_core::{Digest, Posture};
use perpro_policy::Standing;
use perpro_wire::{Era, List, Object};

use super::{Catalog, Unloaded, Want, kind_of};
use crate::asked::{Asked, upstream_meta};
use crate::refusal::{Refusal, Stop};
use crate::route::Route;
use crate::{Endpoint, Final};

/// All that a filtered view depends on. The rules are fixed for a gateway's life.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ViewKey {
    catalog: Digest,
    standing: Digest,
    endpoint: Endpoint,
    era: Era,
    posture: Posture,
    accepted: usize,
}

#[derive(Clone)]
pub(super) struct View {
    /// Those that the caller may see, each after a comma.
    pub(super) entries: Bytes,
    whole: bool,
}

impl Asked {
    pub(crate) async fn list(&self, list: List) -> Result<Final, Stop> {
        if self.params.given("cursor").is_some_and(|cursor| cursor != r#""""#) {
            return Err(Refusal::invalid("Invalid cursor").into());
        }
        let (routes, reader, direct) =
            (self.routes(&[kind_of(list)]), self.reader(), self.visit.endpoint.is_direct());
        let want = if direct { Want::SoleListing } else { Want::Listing };
        let catalogs = join_all(routes.iter().map(|route| reader.load(route, list, want))).await;

        let standing = self.standing();
        let (mut views, mut extras) = (Vec::new(), Object::new());
        for (route, loaded) in routes.iter().zip(catalogs) {
            match loaded {
                Ok(loaded) => {
                    let View { entries, whole } = self.view(route, &loaded.catalog, &standing);
                    // They could tell of what is hidden.
                    if direct && whole {
                        extras.clone_from(&loaded.extras);
                    }
                    views.push(entries);
                }
                Err(why) if why.is_unlinked() => {
                    if list == List::Tools {
                        views.push([b",", &*Bytes::from(self.link_tool(route))].concat().into());
                    }
                }
                Err(why) if direct || matches!(why, Unloaded::Unrecorded) => {
                    return Err(why.stop(self, route, |refusal| refusal.at(route.name())));
                }
                Err(_) => {}
            }
        }

        // The answer is written around an empty list that comes last, and the views go inside.
        let meta = upstream_meta(&extras);
        extras.remove("_meta");
        let result = self.complete(self.private(extras), meta).with(list.field(), "[]");
        let mut answer = Final::new(http::StatusCode::OK, Some(self.id.clone()), Ok(result));
        let mut head = answer.parts.pop().unwrap_or_default();
        let tail = head.split_off(head.len().saturating_sub("]}}".len()));
        answer.parts.push(head);
        for (place, view) in views.into_iter().filter(|view| !view.is_empty()).enumerate() {
            answer.parts.push(view.slice(usize::from(place == 0)..));
        }
        answer.parts.push(tail);
        Ok(answer)
    }

    fn view(&self, route: &Route, catalog: &Catalog, standing: &Standing<'_>) -> View {
        let (gateway, endpoint, era) = (&*self.gateway, self.visit.endpoint, self.era());
        let posture = route.posture(Some(&self.visit.caller));
        let key = ViewKey {
            posture,
            catalog: catalog.digest,
            standing: standing.key(),
            endpoint,
            era,
            accepted: route.accepted.load().len(),
        };
        gateway.shelf.views.get_or(&key, || {
            let (mut view, mut whole) = (Vec::new(), true);
            for entry in &catalog.entries {
                if endpoint.shows(gateway, &entry.target)
                    && !entry.is_withheld(route)
                    && standing.sees(&entry.target)
                {
                    view.push(b',');
                    entry.show(route, endpoint, era, posture).write(&mut view);
                } else {
                    whole = false;
                }
            }
            View { entries: view.into_boxed_slice().into(), whole }
        })
    }
}
