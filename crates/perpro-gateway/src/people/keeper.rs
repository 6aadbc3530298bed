//! Hands the broker the tokens that are held for people.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use perpro_broker::{Cause, Failure, Held, Keeper};
use perpro_core::{Digest, Material};
use perpro_identity::Caller;

use super::connections::Agreement;
use super::sign_in::SignIn;
use super::tokens::{HasTokens, Refresher, unstored};
use crate::Engine;
use crate::engine::Current;
use crate::vault::{Found, Person, Stored};

pub(crate) struct Keeping(pub(crate) Current);

impl Keeping {
    /// The gateway and the person, if this caller may use what is held for them.
    async fn admit(
        &self,
        caller: &Caller,
        refusal: Cause,
    ) -> Result<(Arc<Engine>, Person), Failure> {
        let found = self.0.get().zip(Person::of(caller.identity()));
        let (gateway, person) = found
            .ok_or_else(|| Cause::NoCredential.because("there is nobody to hold anything for"))?;
        if let Some(minter) = &caller.identity().minter
            && gateway
                .vault
                .get::<Agreement>(&person.id(&[minter]))
                .await
                .map_err(unstored)?
                .is_none()
        {
            return Err(refusal
                .because(format_args!("the person has not agreed to the dispatcher `{minter}`")));
        }
        Ok((gateway, person))
    }
}

/// The subject who came first for a database role.
#[derive(serde::Serialize, serde::Deserialize)]
struct RoleHolder(String);

impl Stored for RoleHolder {
    const KIND: &'static str = "role";
}

impl Keeper for Keeping {
    fn holds_role<'a>(
        &'a self,
        caller: &'a Caller,
        database: &'a str,
        role: &'a str,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        async move {
            let gateway = self
                .0
                .get()
                .ok_or_else(|| Cause::Unreachable.because("the gateway is stopping"))?;
            let (id, subject) = (
                Digest::of_parts([database, role]).to_string(),
                caller.identity().principal.name(),
            );
            // Nobody's own record, so that it outlasts a revocation.
            let claim = gateway
                .vault
                .seal(id.clone(), None, &RoleHolder(subject.into()), jiff::Timestamp::MAX)
                .map_err(unstored)?;
            gateway.store.add_record(&claim).await.map_err(unstored)?;
            Ok(gateway
                .vault
                .get::<RoleHolder>(&id)
                .await
                .map_err(unstored)?
                .is_some_and(|holder| holder.value.0 == subject))
        }
        .boxed()
    }

    fn sign_in<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Held, Failure>> {
        async move {
            let (gateway, person) = self.admit(caller, Cause::NoCredential).await?;
            let missing =
                || Cause::NoCredential.because("the gateway holds no sign-in of this person's");
            let found = gateway
                .vault
                .get::<SignIn>(&person.id(&[]))
                .await
                .map_err(unstored)?
                .ok_or_else(missing)?;
            let authority = gateway
                .provider_authority(person.subject.issuer())
                .await
                .map_err(|trouble| Cause::Unreachable.because(trouble.detail()))?;
            let refresher = found.value.tokens.refresh.is_some().then(|| authority.refresher());
            gateway.current(found, refresher, None).await?.ok_or_else(missing)
        }
        .boxed()
    }

    fn connection<'a>(
        &'a self,
        caller: &'a Caller,
        upstream: &'a str,
        rejected: Option<Material>,
    ) -> BoxFuture<'a, Result<Held, Failure>> {
        async move {
            let (gateway, person) = self.admit(caller, Cause::Unlinked).await?;
            let missing = || Cause::Unlinked.because("the person has linked no account that works");
            let route = gateway.route(upstream).ok_or_else(missing)?;
            let found =
                gateway.connection(route, &person).await.map_err(unstored)?.ok_or_else(missing)?;
            let refresher = found.value.refresher(route);
            gateway.current(found, refresher, rejected).await?.ok_or_else(missing)
        }
        .boxed()
    }
}

impl Engine {
    /// A record's access token, refreshed first if that is due. One that is still good outlasts
    /// a refresh that fails.
    async fn current<T: HasTokens>(
        self: &Arc<Self>,
        mut found: Found<T>,
        refresher: Option<Refresher>,
        rejected: Option<Material>,
    ) -> Result<Option<Held>, Failure> {
        let tokens = found.value.tokens();
        let good =
            tokens.held().filter(|held| rejected != Some(Material::Token(held.token.clone())));
        let Some(refresher) = refresher.filter(|_| good.is_none() || tokens.is_due()) else {
            return Ok(good);
        };
        match self.refresh_tokens(found, refresher).await {
            Ok(found) => Ok(found.and_then(|mut found| found.value.tokens().held())),
            Err(failure) => good.ok_or(failure).map(Some),
        }
    }
}
