//! The GET stream of an old-era session, on which a server says what belongs to no request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::sync::oneshot;

use super::Connection;
use super::answers::{Events, is_stream};
use crate::router::Router;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Keeps the stream open for as long as the server offers it. `tried` is dropped after the first try.
pub(crate) async fn hold_stream(
    connection: Arc<Connection>,
    router: Arc<Router>,
    tried: oneshot::Sender<()>,
) {
    let (mut tried, mut pause, mut last_id, mut offered) = (Some(tried), FIRST_PAUSE, None, false);
    while !router.is_lost() {
        // The owner's next request brings a new one.
        if connection
            .credential()
            .and_then(|credential| credential.until)
            .is_some_and(|until| until < jiff::Timestamp::now())
        {
            drop(tried.take());
            tokio::time::sleep(FIRST_PAUSE).await;
            continue;
        }
        let (response, started) = (connection.get(last_id.take().as_deref()).await, Instant::now());
        drop(tried.take());
        match response {
            Ok(response) if is_stream(&response) => {
                offered = true;
                let mut events = Events::new(response, connection.clone(), connection.credential());
                while let Ok(Some(message)) = events.next().await {
                    router.receive(message);
                }
                last_id = events.last_id.take();
            }
            Ok(response) if offered && response.status() == StatusCode::NOT_FOUND => {
                return router.lose();
            }
            Ok(response) if !offered && !response.status().is_server_error() => return,
            _ => {}
        }
        pause = if started.elapsed() > LONGEST_PAUSE {
            FIRST_PAUSE
        } else {
            (pause * 2).min(LONGEST_PAUSE)
        };
        tokio::time::sleep(pause).await;
    }
}
