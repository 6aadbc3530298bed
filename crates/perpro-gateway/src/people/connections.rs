//! Linking a person's own account at an upstream.

use jiff::Timestamp;
use perpro_broker::oauth::TokenClient;
use perpro_core::{Digest, Identity};
use perpro_http::Address;
use serde::{Deserialize, Serialize};

use super::authority::with_query;
use super::discovery::Registered;
use super::tokens::{HasTokens, Refresher, Tokens};
use super::{Callback, Departure, OAuthSettings, Trouble, Visitor, record};
use crate::Engine;
use crate::route::Route;
use crate::seal::Handle;
use crate::vault::{Found, Person, Stored};

/// The one tool that an upstream shows until an account is linked.
pub(crate) const LINK_TOOL: &str = "link_account";
const LONGEST_KEY: usize = 8 << 10;

pub enum Linking {
    /// With the operator's hint on where to get one.
    ApiKey(Option<String>),
    OAuth(Box<OAuthSettings>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Connection {
    pub(super) tokens: Tokens,
    pub(super) linked: Timestamp,
    origin: Option<Origin>,
}

/// Where a grant came from, and so where it is refreshed.
#[derive(Clone, Serialize, Deserialize)]
struct Origin {
    token_url: String,
    resource: Option<String>,
    client: Option<Registered>,
}

impl Stored for Connection {
    const KIND: &'static str = perpro_store::CONNECTION;
}

impl HasTokens for Connection {
    fn tokens(&mut self) -> &mut Tokens {
        &mut self.tokens
    }
}

/// A person's leave for a dispatcher's tokens to use their accounts.
#[derive(Serialize, Deserialize)]
pub(super) struct Agreement(pub(super) String);

impl Stored for Agreement {
    const KIND: &'static str = "agreement";
}

#[derive(Serialize, Deserialize)]
struct Purpose {
    person: Person,
    upstream: String,
    origin: Origin,
}

impl Handle for Purpose {
    const KIND: &'static str = "connection";
}

/// What a link's page offers.
pub struct Offer<'a> {
    pub linking: &'a Linking,
    pub linked: bool,
    /// A dispatcher that the person has yet to agree to.
    pub minter: Option<String>,
}

impl Route {
    /// If its name comes to stand for another server, that one gets nobody's token.
    pub(super) fn connection_id(&self, person: &Person) -> String {
        let server = self.upstream.settings().server();
        person.id(&[self.name(), &server])
    }
}

impl Origin {
    fn refresher(&self, route: &Route) -> Option<Refresher> {
        let Some(Linking::OAuth(settings)) = &route.linking else { return None };
        let auth = self.client.as_ref().map(Registered::auth).or(settings.client.clone())?;
        // It was held to the configuration's standard when it was stored.
        let url = Address::parse(&self.token_url, true).ok()?;
        Some(Refresher { client: TokenClient { url, auth }, resource: self.resource.clone() })
    }
}

impl Connection {
    pub(super) fn refresher(&self, route: &Route) -> Option<Refresher> {
        self.tokens.refresh.as_ref().and(self.origin.as_ref())?.refresher(route)
    }
}

impl Engine {
    /// Tells whom a link is for, to somebody who is that person, and tells nobody else anything.
    fn link_mark(&self, identity: &Identity) -> String {
        let person =
            Digest::of_parts(["link", identity.principal.name(), identity.workspace.as_str()]);
        self.digests.value(person.as_bytes()).hex().as_str().to_owned()
    }

    pub(crate) fn link_url(&self, upstream: &str, identity: &Identity) -> String {
        let page = format!("{}/console/connect/{upstream}", self.public_url);
        with_query(
            &page,
            [("for", Some(&*self.link_mark(identity))), ("dispatcher", identity.minter.as_deref())],
        )
    }

    fn linkable(&self, visitor: &Visitor, upstream: &str) -> Result<(&Route, &Linking), Trouble> {
        let route = self.route(upstream).filter(|route| {
            route.links_for(&visitor.identity)
                && self.policy.serves(upstream, &visitor.identity.workspace)
        });
        let found = route.and_then(|route| Some((&**route, route.linking.as_ref()?)));
        found.ok_or_else(|| Trouble::forbidden("not_found", "There is no such account to link."))
    }

    pub(super) async fn connection(
        &self,
        route: &Route,
        person: &Person,
    ) -> Result<Option<Found<Connection>>, perpro_store::StoreError> {
        self.vault.get(&route.connection_id(person)).await
    }

    /// `mark` and `minter` come from the link that a client showed.
    pub async fn offer(
        &self,
        visitor: &Visitor,
        upstream: &str,
        mark: Option<&str>,
        minter: Option<&str>,
    ) -> Result<Offer<'_>, Trouble> {
        if mark.is_some_and(|mark| mark != self.link_mark(&visitor.identity)) {
            let text = "This link was made for somebody else, so nothing was linked. If it was sent to you, do not use it.";
            return Err(Trouble::forbidden("another_persons_link", text));
        }
        let (route, linking) = self.linkable(visitor, upstream)?;
        let mut minter =
            minter.filter(|name| self.minters.iter().any(|minter| minter.name == *name));
        if self.vault.get::<Agreement>(&visitor.person.id(minter.as_slice())).await?.is_some() {
            minter = None;
        }
        Ok(Offer {
            linking,
            linked: self.connection(route, &visitor.person).await?.is_some(),
            minter: minter.map(String::from),
        })
    }

    pub async fn link_key(
        &self,
        visitor: &Visitor,
        upstream: &str,
        key: &str,
    ) -> Result<(), Trouble> {
        let ((route, linking), key) = (self.linkable(visitor, upstream)?, key.trim());
        let usable = (1..=LONGEST_KEY).contains(&key.len())
            && key.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if !usable || !matches!(linking, Linking::ApiKey(_)) {
            return Err(Trouble::invalid(
                "invalid_request",
                "That is not a key. Go back, and paste it on one line.",
            ));
        }
        let tokens = Tokens {
            access: key.to_owned().into(),
            refresh: None,
            id_token: None,
            obtained: Timestamp::now(),
            expires: None,
        };
        self.keep_connection(visitor, route, tokens, None).await
    }

    pub async fn begin_link(
        &self,
        visitor: &Visitor,
        upstream: &str,
    ) -> Result<Departure, Trouble> {
        let (route, Linking::OAuth(settings)) = self.linkable(visitor, upstream)? else {
            return Err(Trouble::invalid("invalid_request", "It takes a key."));
        };
        let (authority, client) = self
            .upstream_authority(upstream, route.upstream.settings().address(), settings)
            .await?;
        let origin = Origin {
            token_url: authority.token.url.expose().into(),
            resource: authority.resource.clone(),
            client,
        };
        let purpose = Purpose { person: visitor.person.clone(), upstream: upstream.into(), origin };
        // OpenID providers give no refresh token without this.
        let offline =
            authority.scope.as_ref().is_some_and(|scope| scope.contains("offline_access"))
                && settings.scope.is_none();
        let given = settings.parameters.iter().map(|(key, value)| (&**key, &**value));
        self.depart(
            &authority,
            purpose,
            false,
            &given.chain(offline.then_some(("prompt", "consent"))).collect::<Vec<_>>(),
        )
    }

    pub async fn finish_link(
        &self,
        visitor: &Visitor,
        upstream: &str,
        callback: &Callback,
    ) -> Result<(), Trouble> {
        let ((route, _), trip) =
            (self.linkable(visitor, upstream)?, self.trip::<Purpose>(callback)?);
        let Purpose { person, upstream: meant, origin } = &trip.purpose;
        let refresher =
            origin.refresher(route).filter(|_| *person == visitor.person && meant == upstream);
        let refresher = refresher.ok_or_else(|| {
            Trouble::forbidden(
                "another_persons_link",
                "This was begun for somebody or something else, so nothing was linked.",
            )
        })?;

        let tokens = self.arrive(&trip, &refresher, callback).await?;
        self.keep_connection(
            visitor,
            route,
            Tokens { id_token: None, ..tokens },
            Some(origin.clone()),
        )
        .await
    }

    async fn keep_connection(
        &self,
        visitor: &Visitor,
        route: &Route,
        tokens: Tokens,
        origin: Option<Origin>,
    ) -> Result<(), Trouble> {
        let (person, connection) =
            (&visitor.person, Connection { tokens, linked: Timestamp::now(), origin });
        record(&self.log, &visitor.identity, "linked", route.name()).await?;
        self.vault
            .put(route.connection_id(person), Some(person), &connection, Timestamp::MAX)
            .await?;
        self.touch(person).await
    }

    pub async fn unlink(&self, visitor: &Visitor, upstream: &str) -> Result<(), Trouble> {
        self.vault
            .remove::<Connection>(
                &self.linkable(visitor, upstream)?.0.connection_id(&visitor.person),
            )
            .await?;
        self.touch(&visitor.person).await?;
        Ok(record(&self.log, &visitor.identity, "unlinked", upstream).await?)
    }

    pub async fn agree(&self, visitor: &Visitor, minter: &str) -> Result<(), Trouble> {
        if !self.minters.iter().any(|known| known.name == minter) {
            return Err(Trouble::invalid("not_found", "There is no such dispatcher."));
        }
        record(&self.log, &visitor.identity, "agreed", minter).await?;
        self.vault
            .put(
                visitor.person.id(&[minter]),
                Some(&visitor.person),
                &Agreement(minter.into()),
                Timestamp::MAX,
            )
            .await?;
        self.touch(&visitor.person).await
    }

    pub async fn withdraw(&self, visitor: &Visitor, minter: &str) -> Result<(), Trouble> {
        if self.vault.remove::<Agreement>(&visitor.person.id(&[minter])).await? {
            self.touch(&visitor.person).await?;
            record(&self.log, &visitor.identity, "withdrew", minter).await?;
        }
        Ok(())
    }
}
