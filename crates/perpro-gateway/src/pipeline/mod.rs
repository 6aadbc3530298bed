//! The way of every request that reaches an upstream on a caller's behalf.

mod approve;
mod authorize;
mod commit;
mod fields;
mod flight;
#[cfg(misuse)]
mod misuse;
mod resolve;
mod results;
mod rounds;
mod spend;
mod tasks;
mod trace;

use perpro_policy::TargetKind;
use perpro_wire::{Era, Method};
use tokio::time::{Instant, timeout_at};

use crate::Final;
use crate::asked::Asked;
use crate::prompt::PERSON_WAIT;
use crate::refusal::Stop;
pub(crate) use approve::Stage;
use authorize::Permit;
pub(crate) use authorize::authorize;
use flight::{Flight, Landing};
pub(crate) use resolve::{Resolved, resolve_resource};
use rounds::Round;
pub(crate) use rounds::{Rounds, input_request};
pub(crate) use tasks::{resolve_task, show_task};

pub(crate) async fn run(asked: &Asked, method: Method) -> Result<Final, Stop> {
    let result =
        match asked.opened_link() == Some(true) && asked.params.given("requestState").is_none() {
            true => Box::pin(wait_for_person(asked, method)).await,
            false => attempt(asked, method).await,
        };
    asked.traced(|timeline| note_hops(asked, method, timeline));
    result
}

fn note_hops(asked: &Asked, method: Method, timeline: &mut crate::spans::Timeline) {
    let (caller, shown) = (
        &asked.visit.caller,
        asked.params.text(method.named_by().unwrap_or_default()).unwrap_or_default(),
    );
    let kind = if method == Method::ReadResource { TargetKind::Resource } else { TargetKind::Tool };
    if let Some((route, _)) = asked.visit.endpoint.split(&asked.gateway, kind, &shown)
        && let Some(source) = route.sources.of(caller.identity())
    {
        timeline.hops = asked.gateway.broker.hop_times(source, caller);
    }
}

/// A client retries as soon as the link is open, so this tries again with each change in the store.
async fn wait_for_person(asked: &Asked, method: Method) -> Result<Final, Stop> {
    let (mut changes, until) = (asked.gateway.changes.watch(), Instant::now() + PERSON_WAIT);
    loop {
        let result = attempt(asked, method).await;
        let waits = matches!(&result, Err(Stop::Refused(refusal)) if refusal.awaits_person());
        if !waits || timeout_at(until, changes.changed()).await.is_err() {
            return result;
        }
    }
}

async fn attempt(asked: &Asked, method: Method) -> Result<Final, Stop> {
    let began = Instant::now();
    asked.step("resolve");
    let resolved = resolve::resolve(asked, method).await?;
    let route = &resolved.route;
    // A URI can hold anything.
    asked.traced(|timeline| {
        timeline.target = Some(
            resolved
                .entry
                .as_ref()
                .map_or(route.name(), |entry| entry.target.full_name())
                .to_owned(),
        )
    });
    // Reading a catalog may have walked a chain, and one deadline covers the hops and the call.
    let mut deadline = match route.has_hops() {
        true => began + route.upstream.settings().timeout,
        false => route.deadline(),
    };
    asked.step("authorize");
    let mut permit = authorize(asked, &resolved)?;
    let mut place =
        Some(route.gate.enter(deadline).await.map_err(|refusal| permit.refuse(refusal))?);
    let mut round = Round::begin(asked, &permit, method).await?;
    loop {
        asked.step("approve");
        let cleared = permit.approve(round.stage()).await?;
        route.gate.pace().map_err(|refusal| permit.refuse(refusal))?;
        let committed = cleared
            .broker(deadline)
            .await?
            .commit(round.call, round.number, round.operation)
            .await?;
        asked.step("dispatch");
        let mut flight = match round.parked.take() {
            Some(parked) => parked.resume(committed, &round.params),
            None => Flight::dispatch(committed, method, &round.params),
        };
        flight.place = place;
        let landing = flight.follow(asked, route, deadline, &mut round.progress).await?;
        place = flight.place.take();
        let wanted = match landing {
            Landing::Asking => return round.park(asked, &permit, flight),
            Landing::Response(response) => {
                match results::settle(asked, &resolved, method, &mut flight, response)? {
                    results::Settled::Answer(answer) => return Ok(answer),
                    results::Settled::InputRequired(wanted) => wanted,
                }
            }
        };
        if asked.era() == Era::New {
            return round.hand_over(asked, &permit, wanted);
        }
        // An older client knows no rounds, so the gateway makes them, and checks each anew.
        Box::pin(round.gather(asked, wanted)).await?;
        (permit, deadline) = (authorize(asked, &resolved)?, route.deadline());
    }
}
