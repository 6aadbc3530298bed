//! An old server asks for roots as it starts, when no client is there to be asked. With
//! `trust_roots`, it is made to ask again, and the first call waits for that.

use std::sync::atomic::Ordering;
use std::time::Duration;

use perpro_wire::{Abilities, Era, Message, Notification, Object, notice};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::attempt::next_id;
use crate::router::{Interest, Router};
use crate::{Ask, Event, Outgoing};

const ASKS_WITHIN: Duration = Duration::from_secs(1);
/// Nothing tells when a server has acted on an answer.
const TAKES_EFFECT: Duration = Duration::from_millis(200);

pub(crate) fn are_owed(router: &Router, outgoing: &Outgoing) -> bool {
    outgoing.method.takes_input()
        && outgoing.capabilities.abilities().covers(Abilities::ROOTS)
        && router.owed_roots.swap(false, Ordering::Relaxed)
}

/// The server's request, and what ends once the server has had the answer.
pub(crate) async fn ask_again(router: &Router) -> Option<(Ask, JoinHandle<()>)> {
    let interest =
        Interest { id: next_id(), era: Era::Old, abilities: Abilities::ROOTS, logs: false };
    let mut inbox = router.open(interest)?;
    router
        .wire
        .tell(Message::Notification(Notification::new(notice::ROOTS_CHANGED, Object::new())));
    let asked = tokio::time::timeout(ASKS_WITHIN, inbox.recv()).await;
    router.close(interest.id);
    let Ok(Some(Ok(Event::Ask(mut ask)))) = asked else { return None };

    let (answer, answered) = oneshot::channel();
    let server = std::mem::replace(&mut ask.answer, answer);
    let delivered = tokio::spawn(async {
        if answered.await.is_ok_and(|reply| server.send(reply).is_ok()) {
            tokio::time::sleep(TAKES_EFFECT).await;
        }
    });
    Some((ask, delivered))
}
