//! A token comes on standard input, since a command line can be seen by other users.

use std::time::Duration;

use perpro_core::Secret;

/// Waits for the first line. `Authorization: Bearer` may stand before the token.
pub(crate) async fn token(wait: Duration) -> Option<Secret> {
    let read = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok());
    let text = tokio::time::timeout(wait, read).await.ok()?.ok()??;
    let token = text.trim_start_matches('\u{feff}').split_whitespace().last()?;
    Some(Secret::new(token))
}
