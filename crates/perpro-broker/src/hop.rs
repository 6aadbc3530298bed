//! What a kind of hop must provide.

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use perpro_core::{Identity, Material, Qualified, Secret};
use perpro_http::Client;

use crate::Failure;

/// What passes from one place in a chain to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Nothing,
    /// Only a token service may be given it.
    CallersToken,
    Assertion,
    Token,
    /// An ID-JAG, which must be redeemed.
    Grant,
    AwsKeys,
    Certificate,
}

/// What AWS keys for a caller in this workspace are held to.
pub type SessionPolicy = std::sync::Arc<dyn Fn(&perpro_core::Name) -> String + Send + Sync>;

impl Form {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::CallersToken => "the caller's own token",
            Self::Assertion => "the gateway's assertion",
            Self::Token => "a token",
            Self::Grant => "an ID-JAG",
            Self::AwsKeys => "AWS keys",
            Self::Certificate => "a certificate",
        }
    }
}

/// Whose account a hop leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Account {
    /// That of the token that it is given.
    Unchanged,
    Own,
    Shared,
}

pub(crate) struct Mapping {
    pub(crate) subject: Qualified,
    pub(crate) name: String,
    pub(crate) account: Account,
}

pub(crate) struct Input<'a> {
    pub(crate) http: &'a Client,
    /// Absent only for a hop that takes [`Form::Nothing`].
    pub(crate) token: Option<&'a str>,
    /// Absent if the credential is for everybody.
    pub(crate) caller: Option<&'a Identity>,
    /// Nothing that it issues will be used after this.
    pub(crate) needed_until: Timestamp,
}

pub struct Issued {
    pub material: Material,
    pub expires: Option<Timestamp>,
    pub scope: Option<String>,
}

pub(crate) type Exchange<'a> = BoxFuture<'a, Result<Issued, Failure>>;

pub(crate) trait Hop: Send + Sync {
    fn takes(&self, form: Form) -> bool {
        matches!(form, Form::CallersToken | Form::Assertion | Form::Token)
    }

    fn yields(&self) -> Form {
        Form::Token
    }

    /// For the evidence.
    fn audience(&self) -> &str;

    /// What it asks for.
    fn scope(&self) -> Option<&str> {
        None
    }

    /// Runs on every call, before any hop of the chain is made. It must fail without a caller if
    /// the hop needs one.
    fn account(&self, _caller: Option<&Identity>) -> Result<Account, Failure> {
        Ok(Account::Unchanged)
    }

    /// The weakest that it leads any caller to.
    fn general_account(&self) -> Account {
        Account::Unchanged
    }

    /// The accounts that it maps subjects to, to be marked if several subjects have one.
    fn mappings(&mut self) -> Vec<&mut Mapping> {
        Vec::new()
    }

    /// False if it cannot hold what it issues to this.
    fn confine(&mut self, _policy: SessionPolicy) -> bool {
        false
    }

    /// What it sends besides its input, and must not come back.
    fn secrets(&self) -> Vec<Secret> {
        Vec::new()
    }

    fn exchange<'a>(&'a self, input: Input<'a>) -> Exchange<'a>;
}
