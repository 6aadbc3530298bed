//! Where a client's messages enter, and each finds the code for its method.

use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use perpro_policy::TargetKind;
use perpro_wire::{Era, Level, Method, Notification, Object, Request, RpcError, notice};

use crate::asked::{Asked, era_of};
use crate::refusal::{Refusal, Stop};
use crate::{Engine, Final, Steps, Visit, pipeline};

/// Stands for a session's GET stream among its requests. No request has this id: it is not JSON.
const STANDING: Bytes = Bytes::from_static(b"GET");

enum Cut {
    Cancelled,
    Lapsed,
}

impl Engine {
    pub(crate) fn request(self: &Arc<Self>, visit: Arc<Visit>, request: Request) -> Steps {
        // In the old era only `notifications/cancelled` cancels; a broken connection does not.
        let (outlives_client, opens) =
            (era_of(&visit, &request.meta) == Era::Old, request.method == "initialize");
        let mut steps = Steps::new(&self.underway, outlives_client, |outlet| {
            let (asked, checked) = Asked::read(self.clone(), visit, outlet, request);
            async move {
                let served = match checked {
                    Ok(()) => match asked.attend(pin!(asked.serve())).await {
                        Ok(served) => served,
                        Err(Cut::Lapsed) if asked.method != Some(Method::Listen) => {
                            return Some(asked.lapsed());
                        }
                        Err(_) => return None,
                    },
                    Err(refusal) => Err(refusal.into()),
                };
                match served {
                    Ok(answer) => Some(answer),
                    Err(stop) => Box::pin(asked.stopped(stop)).await,
                }
            }
        });
        steps.opens_session = opens;
        steps
    }

    /// The stream on which an older client hears what belongs to none of its requests.
    pub fn standing_stream(self: &Arc<Self>, visit: Arc<Visit>) -> Steps {
        Steps::new(&self.underway, false, |outlet| {
            // A message goes on one stream only, so a new one replaces the last.
            visit.session.iter().for_each(|session| session.cancel(&STANDING));
            let (asked, _) =
                Asked::read(self.clone(), visit, outlet, Request::bare(STANDING, Method::Ping));
            async move {
                let _turn = match asked.gateway.gates.enter(&asked.visit.caller) {
                    Ok(turn) => turn,
                    Err(refusal) => {
                        let _ = asked.record_refusal(&refusal).await;
                        return None;
                    }
                };
                let _ = asked.attend(pin!(asked.stand())).await;
                None
            }
        })
    }

    /// Notifications that are not named here go nowhere.
    pub(crate) fn notify(&self, visit: &Visit, notification: Notification) {
        let Some(session) = &visit.session else { return };
        match &*notification.method {
            notice::CANCELLED => {
                notification.params.get("requestId").into_iter().for_each(|id| session.cancel(id))
            }
            notice::ROOTS_CHANGED => {
                // The server would ask again, and a call in flight would lend it a client.
                let served = self.routes.iter().filter(|route| {
                    route.upstream.settings().trust_roots
                        && visit.endpoint.reaches(self, route, TargetKind::Tool)
                });
                for route in served {
                    route
                        .session(&visit.caller, &session.capabilities, Era::Old)
                        .tell(Notification::new(notice::ROOTS_CHANGED, Object::new()));
                }
            }
            _ => {}
        }
    }
}

impl Asked {
    /// Runs `work` until it is cancelled, its credential is revoked or, once it streams, that expires.
    /// It is borrowed, since a future that is moved in is stored twice.
    async fn attend<T>(&self, work: Pin<&mut impl Future<Output = T>>) -> Result<T, Cut> {
        // On stdio, even a new client cancels by a notification.
        let mut running = self.visit.session.as_ref().map(|session| session.run(self.id.clone()));
        let cancelled = async {
            match &mut running {
                Some(running) => running.cancelled().await,
                None => {
                    self.visit.withdrawn().await;
                    // From there on the flight sees to it.
                    if self.outlet.is_dispatched() {
                        std::future::pending().await
                    }
                }
            }
        };
        let lapsed = async {
            self.outlet.opened().await;
            Box::pin(self.gateway.verifier.lapse(self.visit.caller.clone())).await;
        };
        tokio::select! {
            biased;
            () = cancelled => Err(Cut::Cancelled),
            () = lapsed => Err(Cut::Lapsed),
            () = self.gateway.changes.revocation_of(&self.visit.caller) => Err(Cut::Lapsed),
            done = work => Ok(done),
        }
    }

    /// A listener just reconnects, but the sender of a call must not be left waiting.
    fn lapsed(&self) -> Final {
        let error = RpcError::new(
            RpcError::INTERNAL,
            "The credential expired or was revoked; the call may have taken effect",
        );
        Final::new(StatusCode::OK, Some(self.id.clone()), Err(error.into()))
    }

    /// All but calls are boxed, so that a call does not carry their state.
    async fn serve(&self) -> Result<Final, Stop> {
        let _turn = self.gateway.gates.enter(&self.visit.caller)?;
        match self.method.ok_or_else(|| Refusal::protocol(RpcError::method_not_found()))? {
            Method::Ping => Ok(self.answer(Object::new())),
            Method::SetLevel => self.set_level(),
            Method::Initialize => Box::pin(self.initialize()).await,
            Method::Discover => Box::pin(self.discover()).await,
            Method::List(list) => Box::pin(self.list(list)).await,
            Method::Listen => Box::pin(self.listen()).await,
            Method::Subscribe => Box::pin(self.subscribe()).await,
            Method::Unsubscribe => self.unsubscribe(),
            Method::TaskResult => Err(Refusal::protocol(RpcError::method_not_found()).into()),
            method @ (Method::CallTool
            | Method::GetPrompt
            | Method::ReadResource
            | Method::Complete
            | Method::GetTask
            | Method::UpdateTask
            | Method::CancelTask) => pipeline::run(self, method).await,
        }
    }

    fn set_level(&self) -> Result<Final, Stop> {
        let level = self.params.get("level").and_then(|level| Level::parse(level));
        let level = level.ok_or_else(|| Refusal::invalid("There is no such log level"))?;
        if let Some(session) = self.session() {
            *session.level.lock() = Some(level);
        }
        Ok(self.answer(Object::new()))
    }
}
