//! The console's sessions. No bearer token opens one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use perpro_core::{Digest, Identity, Secret};
use perpro_evidence::{Asker, Durability, Kind, Log, Record};
use serde::{Deserialize, Serialize};

use super::sign_in::SignIn;
use super::{Trouble, record};
use crate::Engine;
use crate::tokens::{TokenError, from_now, new_secret};
use crate::vault::{Person, Stored, Vault};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(8 * 3600);
const LINK_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub(super) struct Session(pub(super) Identity);

impl Stored for Session {
    const KIND: &'static str = "session";
}

#[derive(Serialize, Deserialize)]
struct Link(Identity);

impl Stored for Link {
    const KIND: &'static str = "link";
}

/// A person whose browser has a session.
pub struct Visitor {
    pub identity: Identity,
    /// Each form carries it, to show that it came from one of the console's own pages.
    pub form_key: String,
    pub(crate) person: Person,
    id: String,
}

fn id_of(secret: &str) -> String {
    Digest::of(secret.as_bytes()).to_string()
}

async fn put<T: Stored>(
    vault: &Vault,
    identity: &Identity,
    value: &T,
    lifetime: Duration,
) -> Result<Secret, TokenError> {
    let secret = new_secret("")?;
    vault
        .put(id_of(secret.expose()), Person::of(identity).as_ref(), value, from_now(lifetime))
        .await?;
    Ok(secret)
}

/// A link that opens one session.
pub(crate) async fn make_link(
    vault: &Vault,
    log: &Log,
    identity: &Identity,
    operator: &str,
    public_url: &str,
) -> Result<Secret, TokenError> {
    let record = Record {
        kind: Kind::Account,
        asker: Asker::of(identity),
        cause: Some("link_made"),
        operator: Some(operator),
        ..Record::default()
    };
    log.append(&record, Durability::Disk).await?;
    let code = put(vault, identity, &Link(identity.clone()), LINK_LIFETIME).await?;
    Ok(Secret::new(format!("{public_url}/console/enter?code={}", code.expose())))
}

impl Engine {
    /// For the one user of a gateway on stdio: a link that signs them in, and leads on to `page`.
    pub async fn link_to(&self, user: &Identity, page: &str) -> Result<Secret, TokenError> {
        let link = make_link(&self.vault, &self.log, user, "stdio", &self.public_url).await?;
        Ok(Secret::new(super::authority::with_query(
            link.expose(),
            [("next", page.strip_prefix(&self.public_url))],
        )))
    }

    pub async fn visitor(&self, cookie: Option<&str>) -> Result<Option<Visitor>, Trouble> {
        let Some(cookie) = cookie else { return Ok(None) };
        let session = self.vault.get::<Session>(&id_of(cookie)).await?;
        let identity = session
            .map(|found| found.value.0)
            .filter(|identity| self.verifier.has_workspace(&identity.workspace));
        let form_key = Digest::of_parts(["form", cookie]).to_string();
        Ok(identity.and_then(|identity| {
            Some(Visitor { person: Person::of(&identity)?, identity, form_key, id: id_of(cookie) })
        }))
    }

    /// Returns the cookie.
    pub(super) async fn open_session(
        &self,
        identity: &Identity,
        how: &str,
    ) -> Result<Secret, Trouble> {
        record(&self.log, identity, "signed_in", how).await?;
        Ok(put(&self.vault, identity, &Session(identity.clone()), SESSION_LIFETIME).await?)
    }

    /// Whom a link from `perpro console-link` is for.
    pub async fn link_holder(&self, code: &str) -> Result<Identity, Trouble> {
        self.vault.get::<Link>(&id_of(code)).await?.map(|link| link.value.0).ok_or_else(spent)
    }

    pub async fn enter(&self, code: &str) -> Result<Secret, Trouble> {
        let identity = self.link_holder(code).await?;
        match self.vault.remove::<Link>(&id_of(code)).await? {
            true => self.open_session(&identity, "by a link").await,
            false => Err(spent()),
        }
    }

    /// The visitor with their groups as the provider has them now, where it can be asked.
    pub(crate) async fn as_of_now(
        self: &Arc<Self>,
        visitor: &Visitor,
    ) -> Result<Identity, Trouble> {
        let sign_in = self.vault.get::<SignIn>(&visitor.person.id(&[])).await?;
        match sign_in.is_some_and(|found| found.value.tokens.refresh.is_some()) {
            true => Ok(self.recheck(&visitor.person, Timestamp::now()).await?.0),
            false => Ok(visitor.identity.clone()),
        }
    }

    pub async fn sign_out(&self, visitor: &Visitor) -> Result<(), Trouble> {
        self.vault.remove::<Session>(&visitor.id).await?;
        Ok(())
    }
}

fn spent() -> Trouble {
    Trouble::forbidden(
        "invalid_link",
        "This link has been used, or has expired. Ask for a new one.",
    )
}
