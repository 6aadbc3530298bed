use std::sync::Arc;
use std::time::Duration;

use perpro_core::{Digest, Posture};
use perpro_identity::Caller;
use perpro_settings::LiveSecret;

use crate::hop::Account;
use crate::{Assertions, Cause, Certificates, Chain, Failure, Form, Roles};

/// Where a credential starts.
pub enum Start {
    Nothing,
    Shared(LiveSecret),
    Assertion(Assertions),
    /// With the issuers at which people can sign in.
    Caller(Vec<String>),
    /// With the upstream's name.
    Connection(String),
    Certificate(Certificates),
}

impl Start {
    pub fn form(&self) -> Form {
        match self {
            Self::Nothing => Form::Nothing,
            Self::Shared(_) | Self::Connection(_) => Form::Token,
            Self::Assertion(_) => Form::Assertion,
            Self::Caller(_) => Form::CallersToken,
            Self::Certificate(_) => Form::Certificate,
        }
    }
}

/// One way to an upstream's credential.
pub struct Source {
    /// Of the upstream and of all that is configured here.
    pub(crate) id: Digest,
    pub(crate) start: Start,
    pub(crate) chain: Option<Chain>,
    pub(crate) place: Option<Arc<str>>,
    /// The upstream's timeout.
    pub(crate) floor: Duration,
    /// With the name of the database server that they are at.
    pub(crate) roles: Option<(Roles, String)>,
    personal: bool,
}

impl Source {
    /// `None` if it would hand the caller's own token to the upstream.
    pub fn new(
        id: Digest,
        start: Start,
        chain: Option<Chain>,
        place: Option<Arc<str>>,
        floor: Duration,
    ) -> Option<Self> {
        let personal = !matches!(start, Start::Nothing | Start::Shared(_))
            || chain.as_ref().is_some_and(|chain| chain.account(None).is_err());
        (chain.is_some() || start.form() != Form::CallersToken).then_some(Self {
            id,
            start,
            chain,
            place,
            floor,
            roles: None,
            personal,
        })
    }

    pub fn with_roles(self, roles: Roles, server: String) -> Self {
        Self { roles: Some((roles, server)), ..self }
    }

    pub fn roles(&self) -> Option<&Roles> {
        self.roles.as_ref().map(|(roles, _)| roles)
    }

    /// Marks each account that several subjects are mapped to, in any of these.
    pub fn find_shared_accounts<'a>(sources: impl Iterator<Item = &'a mut Self>) {
        let hops = sources.flat_map(|source| &mut source.chain).flat_map(Chain::hops_mut);
        let mut mappings: Vec<_> = hops.flat_map(|hop| hop.mappings()).collect();
        mappings.sort_by(|a, b| a.name.cmp(&b.name));
        for alike in mappings.chunk_by_mut(|a, b| a.name == b.name) {
            if alike.array_windows().any(|[a, b]| a.subject != b.subject) {
                alike.iter_mut().for_each(|mapping| mapping.account = Account::Shared);
            }
        }
    }

    /// Whether it differs from caller to caller.
    pub fn is_personal(&self) -> bool {
        self.personal
    }

    pub fn has_hops(&self) -> bool {
        self.chain.is_some()
    }

    /// Whether nothing can be obtained without a caller.
    pub fn needs_caller(&self) -> bool {
        self.personal && (self.is_cached() || self.roles.is_some())
    }

    pub fn is_connection(&self) -> bool {
        matches!(self.start, Start::Connection(_))
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.has_hops() || self.is_connection()
    }

    /// Of each hop.
    pub fn audiences(&self) -> &[String] {
        self.chain.as_ref().map_or(&[], Chain::audiences)
    }

    pub fn audience(&self) -> Option<&str> {
        match (self.audiences().last(), &self.start) {
            (Some(last), _) => Some(last),
            (None, Start::Assertion(assertions)) => Some(assertions.audience()),
            (None, _) => None,
        }
    }

    /// The weakest that any caller gets.
    pub fn general_posture(&self) -> Posture {
        if self.roles().is_some_and(Roles::has_shared) {
            return Posture::Shared;
        }
        self.posture_in(self.chain.as_ref().map_or(Account::Unchanged, Chain::general_account))
    }

    /// Fails, with no network call, for a caller who can have no credential here.
    pub fn posture(&self, caller: Option<&Caller>) -> Result<Posture, Failure> {
        if self.personal && caller.is_some_and(|caller| caller.identity().subject().is_none()) {
            return Err(
                Cause::NoCredential.because("it needs a person, and a deployment token names none")
            );
        }
        if self.needs_caller() && caller.is_none() {
            return Err(Cause::NoCredential.because("its credential needs a caller"));
        }
        if let Some(roles) = self.roles()
            && roles.of(caller.map(Caller::identity))?.shared
        {
            return Ok(Posture::Shared);
        }
        let Some(chain) = &self.chain else { return Ok(self.posture_in(Account::Unchanged)) };
        if let (Start::Caller(logins), Some(caller)) =
            (&self.start, caller.filter(|caller| caller.issuers_token().is_none()))
        {
            // What was narrowed from one token must not start from another.
            let identity = caller.identity();
            if identity.is_from_issuer()
                || !logins.iter().any(|name| Some(&**name) == identity.issuer())
            {
                return Err(Cause::NoCredential
                    .because("the caller has no token from their issuer to exchange"));
            }
        }
        Ok(self.posture_in(chain.account(caller.map(Caller::identity))?))
    }

    fn posture_in(&self, account: Account) -> Posture {
        match (&self.start, account) {
            (_, Account::Shared) | (Start::Shared(_), Account::Unchanged) => Posture::Shared,
            (Start::Caller(_), _) => Posture::Delegated,
            (Start::Connection(_), _) => Posture::Connected,
            (Start::Assertion(_) | Start::Certificate(_), _) | (_, Account::Own) => {
                Posture::Asserted
            }
            (Start::Nothing, _) => Posture::None,
        }
    }

    /// Drops the assertions or certificates that have ended.
    pub fn tidy(&self) {
        match &self.start {
            Start::Assertion(assertions) => assertions.issued.tidy(),
            Start::Certificate(certificates) => certificates.issued.tidy(),
            _ => {}
        }
    }

    /// Reads a shared secret's file again, and says whether it changed. While the file is being
    /// replaced it may be missing, and the secret stays as it was.
    pub fn refresh(&self) -> bool {
        matches!(&self.start, Start::Shared(secret) if secret.refresh().unwrap_or(false))
    }
}
