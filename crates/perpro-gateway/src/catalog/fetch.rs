//! Reading a catalog from its upstream, which is a recorded step of its own.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use perpro_core::{Credential, Digest, Id, Printable, SEPARATOR};
use perpro_evidence::{Asker, Durability, Kind, Outcome, Record};
use perpro_identity::Caller;
use perpro_upstream::{Fault, Holder, Outgoing};
use perpro_wire::{Abilities, Capabilities, List, Method, Object, RpcError, elements};

use super::slot::Loaded;
use super::{Catalog, Unloaded};
use crate::Engine;
use crate::route::{Route, UpstreamSession};

const MOST_RESOURCES: usize = 100_000;
/// Pages that bring nothing new. A cursor may advance for ever without reaching an end.
const MOST_IDLE_PAGES: usize = 100;
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Fetch {
    pub(super) gateway: Arc<Engine>,
    pub(super) route: Arc<Route>,
    pub(super) session: UpstreamSession,
    pub(super) list: List,
    pub(super) caller: Option<Caller>,
    pub(super) capabilities: Capabilities,
}

impl Fetch {
    /// `before` is the digest of what this session offered last.
    pub(super) async fn run(&self, before: Option<Digest>) -> Result<Loaded, Unloaded> {
        let record = Record {
            kind: Kind::Catalog,
            asker: self
                .caller
                .as_ref()
                .map(|caller| Asker::new(caller.identity(), caller.credential()))
                .unwrap_or_default(),
            call: Some(Id::generate()),
            method: Some(Method::List(self.list).as_str()),
            upstream: Some(self.route.name()),
            posture: Some(self.route.posture(self.caller.as_ref())),
            ..Record::default()
        };
        let (log, caller) = (&self.gateway.log, self.caller.as_ref());
        let credential =
            self.route.credential(caller, self.route.deadline()).await.map_err(|failure| {
                let (cause, detail, error) = (
                    Some(failure.cause.as_str()),
                    Some(&*failure.detail),
                    failure.error.as_deref(),
                );
                // As a refusal, since each of a caller's requests can cause one.
                drop(log.refuse(Record {
                    outcome: Some(Outcome::Failed),
                    cause,
                    detail,
                    hop: failure.hop,
                    error,
                    ..record.clone()
                }));
                Unloaded::Credential(failure)
            })?;
        log.append(&record, Durability::System).await.map_err(|_| Unloaded::Unrecorded)?;
        let result = self.read(before, credential.clone()).await.map_err(Fault::before_call);
        match &result {
            Ok(loaded) => log.note(&Record {
                outcome: Some(Outcome::Completed),
                digest: Some(loaded.catalog.digest),
                ..record
            }),
            Err(fault) => {
                self.route.learn(fault, caller, credential.as_ref());
                tracing::warn!(
                    upstream = self.route.name(),
                    "cannot list its {}: {}",
                    self.list.field(),
                    Printable(fault)
                );
                log.note(&Record {
                    outcome: Some(Outcome::Failed),
                    cause: Some(fault.cause),
                    detail: Some(&fault.detail),
                    ..record
                });
            }
        }
        result.map_err(Unloaded::Fault)
    }

    async fn read(
        &self,
        before: Option<Digest>,
        credential: Option<Credential>,
    ) -> Result<Loaded, Fault> {
        let capabilities = match self.session.holder() {
            Holder::Gateway => Capabilities::of(Abilities::ALL),
            Holder::Owner(_) => self.capabilities.clone(),
        };
        let server = self.session.server(credential.as_ref(), &capabilities).await?;
        if self.session.holder() == Holder::Gateway {
            self.session.watch_lists(credential.as_ref()).await;
        }
        // Taken first, so that a change during the read is not missed.
        let (edition, read) = (self.session.edition(self.list), Instant::now());
        let (mut items, mut extras) = (Vec::new(), Object::new());
        // Some servers have tools and forget to say so.
        if self.list == List::Tools || server.offers(self.list.capability()) {
            let timeout = self.route.upstream.settings().timeout.max(SHORTEST_TIMEOUT);
            let late =
                |_| Fault::not_run("timeout", format_args!("no whole list within {timeout:?}"));
            items =
                tokio::time::timeout(timeout, self.pages(credential, capabilities, &mut extras))
                    .await
                    .map_err(late)??;
        }
        let about = [self.route.name().as_bytes(), self.list.field().as_bytes()];
        let digest = Digest::of_parts(about.into_iter().chain(items.iter().map(|item| &**item)));
        let size = items.iter().map(Bytes::len).sum();
        let (_, shelved) = self.gateway.shelf.catalogs.get_or(&digest, || (size, Arc::default()));
        let parse = async move || Arc::new(Catalog::new(&self.route, self.list, digest, &items));
        let catalog = shelved.get_or_init(parse).await.clone();
        match before {
            _ if self.list != List::Tools => {}
            Some(before) if before == digest => {}
            Some(_) => self.note_definitions(&catalog).await?,
            // Owners who start together wait for one of them, but not for each one's failure in turn.
            None => {
                let since = Instant::now();
                let note = async || match since.elapsed() < SHORTEST_TIMEOUT {
                    true => self.note_definitions(&catalog).await,
                    false => Err(Fault::not_run("store_failed", "the database does not answer")),
                };
                catalog.noted.get_or_try_init(note).await?;
            }
        }
        extras.retain(|key| {
            key != self.list.field().as_bytes()
                && !matches!(key, b"nextCursor" | b"resultType" | b"ttlMs" | b"cacheScope")
        });
        // Copied, so that they do not keep the whole page in memory.
        let extras = Arc::new(Object::parse(&extras.into()).unwrap_or_default());
        Ok(Loaded { catalog, server, extras, edition, read })
    }

    async fn pages(
        &self,
        credential: Option<Credential>,
        capabilities: Capabilities,
        first_page: &mut Object,
    ) -> Result<Vec<Bytes>, Fault> {
        let (method, limits) = (Method::List(self.list), &self.gateway.limits);
        let most = if self.list == List::Resources { MOST_RESOURCES } else { limits.tools };
        let (mut items, mut seen, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
        let (mut params, mut bytes, mut idle_pages) = (Object::new(), 0, 0);
        loop {
            // Some servers end with an empty cursor, and then do not take it.
            let may_end = params.get("cursor").is_some_and(|cursor| cursor == r#""""#);
            let outgoing =
                Outgoing { capabilities: capabilities.clone(), ..Outgoing::new(method, params) };
            let page =
                match self.session.request(outgoing, credential.clone()).response().await?.reply {
                    Ok(page) => page,
                    Err(error)
                        if may_end || error.number("code") == Some(RpcError::METHOD_NOT_FOUND) =>
                    {
                        return Ok(items);
                    }
                    Err(error) => return Err(Fault::refused(method.as_str(), &error)),
                };
            let listed = page.given(self.list.field()).map_or(Some(Vec::new()), elements);
            let listed =
                listed.ok_or_else(|| Fault::not_run("not_mcp", "its list is not an array"))?;
            if cursors.is_empty() {
                first_page.clone_from(&page);
            }
            let (had, next) = (items.len(), page.given("nextCursor"));
            // One page needs no sieve, and is nearly always all there is.
            items.extend(
                listed
                    .into_iter()
                    .filter(|item| (had == 0 && next.is_none()) || seen.insert(item.clone())),
            );
            bytes += page.size();
            if items.len() > most || bytes > limits.result_bytes {
                let bytes = limits.result_bytes;
                return Err(Fault::not_run(
                    "catalog_too_large",
                    format_args!("it lists more than {most} entries or {bytes} bytes"),
                ));
            }
            idle_pages += usize::from(items.len() == had);
            match next.filter(|cursor| {
                cursors.insert(Bytes::clone(cursor)) && idle_pages < MOST_IDLE_PAGES
            }) {
                Some(cursor) => params = Object::new().with("cursor", cursor.clone()),
                None => return Ok(items),
            }
        }
    }

    async fn note_definitions(&self, catalog: &Catalog) -> Result<(), Fault> {
        let (upstream, entries) = (self.route.name(), catalog.entries.iter());
        let tools: Vec<_> = entries
            .map(|entry| {
                (entry.name.as_str(), entry.digest, str::from_utf8(&entry.raw).unwrap_or_default())
            })
            .collect();
        let changes = self.gateway.store.see_definitions(upstream, &tools).await;
        let changes = changes.map_err(|error| Fault::not_run("store_failed", error))?;
        for change in &changes {
            self.gateway.log.note(&Record {
                kind: Kind::Definition,
                cause: Some(if change.before.is_some() { "changed" } else { "new" }),
                upstream: Some(upstream),
                tool: Some(perpro_core::clip(
                    &[upstream, SEPARATOR, &change.tool].concat(),
                    crate::refusal::RECORDED,
                )),
                digest: Some(change.digest),
                before: change.before,
                ..Record::default()
            });
        }
        let withheld =
            catalog.entries.iter().filter(|entry| entry.is_withheld(&self.route)).count();
        if withheld > 0 {
            tracing::warn!(upstream, "{withheld} tools are withheld: see `perpro tools diff`");
        }
        Ok(())
    }
}
