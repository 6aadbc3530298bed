//! A person's tokens from a provider, and their refresh.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use perpro_broker::oauth::{Reply, TokenClient};
use perpro_broker::{Cause, Failure, Held};
use perpro_core::Material;
use perpro_store::StoreError;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::Engine;
use crate::vault::{Found, Person, Stored, Stowed};

pub(super) const GRANT_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than a refresh takes, so that only a process that died loses it.
const LEASE_SECONDS: i64 = 30;
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const READ_AGAIN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub(super) access: Stowed,
    pub(super) refresh: Option<Stowed>,
    pub(super) id_token: Option<Stowed>,
    pub(super) obtained: Timestamp,
    pub(super) expires: Option<Timestamp>,
}

impl Tokens {
    pub(super) fn read(reply: &Reply) -> Result<Self, Failure> {
        let issued = reply.issued(None)?;
        let Material::Token(access) = issued.material else {
            return Err(Cause::Nonsense.because("it issued no token"));
        };
        let [refresh, id_token] =
            ["refresh_token", "id_token"].map(|key| Self::optional(reply, key));
        Ok(Self {
            access: Stowed(access),
            refresh,
            id_token,
            obtained: Timestamp::now(),
            expires: issued.expires,
        })
    }

    fn optional(reply: &Reply, key: &str) -> Option<Stowed> {
        reply.text(key).filter(|token| !token.is_empty()).map(|token| token.to_owned().into())
    }

    /// When this share of the access token's life will have passed.
    fn after(&self, share: f64) -> Option<Timestamp> {
        self.obtained.checked_add(self.expires?.duration_since(self.obtained).mul_f64(share)).ok()
    }

    pub(super) fn is_due(&self) -> bool {
        self.after(0.5).is_some_and(|due| due <= Timestamp::now())
    }

    /// `None` once it has expired.
    pub(super) fn held(&self) -> Option<Held> {
        let now = Timestamp::now();
        let until = self
            .after(0.85)
            .filter(|until| *until > now)
            .or(self.expires)
            .unwrap_or(now.checked_add(READ_AGAIN).ok()?);
        (until > now).then(|| Held { token: self.access.0.clone(), until })
    }
}

pub(super) trait HasTokens: Stored {
    fn tokens(&mut self) -> &mut Tokens;

    /// Whose clients and sessions end if these are withdrawn.
    fn signs_in(&self) -> Option<Person> {
        None
    }
}

/// Where a code or a refresh token is redeemed, and for which resource.
pub(super) struct Refresher {
    pub(super) client: TokenClient,
    pub(super) resource: Option<String>,
}

pub(super) fn unstored(error: StoreError) -> Failure {
    Cause::Unreachable.because(error)
}

impl Engine {
    /// Refreshes a record's tokens once, however many calls and processes ask. `None` if the
    /// provider has withdrawn the grant, and the record is gone.
    pub(super) async fn refresh_tokens<T: HasTokens>(
        self: &Arc<Self>,
        mut found: Found<T>,
        refresher: Refresher,
    ) -> Result<Option<Found<T>>, Failure> {
        let (obtained, deadline) = (found.value.tokens().obtained, Instant::now() + GRANT_TIMEOUT);
        while !self.vault.lease(&found, LEASE_SECONDS).await.map_err(unstored)? {
            sleep(LOOK_AGAIN).await;
            let Some(latest) = self.vault.get::<T>(found.id()).await.map_err(unstored)? else {
                return Ok(None);
            };
            found = latest;
            if found.value.tokens().obtained != obtained {
                return Ok(Some(found));
            }
            if Instant::now() > deadline {
                return Err(Cause::Unreachable.because("another refresh has not ended"));
            }
        }
        // On a task of its own: a refresh token that works once must not be lost with a request.
        let gateway = self.clone();
        let refreshed =
            self.underway.spawn(async move { gateway.refresh_leased(found, refresher).await });
        refreshed.await.map_err(|error| Cause::Unreachable.because(error))?
    }

    async fn refresh_leased<T: HasTokens>(
        &self,
        mut found: Found<T>,
        refresher: Refresher,
    ) -> Result<Option<Found<T>>, Failure> {
        let tokens = found.value.tokens();
        let parameters = [
            ("grant_type", Some("refresh_token")),
            ("refresh_token", tokens.refresh.as_ref().map(|token| token.0.expose())),
            ("resource", refresher.resource.as_deref()),
        ];
        let reply = timeout(GRANT_TIMEOUT, refresher.client.grant(&self.http, &parameters)).await;
        let reply = reply.unwrap_or_else(|_| {
            Err(Cause::Unreachable.because("it did not answer a refresh in time"))
        });
        let withdrawn = |code: &str| {
            ["invalid_grant", "bad_refresh_token", "interaction_required"]
                .iter()
                .any(|known| code.starts_with(known))
        };
        if reply.as_ref().is_err_and(|failure| failure.error.as_deref().is_some_and(withdrawn)) {
            self.vault.take(&found).await.map_err(unstored)?;
            if let Some(person) = found.value.signs_in() {
                self.end_sign_in(&person)
                    .await
                    .map_err(|trouble| Cause::Unreachable.because(trouble.detail()))?;
            }
            let (subject, workspace) = found.owner();
            self.store.touch(subject, workspace).await.map_err(unstored)?;
        } else {
            // The new refresh token is kept even if the rest of the answer is unusable.
            let spent = tokens.refresh.as_ref().map(|token| token.0.clone());
            let refresh = reply
                .as_ref()
                .ok()
                .and_then(|reply| Tokens::optional(reply, "refresh_token"))
                .or(tokens.refresh.take());
            let read = reply.and_then(|reply| Tokens::read(&reply));
            *tokens = Tokens { refresh, ..read.clone().unwrap_or_else(|_| tokens.clone()) };
            // It may be the only one that still works, so a new master key must not lose it.
            let new = tokens.clone();
            while !self.vault.replace(&found).await.map_err(unstored)? {
                let Some(now) = self.vault.get::<T>(found.id()).await.map_err(unstored)? else {
                    break;
                };
                found = now;
                let tokens = found.value.tokens();
                if tokens.refresh.as_ref().map(|token| &token.0) != spent.as_ref() {
                    break;
                }
                *tokens = new.clone();
            }
            read?;
        }
        self.vault.get(found.id()).await.map_err(unstored)
    }
}
