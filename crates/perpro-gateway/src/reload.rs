//! Takes a new configuration without dropping a call.

use std::sync::Arc;

use perpro_evidence::{Durability, Kind, Record};

use crate::config::Config;
use crate::{ConfigError, Engine, Gateway, Source, StartError};

pub(crate) fn load(source: &Source) -> Result<Config, ConfigError> {
    Config::load(source)
        .inspect(|config| config.warnings.iter().for_each(|warning| tracing::warn!("{warning}")))
}

impl Gateway {
    /// New requests get the new configuration, and those under way finish with the old. An
    /// upstream whose settings are the same keeps its sessions, its processes and its plug-ins.
    ///
    /// # Errors
    /// See [`StartError`]. The old configuration then stays.
    pub async fn reload(&self, source: Source) -> Result<(), StartError> {
        self.reload_with(load(&source).map_err(StartError::from)).await
    }

    /// It also records a configuration that could not be read.
    #[doc(hidden)]
    pub async fn reload_with<E: From<StartError> + std::fmt::Display>(
        &self,
        config: Result<Config, E>,
    ) -> Result<(), E> {
        let result = async { Ok(self.replace(config?).await?) }.await;
        let gateway = self.engine();
        gateway.metrics.reloaded(if result.is_ok() { "applied" } else { "refused" });
        if result.is_err() {
            gateway.log.note(&Record {
                kind: Kind::Reload,
                cause: Some("refused"),
                policy: Some(gateway.policy.hash()),
                ..Record::default()
            });
        }
        result
    }

    async fn replace(&self, config: Config) -> Result<(), StartError> {
        let lasting = self.engine().lasting.clone();
        if let Some((key, _)) =
            config.running.fixed.iter().find(|setting| !lasting.fixed.contains(setting))
        {
            return Err(StartError::Fixed(key));
        }
        // Held throughout, so that no change in the store and no other reload falls in between.
        let _turn = lasting.changes.seen.lock().await;
        let before = self.engine();
        let after = Arc::new(Engine::new(config, lasting.clone(), Some(&before)).await?);
        let record = Record {
            kind: Kind::Reload,
            cause: Some("applied"),
            policy: Some(after.policy.hash()),
            before: Some(before.policy.hash()),
            ..Record::default()
        };
        lasting.log.append(&record, Durability::System).await?;
        self.0.store(after.clone());
        before.superseded.cancel();
        for route in
            before.routes.iter().filter(|route| after.route_by_id(route.id).is_none()).cloned()
        {
            tokio::spawn(async move { route.upstream.close().await });
        }
        Ok(())
    }
}
