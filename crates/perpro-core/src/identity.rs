use crate::{Digest, Name, Qualified};

/// Who asks. Plain data that proves nothing: the gateway acts only for a verified `Caller`.
#[derive(Clone, Debug)]
pub struct Identity {
    pub subject: Qualified,
    /// For display only.
    pub name: Option<String>,
    /// Outermost first.
    pub actors: Vec<Qualified>,
    pub client: Option<Qualified>,
    pub workspace: Name,
    pub context: Option<Name>,
    pub groups: Vec<Qualified>,
    pub scopes: Vec<String>,
    /// The issuer's claims, as the text of a JSON object.
    pub claims: Box<str>,
}

impl Identity {
    /// A subject in a workspace, and nothing more.
    pub fn new(subject: Qualified, workspace: Name) -> Self {
        Self {
            subject,
            name: None,
            actors: Vec::new(),
            client: None,
            workspace,
            context: None,
            groups: Vec::new(),
            scopes: Vec::new(),
            claims: "{}".into(),
        }
    }

    pub fn owner(&self) -> Owner {
        // No name is empty, so the empty string can stand for "absent".
        let fixed = [
            self.subject.as_str(),
            self.client.as_ref().map_or("", Qualified::as_str),
            self.workspace.as_str(),
            self.context.as_ref().map_or("", Name::as_str),
        ];
        Owner(Digest::of_parts(fixed.into_iter().chain(self.actors.iter().map(Qualified::as_str))))
    }
}

/// Subject, actors, client, workspace and context as one key. It survives a token's renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(Digest);

impl Owner {
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}
