//! Trading a credential for a token: a narrower one for a sub-agent, or a longer one for a job.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use perpro_core::{DELEGATE, Digest, Identity, Name, Qualified, Terms};
use perpro_identity::Caller;

use super::{Grant, NewToken, Origin, TokenError, mint};
use crate::Engine;

const USUAL_LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// Longer than the leeway in which a used token could still be presented.
const REMEMBERED: Duration = Duration::from_secs(3600);

pub enum Actor {
    /// By the parent, so it proves nothing.
    Named(String),
    Verified(Caller),
}

#[derive(Default)]
pub struct Trade {
    pub actor: Option<Actor>,
    pub scopes: Option<Vec<String>>,
    pub context: Option<Name>,
    pub terms: Terms,
    pub lifetime: Option<Duration>,
}

pub(crate) fn from_now(lifetime: Duration) -> Timestamp {
    Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX)
}

impl Engine {
    pub async fn trade(&self, caller: &Caller, trade: Trade) -> Result<NewToken, TokenError> {
        let (own, Trade { actor, scopes, context, terms, lifetime }) = (caller.identity(), trade);
        let _turn = self.gates.enter(caller).map_err(|_| TokenError::Busy)?;
        let forbidden = |why: &str| Err(TokenError::Forbidden(why.into()));
        if scopes.iter().flatten().any(|scope| !own.scopes.contains(scope)) {
            return forbidden("a scope cannot be added");
        }
        let mut origin = Origin {
            created_by: own.principal.name().to_owned(),
            parent: Some(caller.credential().to_owned()),
            once: None,
        };

        let job =
            caller.issuers_token().and(own.issuer()).and_then(|issuer| self.job_tokens.get(issuer));
        let (identity, expires) = match (actor, job) {
            (None, Some(&longest)) => {
                if context.is_some_and(|context| Some(context) != own.context) || scopes.is_some() {
                    return forbidden(
                        "a job's token keeps the context and the scopes that its issuer gave",
                    );
                }
                // Not the token's bytes: anybody can make another valid ECDSA signature from one.
                let once = Digest::of_parts([own.principal.name(), &own.claims]);
                origin.once = Some((
                    once,
                    caller.expires().checked_add(REMEMBERED).unwrap_or(Timestamp::MAX),
                ));
                (own.clone(), from_now(lifetime.unwrap_or(longest).min(longest)))
            }
            (actor, _) => {
                if own.context.is_some() && context.is_some() && context != own.context {
                    return forbidden("a context cannot be changed once it is set");
                }
                if own.actors.len() >= self.limits.actors {
                    return forbidden("it would have too many actors");
                }
                let ends = match &actor {
                    Some(Actor::Verified(actor)) => actor.expires().min(caller.expires()),
                    _ => caller.expires(),
                };
                let child = Identity {
                    actors: [name_of(actor, own)?]
                        .into_iter()
                        .chain(own.actors.iter().cloned())
                        .collect(),
                    context: own.context.clone().or(context),
                    scopes: scopes.unwrap_or_else(|| own.scopes.clone()),
                    parent: Some(Arc::new(own.clone())),
                    ..own.clone()
                };
                (child, from_now(lifetime.unwrap_or(USUAL_LIFETIME)).min(ends))
            }
        };
        if expires <= Timestamp::now() {
            return forbidden("it would have expired already");
        }
        self.mint_for(caller, Grant { identity, terms, expires }, origin).await
    }

    /// A revocation that is stored after the token finds it, and one stored before is found here.
    pub(super) async fn mint_for(
        &self,
        caller: &Caller,
        grant: Grant,
        origin: Origin,
    ) -> Result<NewToken, TokenError> {
        let minted = mint(&self.store, &self.log, grant, origin).await?;
        self.catch_up().await?;
        self.verifier.admit(caller).map_err(TokenError::Lapsed)?;
        Ok(minted)
    }
}

fn name_of(actor: Option<Actor>, parent: &Identity) -> Result<Qualified, TokenError> {
    match actor.unwrap_or(Actor::Named("agent".into())) {
        Actor::Named(name) => Qualified::new(DELEGATE, &name)
            .map_err(|error| TokenError::Invalid(format!("actor: {error}"))),
        Actor::Verified(actor) => {
            // A token that somebody else holds in the actor's name is not the actor's word.
            let actor = Some(actor.identity()).filter(|actor| {
                actor.workspace == parent.workspace
                    && actor.actors.is_empty()
                    && actor.minter.is_none()
            });
            let why = "actor_token must be a subject's own, in the same workspace";
            actor
                .and_then(Identity::subject)
                .cloned()
                .ok_or_else(|| TokenError::Forbidden(why.into()))
        }
    }
}
