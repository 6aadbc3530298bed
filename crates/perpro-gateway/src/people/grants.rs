//! What a person has granted one client: first a code, then one refresh token after another.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::Timestamp;
use perpro_core::{Digest, Id, Identity, Qualified, Secret};
use perpro_identity::MINTED_PREFIX;
use perpro_store::Selection;
use serde::{Deserialize, Serialize};

use super::authority::{challenge, with_query};
use super::clients::without_free_port;
use super::{OAuthClient, Trouble, Visitor, record};
use crate::Engine;
use crate::tokens::{self, Origin, from_now, mint, new_secret, record_revocation};
use crate::vault::{Found, Person, Stored, Stowed};

/// A grant that is not refreshed for this long ends.
pub(super) const GRANT_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);
const CODE_LIFETIME: Duration = Duration::from_secs(120);
/// Time to read the consent page.
const FRESH_ENOUGH: Duration = Duration::from_mins(5);
const MOST_GRANTS: usize = 200;

pub struct AuthorizationRequest {
    pub client_id: String,
    pub redirect_uri: Option<String>,
    pub response_type: Option<String>,
    pub challenge: Option<String>,
    pub challenge_method: Option<String>,
    pub state: Option<String>,
    pub resources: Vec<String>,
}

/// A request that is in order, and waits for a person.
pub struct Authorization {
    pub client: OAuthClient,
    pub redirect: String,
    challenge: String,
    state: Option<String>,
}

pub struct Granted {
    pub access_token: Secret,
    pub expires_in: u64,
    pub refresh_token: Option<Secret>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Consent {
    pub(super) client: Qualified,
    pub(super) name: String,
    pub(super) redirect: String,
    pub(super) given: Timestamp,
}

impl Stored for Consent {
    const KIND: &'static str = "consent";
}

#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    /// With the client.
    pub(super) identity: Identity,
    renewable: bool,
    redirect: String,
    challenge: String,
    /// The code and every refresh token are made from it, so an old one is still known for what it is.
    key: Stowed,
    /// Of the one that is good now. The code is 0.
    generation: u64,
    /// When the one before was first presented.
    rotated: Timestamp,
}

impl Stored for Grant {
    const KIND: &'static str = perpro_store::GRANT;
}

impl Grant {
    fn mac_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.key.0.expose().as_bytes())
    }

    fn token(&self, id: &str, generation: u64) -> Secret {
        let mac = const_hex::encode(hmac::sign(&self.mac_key(), &generation.to_le_bytes()));
        Secret::new(format!("{MINTED_PREFIX}grant_{id}_{generation}_{mac}"))
    }

    fn refuse(&self, cause: &'static str) -> Trouble {
        Trouble::invalid(cause, "").of(&self.identity)
    }
}

impl Authorization {
    fn consent_id(&self, person: &Person) -> String {
        person.id(&[self.client.id.as_str(), &without_free_port(&self.redirect)])
    }
}

impl Engine {
    /// A mistake is shown to the person, since nobody has vouched for the redirect yet.
    pub async fn authorization(
        &self,
        request: AuthorizationRequest,
    ) -> Result<Authorization, Trouble> {
        let client = self.client(&request.client_id).await?;
        let redirect = client.redirect(request.redirect_uri.as_deref());
        let redirect = redirect.ok_or_else(|| {
            Trouble::invalid(
                "wrong_redirect",
                "The client asked to be sent somewhere that is not its own.",
            )
        })?;
        if !request.resources.iter().all(|resource| self.is_resource(resource)) {
            return Err(Trouble::invalid(
                "wrong_resource",
                format_args!("The client asked for another server than {}/mcp.", self.public_url),
            ));
        }
        let with_code = request.response_type.as_deref() == Some("code")
            && request.challenge_method.as_deref() == Some("S256");
        let challenge = request.challenge.filter(|challenge| with_code && challenge.len() == 43);
        let challenge = challenge.ok_or_else(|| {
            Trouble::invalid("invalid_request", "The client must ask for a code, with PKCE S256.")
        })?;
        Ok(Authorization { client, redirect, challenge, state: request.state })
    }

    fn answer(&self, authorization: &Authorization, (key, value): (&str, &str)) -> String {
        with_query(
            &authorization.redirect,
            [
                (key, Some(value)),
                ("state", authorization.state.as_deref()),
                ("iss", Some(&*self.public_url)),
            ],
        )
    }

    /// Where to send the browser.
    pub async fn decline(
        &self,
        visitor: &Visitor,
        authorization: &Authorization,
    ) -> Result<String, Trouble> {
        record(&self.log, &visitor.identity, "declined", authorization.client.id.as_str()).await?;
        Ok(self.answer(authorization, ("error", "access_denied")))
    }

    /// Where to send the browser, or `None` if the person has yet to consent. It fails with
    /// `not_signed_in` if they must go to their provider first.
    pub async fn authorize(
        self: &Arc<Self>,
        visitor: &Visitor,
        authorization: &Authorization,
        consents: bool,
    ) -> Result<Option<String>, Trouble> {
        let (Authorization { client, redirect, challenge, .. }, person, now) =
            (authorization, &visitor.person, Timestamp::now());
        let login = self.logins.iter().find(|login| login.issuer == person.subject.issuer());
        let fresh = login.map_or(FRESH_ENOUGH, |login| login.token_lifetime.min(FRESH_ENOUGH));
        let (identity, renewable) = self.recheck(person, now - fresh).await?;
        let identity = Identity { client: Some(client.id.clone()), ..identity };
        if consents {
            let consent = Consent {
                client: client.id.clone(),
                name: client.name.clone(),
                redirect: redirect.clone(),
                given: now,
            };
            record(&self.log, &identity, "consented", &without_free_port(redirect)).await?;
            self.vault
                .put(authorization.consent_id(person), Some(person), &consent, Timestamp::MAX)
                .await?;
        } else if self.vault.get::<Consent>(&authorization.consent_id(person)).await?.is_none() {
            return Ok(None);
        }
        if self.vault.all::<Grant>(person).await?.len() >= MOST_GRANTS {
            return Err(Trouble::forbidden(
                "too_many_grants",
                "Too many clients are signed in as you. Revoke some in the console.",
            ));
        }
        let (id, key) = (Id::generate().to_string(), Stowed(new_secret("")?));
        let grant = Grant {
            identity,
            renewable,
            redirect: redirect.clone(),
            challenge: challenge.clone(),
            key,
            generation: 0,
            rotated: now,
        };
        self.vault.put(id.clone(), Some(person), &grant, from_now(CODE_LIFETIME)).await?;
        Ok(Some(self.answer(authorization, ("code", grant.token(&id, 0).expose()))))
    }

    /// The grant that a code or a refresh token is genuinely of, and its generation.
    async fn find_grant(&self, token: &str) -> Result<(Found<Grant>, u64), Trouble> {
        let unknown = || Trouble::invalid("unknown_grant", "");
        let [_, _, id, generation, mac] = *token.split('_').collect::<Vec<_>>().as_slice() else {
            return Err(unknown());
        };
        let (generation, mac): (u64, _) =
            generation.parse().ok().zip(const_hex::decode(mac).ok()).ok_or_else(unknown)?;
        let found = self.vault.get::<Grant>(id).await?.ok_or_else(unknown)?;
        hmac::verify(&found.value.mac_key(), &generation.to_le_bytes(), &mac)
            .map_err(|_| unknown())?;
        Ok((found, generation))
    }

    pub async fn redeem_code(
        &self,
        code: &str,
        client_id: &str,
        redirect: Option<&str>,
        verifier: &str,
    ) -> Result<Granted, Trouble> {
        let (mut found, generation) = self.find_grant(code).await?;
        let grant = &found.value;
        let mistakes = [
            (generation != 0, "unknown_grant"),
            (grant.identity.client != OAuthClient::name_of(client_id), "wrong_client"),
            (redirect.is_some_and(|redirect| redirect != grant.redirect), "wrong_redirect"),
            (challenge(verifier) != grant.challenge, "wrong_verifier"),
        ];
        if let Some((_, cause)) = mistakes.into_iter().find(|(made, _)| *made) {
            return Err(grant.refuse(cause));
        }
        if grant.generation == 0 {
            let granted = self.issue(&mut found, None, 1).await?;
            if self.vault.replace(&found).await? {
                return Ok(granted);
            }
        }
        self.end_grant(found.id(), "perpro").await?;
        Err(found.value.refuse("code_replayed"))
    }

    pub async fn refresh(
        self: &Arc<Self>,
        token: &str,
        client_id: Option<&str>,
    ) -> Result<Granted, Trouble> {
        let (began, (mut found, generation)) = (Timestamp::now(), self.find_grant(token).await?);
        let grant = &found.value;
        if generation == 0
            || client_id.is_some_and(|id| grant.identity.client != OAuthClient::name_of(id))
        {
            return Err(grant.refuse(if generation == 0 {
                "unknown_grant"
            } else {
                "wrong_client"
            }));
        }
        // An answer that was lost is one whose tokens nobody has used.
        let retried = generation + 1 == grant.generation
            && !self.store.used_since(found.id(), grant.rotated).await?;
        if generation != grant.generation && !retried {
            self.end_grant(found.id(), "perpro").await?;
            return Err(grant.refuse("refresh_token_reused"));
        }
        if retried {
            record(&self.log, &grant.identity, "refresh_retried", found.id()).await?;
        }
        let person = Person::of(&grant.identity).ok_or_else(|| grant.refuse("unknown_grant"))?;
        let (identity, _) =
            self.recheck(&person, began).await.map_err(|trouble| trouble.of(&grant.identity))?;
        let granted = self.issue(&mut found, Some(identity), generation + 1).await?;

        // After the token is stored, so that a revocation finds the one or has ended the other.
        let rotated = !retried && self.vault.replace(&found).await?;
        match rotated
            || self
                .vault
                .get::<Grant>(found.id())
                .await?
                .is_some_and(|now| now.value.generation == generation + 1)
        {
            true => Ok(granted),
            false => Err(found.value.refuse("unknown_grant")),
        }
    }

    /// Mints an access token, and readies the grant to be stored in its next generation.
    async fn issue(
        &self,
        found: &mut Found<Grant>,
        fresh: Option<Identity>,
        generation: u64,
    ) -> Result<Granted, Trouble> {
        let (id, grant) = (found.id().to_owned(), &mut found.value);
        if let Some(fresh) = fresh {
            grant.identity = Identity { client: grant.identity.client.take(), ..fresh };
        }
        (grant.generation, grant.rotated) = (generation, Timestamp::now());
        let lifetime = self.login(grant.identity.issuer().unwrap_or_default())?.0.token_lifetime;
        let token = tokens::Grant {
            identity: grant.identity.clone(),
            terms: Default::default(),
            expires: from_now(lifetime),
        };
        let origin = Origin { created_by: "sign-in".into(), parent: Some(id.clone()), once: None };
        let (_, access_token) = mint(&self.store, &self.log, token, origin).await?;
        let refresh_token = grant.renewable.then(|| grant.token(&id, generation));
        found.keep_until(from_now(if refresh_token.is_some() { GRANT_IDLE } else { lifetime }));
        Ok(Granted { access_token, expires_in: lifetime.as_secs(), refresh_token })
    }

    /// Ends a grant or a token, with all that was issued for it.
    pub(super) async fn end_grant(&self, id: &str, operator: &str) -> Result<(), Trouble> {
        self.vault.remove::<Grant>(id).await?;
        let selection = Selection::Id(id.to_owned());
        let selected = self.store.revoke(&selection, |_| true, &[]).await?;
        self.catch_up().await?;
        Ok(record_revocation(&self.log, operator, &selection, &selected, &[]).await?)
    }

    /// RFC 7009. To hold a token is enough to end it, and an unknown one is no error.
    pub async fn give_up(&self, token: &str) -> Result<(), Trouble> {
        let id = match self.find_grant(token).await {
            Ok((found, 1..)) => Some(found.id().to_owned()),
            Err(trouble) if trouble.is_passing() => return Err(trouble),
            _ => self
                .store
                .token(Digest::of(token.as_bytes()))
                .await?
                .filter(|token| token.revoked.is_none())
                // Even one that has expired ends its grant.
                .map(|token| {
                    token
                        .parent
                        .filter(|_| {
                            token.identity.is_signed_in() && token.identity.parent.is_none()
                        })
                        .unwrap_or(token.id)
                }),
        };
        match id {
            Some(id) => self.end_grant(&id, "its holder").await,
            None => Ok(()),
        }
    }
}
