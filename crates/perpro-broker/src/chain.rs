//! Hops in an order that fits, and the walk along them.

use std::time::Duration;

use jiff::Timestamp;
use perpro_core::{Identity, Material, Secret};
use perpro_http::Client;
use perpro_settings::Field;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::breaker::Breaker;
use crate::hop::{Account, Hop, Input, Issued};
use crate::{Cause, Failure, Form, hops};

const HOP_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_AT_ONCE: usize = 64;
/// Anything shorter turns up in ordinary text.
const SHORTEST_SECRET: usize = 8;

struct Stage {
    kind: &'static str,
    hop: Box<dyn Hop>,
    timeout: Duration,
    /// The operator's word for a provider that gives none.
    lifetime: Option<Duration>,
    breaker: Breaker,
    turns: Semaphore,
}

/// One or more hops. Each takes what the one before yields, and an upstream takes the last's.
pub struct Chain {
    stages: Vec<Stage>,
    audiences: Vec<String>,
}

/// How one hop went. It holds no secret.
pub struct HopReport {
    pub kind: &'static str,
    pub audience: String,
    pub scope: Option<String>,
    pub lifetime: Option<Duration>,
    pub took: Duration,
}

/// One walk along a chain.
pub(crate) struct Walk<'a> {
    pub(crate) http: &'a Client,
    pub(crate) caller: Option<&'a Identity>,
    pub(crate) start: Option<Secret>,
    pub(crate) needed_until: Timestamp,
    /// The last credential must last this long, and the walk no longer.
    pub(crate) floor: Duration,

    pub(crate) progress: &'a Progress,
}

/// The hops of the latest walk, for those who stop waiting and for traces.
#[derive(Default)]
pub struct Progress(parking_lot::Mutex<Vec<HopTime>>);

#[derive(Clone, Copy)]
pub struct HopTime {
    pub kind: &'static str,
    pub began: Instant,
    /// With whether it succeeded.
    pub ended: Option<(Instant, bool)>,
}

impl Progress {
    pub fn hops(&self) -> Vec<HopTime> {
        self.0.lock().clone()
    }
}

pub(crate) fn time_left(expires: Timestamp) -> Duration {
    expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

impl Chain {
    /// `None` if any hop is wrong, or does not fit where it stands.
    pub fn read(list: &Field<'_>, start: Form, custom: &[crate::HopKind]) -> Option<Self> {
        let fields = list.numbered();
        let stages: Vec<_> = fields.iter().map(|field| Stage::read(field, custom)).collect();
        let (stages, mut form) = (stages.into_iter().collect::<Option<Vec<_>>>()?, start);
        for ((number, stage), field) in (1..).zip(&stages).zip(&fields) {
            if !stage.hop.takes(form) {
                let cause =
                    format!("hop {number} ({}) cannot start from {}", stage.kind, form.describe());
                return field
                    .reject(cause, "change `from` or the order of the hops, or remove this one");
            }
            form = stage.hop.yields();
        }
        match stages.last().zip(fields.last()) {
            None => return list.reject("the list is empty", "add a hop, or remove the setting"),
            Some((stage, field)) if form == Form::Grant => {
                let cause = format!(
                    "hop {} ({}) yields an ID-JAG, which no upstream takes",
                    stages.len(),
                    stage.kind
                );
                return field.reject(cause, "add a jwt-bearer hop that redeems it");
            }
            Some(_) => {}
        }
        Some(Self {
            audiences: stages.iter().map(|stage| stage.hop.audience().to_owned()).collect(),
            stages,
        })
    }

    pub fn yields(&self) -> Form {
        self.stages.last().map_or(Form::Nothing, |stage| stage.hop.yields())
    }

    /// False unless its last hop can hold what it issues to this.
    pub fn confine(&mut self, policy: crate::SessionPolicy) -> bool {
        self.stages.last_mut().is_some_and(|stage| stage.hop.confine(policy))
    }

    pub(crate) fn audiences(&self) -> &[String] {
        &self.audiences
    }

    /// The weakest that it ends in for any caller.
    pub(crate) fn general_account(&self) -> Account {
        self.stages
            .iter()
            .map(|stage| stage.hop.general_account())
            .rfind(|account| *account != Account::Unchanged)
            .unwrap_or(Account::Unchanged)
    }

    pub(crate) fn hops_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Hop>> {
        self.stages.iter_mut().map(|stage| &mut stage.hop)
    }

    /// Whose account it ends in. It makes no network call.
    pub(crate) fn account(&self, caller: Option<&Identity>) -> Result<Account, Failure> {
        (1..).zip(&self.stages).try_fold(Account::Unchanged, |so_far, (number, stage)| {
            let account = stage
                .hop
                .account(caller)
                .map_err(|failure| Failure { hop: Some(number), ..failure })?;
            Ok(if account == Account::Unchanged { so_far } else { account })
        })
    }

    pub(crate) async fn walk(
        &self,
        walk: Walk<'_>,
        reports: &mut Vec<HopReport>,
    ) -> Result<Issued, Failure> {
        for (number, stage) in (1..).zip(&self.stages) {
            stage.breaker.check().map_err(|failure| Failure { hop: Some(number), ..failure })?;
        }
        walk.progress.0.lock().clear();
        let (deadline, mut earlier, mut last) =
            (Instant::now() + walk.floor, Vec::from_iter(walk.start.clone()), None);
        for (number, stage) in (1..).zip(&self.stages) {
            let (began, blame) =
                (Instant::now(), |failure| Failure { hop: Some(number), ..failure });
            walk.progress.0.lock().push(HopTime { kind: stage.kind, began, ended: None });
            let issued = stage.run(&walk, &earlier, deadline).await;
            walk.progress
                .0
                .lock()
                .last_mut()
                .into_iter()
                .for_each(|hop| hop.ended = Some((Instant::now(), issued.is_ok())));
            let issued = issued.map_err(blame)?;
            let lifetime = issued.expires.map(time_left);
            reports.push(HopReport {
                kind: stage.kind,
                audience: stage.hop.audience().to_owned(),
                scope: issued.scope.as_deref().or(stage.hop.scope()).map(String::from),
                lifetime,
                took: began.elapsed(),
            });

            let (needed, what) = match self.stages.get(number as usize) {
                Some(next) => (next.timeout.min(walk.floor), "the next hop may take"),
                None => (walk.floor, "the upstream's timeout is"),
            };
            if let Some(lifetime) = lifetime.filter(|lifetime| *lifetime <= needed) {
                let detail =
                    format!("what it issued lasts {}s, and {what} {needed:?}", lifetime.as_secs());
                return Err(blame(Cause::ShortLifetime.because(detail)));
            }
            earlier.extend(issued.material.secrets().cloned());
            last = Some(issued);
        }
        last.ok_or_else(|| Cause::NoCredential.because("the chain has no hop"))
    }
}

impl Stage {
    fn read(field: &Field<'_>, custom: &[crate::HopKind]) -> Option<Self> {
        let timeout = field.duration("timeout", Duration::from_millis(1)).unwrap_or(HOP_TIMEOUT);
        let lifetime = field.duration("lifetime", Duration::from_secs(1));
        let (kind, hop) = hops::read(field, custom)?;
        Some(Self {
            kind,
            hop,
            timeout,
            lifetime,
            breaker: Breaker::default(),
            turns: Semaphore::new(MOST_AT_ONCE),
        })
    }

    /// `earlier` ends with this hop's input.
    async fn run(
        &self,
        walk: &Walk<'_>,
        earlier: &[Secret],
        deadline: Instant,
    ) -> Result<Issued, Failure> {
        let queued =
            |_| Cause::Unreachable.because("the call's time ran out behind other exchanges");
        let _turn = timeout_at(deadline, self.turns.acquire()).await.map_err(queued)?;
        let person = walk.caller.map_or("", |caller| caller.principal.name());
        self.breaker.admit(person)?;
        let (began, own_deadline) = (Timestamp::now(), Instant::now() + self.timeout);
        let Walk { http, caller, needed_until, .. } = *walk;
        let input = Input { http, token: earlier.last().map(Secret::expose), caller, needed_until };
        let answer = timeout_at(deadline.min(own_deadline), self.hop.exchange(input)).await;
        // An attempt that the call's deadline cut short says nothing of the provider.
        let telling = answer.is_ok() || own_deadline <= deadline;
        let answer =
            answer.unwrap_or_else(|_| Err(Cause::Unreachable.because("it did not answer in time")));
        if telling {
            self.breaker.note(person, answer.as_ref().err());
        }

        let sent = [earlier, &self.hop.secrets()].concat();
        let repeats = |text: &str| {
            sent.iter().map(Secret::expose).any(|secret| {
                text == secret || (secret.len() >= SHORTEST_SECRET && text.contains(secret))
            })
        };
        let Issued { material, expires, scope } = answer.map_err(|failure| Failure {
            error: failure.error.clone().filter(|code| !repeats(code)),
            ..failure
        })?;
        if material.secrets().any(|secret| repeats(secret.expose())) {
            return Err(Cause::Nonsense
                .because("it handed back a token that it was given, or an earlier one"));
        }
        let holds = |text: &str, material: &Material| {
            material.secrets().any(|secret| text.contains(secret.expose()))
        };
        Ok(Issued {
            expires: expires.or_else(|| began.checked_add(self.lifetime?).ok()),
            scope: scope.filter(|scope| !repeats(scope) && !holds(scope, &material)),
            material,
        })
    }
}
