use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use perpro_core::{Credential, Material};
use tempfile::TempDir;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use crate::{Command, Home};

/// Leads the child's process group, and kills all of it when its input closes. The system closes
/// that pipe however the gateway ends, `kill -9` included.
const GUARD: &str = "trap '' TERM; read -r line; kill -s KILL 0";
const GRACE: Duration = Duration::from_secs(1);

/// Besides `LC_*`. Proxy variables count in either case.
const INHERITED: [&str; 14] = [
    "PATH",
    "LANG",
    "LANGUAGE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
];

pub(crate) struct Process {
    child: Child,
    guard: Child,
    group: Pid,
    _home: Option<TempDir>,
}

fn inherited((name, _): &(OsString, OsString)) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    name.starts_with("LC_") || INHERITED.contains(&name.as_str())
}

fn variables(credential: &Credential) -> Vec<(&str, &str)> {
    match &credential.material {
        Material::Token(token) => {
            credential.place.iter().map(|name| (&**name, token.expose())).collect()
        }
        Material::Certificate(_) => Vec::new(),
        Material::Aws(keys) => vec![
            ("AWS_ACCESS_KEY_ID", keys.id.expose()),
            ("AWS_SECRET_ACCESS_KEY", keys.key.expose()),
            ("AWS_SESSION_TOKEN", keys.session.expose()),
            ("AWS_REGION", &keys.region),
        ],
    }
}

impl Process {
    /// `home` names the child's folder, if it gets a private one.
    pub(crate) fn start(
        command: &Command,
        home: &str,
        credential: Option<&Credential>,
    ) -> io::Result<Self> {
        let mut child = tokio::process::Command::new(&command.program);
        child
            .args(command.arguments.iter().map(perpro_core::Secret::expose))
            .current_dir(&command.cwd);
        child.env_clear().envs(std::env::vars_os().filter(inherited));
        let mut temporary = None;
        match &command.home {
            Home::Inherited => {
                child.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
            }
            Home::Private(homes) => {
                DirBuilder::new().recursive(true).mode(0o700).create(homes.join(home))?;
                child.env("HOME", homes.join(home));
            }
            Home::Of(account) => {
                let private = std::fs::Permissions::from_mode(0o700);
                let home =
                    temporary.insert(tempfile::Builder::new().permissions(private).tempdir()?);
                std::os::unix::fs::chown(home.path(), Some(account.uid), Some(account.gid))?;
                child.env("HOME", home.path()).uid(account.uid).gid(account.gid);
            }
        }
        child.envs(command.env.iter().map(|(name, value)| (name, value.expose())));
        child.envs(credential.into_iter().flat_map(variables));

        let mut guard = tokio::process::Command::new("/bin/sh");
        guard.args(["-c", GUARD]).env_clear().process_group(0);
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = guard.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
        child
            .process_group(group)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Ok(Self { child: child.spawn()?, guard, group: Pid::from_raw(group), _home: temporary })
    }

    pub(super) fn pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        Some((self.child.stdin.take()?, self.child.stdout.take()?, self.child.stderr.take()?))
    }

    pub(super) async fn exited(&mut self) {
        let _ = self.child.wait().await;
    }

    pub(super) fn kill(&mut self) {
        // The guard is not reaped yet, so the group's number is still ours.
        let _ = killpg(self.group, Signal::SIGKILL);
        let _ = self.child.start_kill();
    }

    /// Waits, asks, then kills, and says how the child ended.
    pub(super) async fn stop(mut self) -> String {
        if tokio::time::timeout(GRACE, self.exited()).await.is_err() {
            let _ = killpg(self.group, Signal::SIGTERM);
            let _ = tokio::time::timeout(GRACE, self.exited()).await;
        }
        self.kill();
        let _ = self.guard.wait().await;
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}
