//! Reads the configuration again at SIGHUP, and when its file has changed.

use std::path::PathBuf;
use std::time::Duration;

use perpro_gateway::config::{Config, Source};
use perpro_server::Reloader;
use tokio::signal::unix::Signal;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A file by its content, so that a link which is swapped counts too.
pub(crate) struct Watched {
    file: Option<PathBuf>,
    loaded: Option<Vec<u8>>,
}

impl Watched {
    /// Before the file is loaded, so that no change falls in between.
    pub(crate) fn new(file: Option<PathBuf>) -> Self {
        Self { loaded: file.as_ref().and_then(|file| std::fs::read(file).ok()), file }
    }

    /// Waits for two looks that agree, since a file that is half written may lack a `deny`.
    async fn changed(&self) {
        let mut before = self.loaded.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = Self::new(self.file.clone()).loaded;
            if now != self.loaded && now == before {
                return;
            }
            before = now;
        }
    }

    pub(crate) async fn follow(mut self, mut hangup: Signal, server: Reloader) {
        loop {
            tokio::select! { _ = hangup.recv() => {} () = self.changed() => {} }
            self = Self::new(self.file);
            let file = self.file.clone();
            let Ok(config) =
                tokio::task::spawn_blocking(move || Config::load(&Source::find(file.as_deref())?))
                    .await
            else {
                return;
            };
            config
                .iter()
                .flat_map(|config| &config.warnings)
                .for_each(|warning| tracing::warn!("{warning}"));
            match server.reload(config.map_err(Into::into)).await {
                Ok(()) => tracing::info!("reloaded the configuration"),
                Err(error) => tracing::error!("the old configuration stays: {error}"),
            }
        }
    }
}
