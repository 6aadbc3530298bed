//! Carries what servers say outside any call to the clients that are listening.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use perpro_core::Owner;
use perpro_identity::Caller;
use perpro_upstream::{Ask, Holder, Notices};
use perpro_wire::{Abilities, List, Notification, Object};
use tokio::sync::mpsc;

/// A client that reads no further loses what comes after this many.
const BACKLOG: usize = 1024;

pub(crate) enum Heard {
    /// With its upstream's id.
    Notice(usize, Notification),
    Ask(Ask),
}

struct Listener {
    caller: Caller,
    upstreams: Vec<usize>,
    abilities: Abilities,
    sender: mpsc::Sender<Box<Heard>>,
}

#[derive(Default)]
pub(crate) struct Hub(Mutex<HashMap<Owner, Vec<Listener>>>);

/// Hears what is for its owner, and what is for everybody, until it is dropped.
pub(crate) struct Hearing {
    pub(crate) receiver: mpsc::Receiver<Box<Heard>>,
    sender: mpsc::WeakSender<Box<Heard>>,
    hub: Arc<Hub>,
    owner: Owner,
}

impl Hub {
    pub(crate) fn ear(self: &Arc<Self>, upstream: usize) -> Arc<dyn Notices> {
        Arc::new(Ear { hub: self.clone(), upstream })
    }

    pub(crate) fn listen(
        self: &Arc<Self>,
        caller: &Caller,
        upstreams: Vec<usize>,
        abilities: Abilities,
    ) -> Hearing {
        let (owner, caller, (sender, receiver)) =
            (caller.owner(), caller.clone(), mpsc::channel(BACKLOG));
        let hearing = Hearing { receiver, sender: sender.downgrade(), hub: self.clone(), owner };
        self.0.lock().entry(owner).or_default().push(Listener {
            caller,
            upstreams,
            abilities,
            sender,
        });
        hearing
    }

    pub(crate) fn list_changed(&self, upstream: usize, holder: Holder, list: List) {
        self.notify(upstream, holder, &Notification::new(list.notice(), Object::new()));
    }

    pub(crate) fn tools_changed_for(&self, upstream: usize, chosen: impl Fn(&Caller) -> bool) {
        let is_chosen =
            |listeners: &[Listener]| listeners.iter().any(|listener| chosen(&listener.caller));
        let owners: Vec<_> = self
            .0
            .lock()
            .iter()
            .filter(|(_, listeners)| is_chosen(listeners))
            .map(|(owner, _)| *owner)
            .collect();
        owners
            .into_iter()
            .for_each(|owner| self.list_changed(upstream, Holder::Owner(owner), List::Tools));
    }

    fn notify(&self, upstream: usize, holder: Holder, notification: &Notification) {
        let tell = |listeners: &Vec<Listener>| {
            for listener in
                listeners.iter().filter(|listener| listener.upstreams.contains(&upstream))
            {
                let _ = listener
                    .sender
                    .try_send(Box::new(Heard::Notice(upstream, notification.clone())));
            }
        };
        let listeners = self.0.lock();
        match holder {
            Holder::Gateway => listeners.values().for_each(tell),
            Holder::Owner(owner) => listeners.get(&owner).into_iter().for_each(tell),
        }
    }
}

impl Hearing {
    pub(crate) fn follow(&self, upstreams: Vec<usize>) {
        let mut all = self.hub.0.lock();
        let own = all.get_mut(&self.owner).into_iter().flatten().find(|listener| {
            self.sender.upgrade().is_some_and(|own| own.same_channel(&listener.sender))
        });
        if let Some(listener) = own {
            listener.upstreams = upstreams;
        }
    }
}

impl Drop for Hearing {
    fn drop(&mut self) {
        self.receiver.close();
        let mut all = self.hub.0.lock();
        let listeners = all.entry(self.owner).or_default();
        listeners.retain(|listener| !listener.sender.is_closed());
        if listeners.is_empty() {
            all.remove(&self.owner);
        }
    }
}

struct Ear {
    hub: Arc<Hub>,
    upstream: usize,
}

impl Notices for Ear {
    fn notify(&self, holder: Holder, notification: Notification) {
        self.hub.notify(self.upstream, holder, &notification);
    }

    fn ask(&self, owner: Owner, ask: Ask) {
        let listeners = self.hub.0.lock();
        let able = |listener: &&Listener| {
            listener.upstreams.contains(&self.upstream) && listener.abilities.covers(ask.needs)
        };
        if let Some(listener) =
            listeners.get(&owner).and_then(|listeners| listeners.iter().rfind(able))
        {
            let _ = listener.sender.try_send(Box::new(Heard::Ask(ask)));
        }
    }
}
