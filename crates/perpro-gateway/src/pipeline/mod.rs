//! The way of every request that reaches an upstream on a caller's behalf.

mod authorize;
mod commit;
mod flight;
mod resolve;
mod results;
mod rounds;
mod spend;
mod tasks;

use perpro_wire::{Era, Method};
use tokio::time::Instant;

use crate::Final;
use crate::asked::Asked;
use crate::refusal::Stop;
use authorize::Permit;
pub(crate) use authorize::authorize;
use flight::{Flight, Landing};
pub(crate) use resolve::{Resolved, resolve_resource};
use rounds::Round;
pub(crate) use rounds::Rounds;
pub(crate) use tasks::{resolve_task, show_task};

pub(crate) async fn run(asked: &Asked, method: Method) -> Result<Final, Stop> {
    let began = Instant::now();
    let resolved = resolve::resolve(asked, method).await?;
    let route = &resolved.route;
    // Reading a catalog may have walked a chain, and one deadline covers the hops and the call.
    let mut deadline = match route.has_hops() {
        true => began + route.upstream.settings().timeout,
        false => route.deadline(),
    };
    let mut permit = authorize(asked, &resolved)?;
    let mut round = Round::begin(asked, &permit, method)?;
    loop {
        let committed = permit
            .broker(deadline)
            .await?
            .commit(round.call, round.number, round.operation)
            .await?;
        let mut flight = match round.parked.take() {
            Some(parked) => parked.resume(committed, &round.params),
            None => Flight::dispatch(committed, method, &round.params),
        };
        let wanted = match flight.follow(asked, route, deadline, &mut round.progress).await? {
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
