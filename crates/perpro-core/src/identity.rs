use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Digest, LOCAL, Mandate, Name, Qualified};

/// Whose authority is used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    /// A person or an agent.
    Subject(Qualified),
    /// No person. `key` tells one value of its token from the next.
    Deployment {
        /// Whether it may only read.
        read_only: bool,
        #[doc(hidden)]
        key: String,
    },
    /// A gateway that reads a tool server's catalog for its operator. Only a tool server sees this.
    Gateway,
}

impl Principal {
    /// The subject, or the name of the credential. Only a subject has a colon.
    pub fn name(&self) -> &str {
        match self {
            Self::Subject(subject) => subject.as_str(),
            Self::Gateway => "perpro",
            Self::Deployment { read_only: false, .. } => "PERPRO_TOKEN",
            Self::Deployment { read_only: true, .. } => "PERPRO_READ_TOKEN",
        }
    }
}

/// Who asks. Plain data that proves nothing: the gateway acts only for a verified `Caller`.
///
/// Minted tokens are stored in this form, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// Whose authority is used.
    pub principal: Principal,
    /// For display only.
    pub name: Option<String>,
    /// Outermost first.
    pub actors: Vec<Qualified>,
    /// The OAuth client that presented the token.
    pub client: Option<Qualified>,
    /// The tenant.
    pub workspace: Name,
    /// The piece of work, such as a ticket.
    pub context: Option<Name>,
    /// The subject's.
    pub groups: Vec<Qualified>,
    /// The token's.
    pub scopes: Vec<String>,
    /// The issuer's claims, as the text of a JSON object.
    pub claims: Box<str>,
    /// The dispatcher that minted it, or an ancestor of it.
    pub minter: Option<String>,
    /// Its own, apart from its ancestors'.
    pub mandate: Option<Arc<Mandate>>,
    /// Who delegated to it.
    pub parent: Option<Arc<Identity>>,
}

impl Identity {
    /// A subject in a workspace, and nothing more.
    pub fn new(subject: Qualified, workspace: Name) -> Self {
        Self::of(Principal::Subject(subject), workspace)
    }

    /// Like [`Self::new`], for any principal.
    pub fn of(principal: Principal, workspace: Name) -> Self {
        let (name, actors, client, context, groups, scopes, minter, mandate, parent) =
            Default::default();
        Self {
            principal,
            name,
            actors,
            client,
            workspace,
            context,
            groups,
            scopes,
            claims: "{}".into(),
            minter,
            mandate,
            parent,
        }
    }

    /// `None` for a deployment token.
    pub fn subject(&self) -> Option<&Qualified> {
        match &self.principal {
            Principal::Subject(subject) => Some(subject),
            _ => None,
        }
    }

    /// The name of the subject's issuer.
    pub fn issuer(&self) -> Option<&str> {
        self.subject().map(Qualified::issuer)
    }

    /// Itself, then its ancestors.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |identity| identity.parent.as_deref())
    }

    /// Whether the gateway gave it to a client, or to an ancestor, when its subject signed in.
    pub fn is_signed_in(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.issuer() == LOCAL)
    }

    /// Whether it stems from a bearer token of an issuer's.
    pub fn is_from_issuer(&self) -> bool {
        &*self.claims != "{}" && !self.is_signed_in()
    }

    /// All that bind it, nearest first.
    pub fn mandates(&self) -> impl Iterator<Item = &Mandate> {
        self.lineage().filter_map(|identity| identity.mandate.as_deref())
    }

    /// The nearest that is stated.
    pub fn objective(&self) -> Option<&str> {
        self.mandates().find_map(|mandate| mandate.terms.objective.as_deref())
    }

    /// Whose sessions, processes and handles it may use.
    pub fn owner(&self) -> Owner {
        self.owner_under(self.mandates().next())
    }

    /// With no mandate, it is the same for a job whose token is minted again.
    pub fn owner_under(&self, mandate: Option<&Mandate>) -> Owner {
        // No name is empty, so the empty string can stand for "absent".
        let fixed = [
            self.principal.name(),
            self.client.as_ref().map_or("", Qualified::as_str),
            self.workspace.as_str(),
            self.context.as_ref().map_or("", Name::as_str),
            mandate.map_or("", |mandate| &mandate.id),
            self.minter.as_deref().unwrap_or_default(),
        ];
        Owner(Digest::of_parts(fixed.into_iter().chain(self.actors.iter().map(Qualified::as_str))))
    }
}

/// Subject, actors, client, workspace, context and mandate as one key. It survives a token's renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(Digest);

impl Owner {
    /// The same for the same owner, in any process.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}
