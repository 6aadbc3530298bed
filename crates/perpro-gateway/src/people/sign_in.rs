//! Signing in at the company's provider, and asking it later whether the person is still who they were.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use perpro_broker::oauth::{ClientAuth, TokenClient};
use perpro_core::{Identity, Secret};
use perpro_identity::{IdClaims, Provider};
use serde::{Deserialize, Serialize};

use super::authority::Authority;
use super::grants::{GRANT_IDLE, Grant};
use super::sessions::Session;
use super::tokens::{HasTokens, Tokens};
use super::{Callback, Departure, Trouble};
use crate::Engine;
use crate::seal::Handle;
use crate::tokens::from_now;
use crate::vault::{Found, Person, Stored};

/// The gateway's client at one issuer.
pub struct Login {
    pub issuer: String,
    pub auth: Arc<ClientAuth>,
    pub scope: Option<String>,
    pub resource: Option<String>,
    /// Of the access tokens that clients get, and so how late a change at the provider is seen.
    pub token_lifetime: Duration,
}

impl Login {
    /// Whether the access token is for an API, so that the userinfo endpoint may not take it.
    fn names_api(&self) -> bool {
        self.resource.is_some() || self.scope.as_ref().is_some_and(|scope| scope.contains('/'))
    }
}

/// One for each person, whatever number of clients they have.
#[derive(Serialize, Deserialize)]
pub(super) struct SignIn {
    pub(super) tokens: Tokens,
    /// For a provider that gives no ID token with a refresh.
    id_claims: IdClaims,
    pub(super) identity: Identity,
    /// When the provider last vouched for that identity.
    checked: Timestamp,
    /// Whether the userinfo endpoint had a part in it, and so must from now on.
    informed: bool,
}

impl Stored for SignIn {
    const KIND: &'static str = "sign-in";
}

impl HasTokens for SignIn {
    fn tokens(&mut self) -> &mut Tokens {
        &mut self.tokens
    }

    fn signs_in(&self) -> Option<Person> {
        Person::of(&self.identity)
    }
}

#[derive(Serialize, Deserialize)]
struct Purpose {
    issuer: String,
    next: String,
    insisted: bool,
}

impl Handle for Purpose {
    const KIND: &'static str = "sign-in";
}

pub enum Arrival {
    /// The session's cookie, and where the person was going.
    In(Secret, String),
    Again(Departure),
}

impl Engine {
    /// The issuers at which people can sign in.
    pub fn logins(&self) -> impl Iterator<Item = &str> {
        self.logins.iter().map(|login| &*login.issuer)
    }

    pub(super) fn login(&self, issuer: &str) -> Result<(&Login, Provider<'_>), Trouble> {
        let login = self
            .logins
            .iter()
            .find(|login| login.issuer == issuer)
            .zip(self.verifier.provider(issuer));
        login.ok_or_else(|| Trouble::invalid("no_login", "Nobody signs in at that provider."))
    }

    pub(super) async fn provider_authority(&self, issuer: &str) -> Result<Authority, Trouble> {
        let (login, provider) = self.login(issuer)?;
        let metadata = provider.metadata().await?;
        let endpoint = |url: &Option<String>| {
            let address = url.as_ref().and_then(|url| provider.address().join(url).ok());
            address.ok_or_else(|| {
                Trouble::unavailable("provider_failed", "its metadata lacks a usable endpoint")
            })
        };
        let offered = |scope: &&str| {
            *scope == "openid"
                || metadata
                    .scopes_supported
                    .as_ref()
                    .is_none_or(|known| known.iter().any(|known| known == scope))
        };
        let usual = || {
            ["openid", "profile", "email", "offline_access"]
                .into_iter()
                .filter(offered)
                .collect::<Vec<_>>()
                .join(" ")
        };
        Ok(Authority {
            authorize: endpoint(&metadata.authorization_endpoint)?,
            token: TokenClient {
                url: endpoint(&metadata.token_endpoint)?,
                auth: login.auth.clone(),
            },
            // Entra's common endpoint has a template for a name.
            issuer: (!metadata.issuer.contains('{')).then(|| {
                (
                    metadata.issuer.clone(),
                    metadata.authorization_response_iss_parameter_supported == Some(true),
                )
            }),
            scope: Some(login.scope.clone().unwrap_or_else(usual)),
            resource: login.resource.clone(),
            redirect: format!("{}/oauth/callback", self.public_url),
        })
    }

    pub async fn begin_sign_in(&self, issuer: &str, next: &str) -> Result<Departure, Trouble> {
        let purpose = Purpose { issuer: issuer.into(), next: next.into(), insisted: false };
        self.depart(&self.provider_authority(issuer).await?, purpose, true, &[])
    }

    pub async fn finish_sign_in(&self, callback: &Callback) -> Result<Arrival, Trouble> {
        let trip = self.trip::<Purpose>(callback)?;
        let ((login, provider), authority) = (
            self.login(&trip.purpose.issuer)?,
            self.provider_authority(&trip.purpose.issuer).await?,
        );
        let mut tokens = self.arrive(&trip, &authority.refresher(), callback).await?;
        let id_token = tokens.id_token.take().ok_or_else(|| {
            Trouble::unavailable("provider_failed", "it gave no ID token; `scope` needs openid")
        })?;
        let id_claims = provider
            .id_claims(&id_token.0, login.auth.id().unwrap_or_default(), Some(&callback.state))
            .await?;
        let (identity, informed) =
            provider.identify(id_claims.clone(), &tokens.access.0, !login.names_api()).await?;
        let person = Person::of(&identity).ok_or_else(must_sign_in)?;

        let earlier = self
            .vault
            .get::<SignIn>(&person.id(&[]))
            .await?
            .filter(|earlier| earlier.value.tokens.refresh.is_some());
        match (&tokens.refresh, earlier) {
            // Some give a refresh token only when consent is asked for, and others make that a hurdle.
            (None, None) if !trip.purpose.insisted => {
                let offline = [("prompt", "consent"), ("access_type", "offline")];
                return self
                    .depart(&authority, Purpose { insisted: true, ..trip.purpose }, true, &offline)
                    .map(Arrival::Again);
            }
            (None, Some(mut found)) => {
                // Writing ends a lease, so it must hold that itself.
                if !self.vault.lease(&found, 1).await? {
                    return Err(Trouble::unavailable("provider_failed", "a refresh is under way"));
                }
                found.value = SignIn {
                    id_claims,
                    identity: identity.clone(),
                    checked: Timestamp::now(),
                    informed,
                    ..found.value
                };
                self.vault.replace(&found).await?;
            }
            _ => {
                let sign_in = SignIn {
                    tokens,
                    id_claims,
                    identity: identity.clone(),
                    checked: Timestamp::now(),
                    informed,
                };
                self.vault
                    .put(person.id(&[]), Some(&person), &sign_in, from_now(GRANT_IDLE))
                    .await?;
            }
        }
        Ok(Arrival::In(self.open_session(&identity, "at their provider").await?, trip.purpose.next))
    }

    /// Who the person is, on the provider's word from no earlier than `since`. Also says whether
    /// the provider can be asked again.
    pub(super) async fn recheck(
        self: &Arc<Self>,
        person: &Person,
        since: Timestamp,
    ) -> Result<(Identity, bool), Trouble> {
        let found = self.vault.get::<SignIn>(&person.id(&[])).await?.ok_or_else(must_sign_in)?;
        let renewable = found.value.tokens.refresh.is_some();
        if found.value.checked >= since {
            return Ok((found.value.identity, renewable));
        }
        if !renewable {
            return Err(must_sign_in());
        }
        match self.ask_provider(person, found).await {
            Err(trouble) if !trouble.is_passing() => {
                self.end_sign_in(person).await?;
                Err(trouble)
            }
            asked => Ok((asked?, true)),
        }
    }

    async fn ask_provider(
        self: &Arc<Self>,
        person: &Person,
        found: Found<SignIn>,
    ) -> Result<Identity, Trouble> {
        let issuer = person.subject.issuer();
        let ((login, provider), refresher) =
            (self.login(issuer)?, self.provider_authority(issuer).await?.refresher());
        let withdrawn =
            || Trouble::forbidden("provider_refused", "The provider no longer knows this sign-in.");
        let mut found = self.refresh_tokens(found, refresher).await?.ok_or_else(withdrawn)?;
        let sign_in = &mut found.value;
        if let Some(id_token) = sign_in.tokens.id_token.take() {
            sign_in.id_claims =
                provider.id_claims(&id_token.0, login.auth.id().unwrap_or_default(), None).await?;
        }
        let needed = sign_in.informed || !login.names_api();
        let (identity, informed) =
            provider.identify(sign_in.id_claims.clone(), &sign_in.tokens.access.0, needed).await?;
        sign_in.informed = informed;
        if !person.is(&identity) {
            return Err(Trouble::forbidden(
                "provider_refused",
                "The provider now names another subject or workspace.",
            ));
        }
        (sign_in.identity, sign_in.checked) = (identity.clone(), sign_in.tokens.obtained);
        found.keep_until(from_now(GRANT_IDLE));
        // Writing ends a lease, so it must hold that itself.
        if self.vault.lease(&found, 1).await? {
            self.vault.replace(&found).await?;
        }
        Ok(identity)
    }

    /// For a person whom the provider has disowned.
    pub(super) async fn end_sign_in(&self, person: &Person) -> Result<(), Trouble> {
        self.vault.remove::<SignIn>(&person.id(&[])).await?;
        for session in self.vault.all::<Session>(person).await? {
            self.vault.remove::<Session>(session.id()).await?;
        }
        for grant in self.vault.all::<Grant>(person).await? {
            self.end_grant(grant.id(), person.subject.issuer()).await?;
        }
        self.touch(person).await
    }

    /// Afterwards no cache holds what was obtained with their earlier holdings.
    pub(super) async fn touch(&self, person: &Person) -> Result<(), Trouble> {
        self.store.touch(person.subject.as_str(), person.workspace.as_str()).await?;
        Ok(self.catch_up().await?)
    }
}

fn must_sign_in() -> Trouble {
    Trouble::forbidden("not_signed_in", "Sign in again.")
}
