use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use perpro_core::{Credential, Secret};
use perpro_http::Address;

use crate::Builtin;

pub struct Settings {
    pub name: String,
    pub transport: Transport,
    pub timeout: Duration,
    /// After this long unused, a session ends and its process stops.
    pub idle_timeout: Duration,
    /// Whether every caller presents the same credential, or none.
    pub common_credential: bool,
    /// Whether the server may ask for a client's roots outside a call.
    pub trust_roots: bool,
    pub result_bytes: usize,
    /// What the server is given besides its credential, and must not hand back.
    pub secrets: Vec<Secret>,
}

pub enum Transport {
    Http(Endpoint),
    Stdio(Command),
    Builtin(Arc<dyn Builtin>),
}

pub struct Endpoint {
    pub address: Arc<Address>,
    pub headers: HeaderMap,
}

pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<Secret>,
    pub env: Vec<(String, Secret)>,
    pub cwd: PathBuf,
    pub home: Home,

    pub max_processes: usize,
    /// One process serves every owner.
    pub shared: bool,
}

pub enum Home {
    /// A folder below this one for each subject and workspace.
    Private(PathBuf),
    /// The gateway's own.
    Inherited,
    /// The child runs as this account, in a folder of its own that ends with it.
    Of(Account),
}

#[derive(Clone, Copy)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    pub fn named(name: &str) -> Option<Self> {
        let user = nix::unistd::User::from_name(name).ok()??;
        Some(Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }
}

impl Settings {
    pub fn command(&self) -> Option<&Command> {
        match &self.transport {
            Transport::Stdio(command) => Some(command),
            _ => None,
        }
    }

    pub fn address(&self) -> Option<&Address> {
        match &self.transport {
            Transport::Http(endpoint) => Some(&endpoint.address),
            _ => None,
        }
    }

    pub fn builtin(&self) -> Option<&Arc<dyn Builtin>> {
        match &self.transport {
            Transport::Builtin(builtin) => Some(builtin),
            _ => None,
        }
    }

    /// Names what the upstream's name stands for now.
    pub fn server(&self) -> String {
        self.address()
            .map(Address::origin)
            .or_else(|| Some(self.builtin()?.server()))
            .unwrap_or_default()
    }

    pub(crate) fn secrets_with<'a>(
        &'a self,
        credential: Option<&'a Credential>,
    ) -> impl Iterator<Item = &'a Secret> {
        self.secrets
            .iter()
            .chain(credential.into_iter().flat_map(|credential| credential.material.secrets()))
    }

    pub(crate) fn shares_process(&self) -> bool {
        self.command().is_some_and(|command| command.shared)
    }
}
