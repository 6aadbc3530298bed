//! The configuration. docs/configuration.md describes every setting.

mod approvals;
mod credentials;
mod dispatch;
mod issuers;
mod listener;
mod people;
mod rules;
mod running;
mod tests;
mod upstreams;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use etcetera::BaseStrategy;
use perpro_core::{Access, LOCAL, Limits, Name, Printable, Qualified, SEPARATOR, Secret};
use perpro_identity::{DeploymentToken, IssuerSettings, Profile};
use perpro_policy::{Patterns, Policy, Target, TargetKind};
pub use perpro_settings::Problem;
use perpro_settings::{Field, Notes, suggest};
use perpro_store::{PostgresUrl, Store};

pub use crate::{ConfigError, Source};
pub(crate) use dispatch::DEPLOYMENT_VARIABLES;
pub use listener::{Listener, Tls};
pub use running::Running;
pub use tests::Test;
pub use upstreams::UpstreamConfig;

use crate::StartError;
use crate::gates::Allowance;
use crate::people::Login;
use crate::tokens::Minter;

pub(crate) const TOP_KEYS: [&str; 25] = [
    "store",
    "admin_listen",
    "drain",
    "ca_file",
    "otlp",
    "listen",
    "public_url",
    "tls",
    "allowed_hosts",
    "allowed_origins",
    "state_dir",
    "threads",
    "workspaces",
    "limits",
    "evidence",
    "issuers",
    "upstreams",
    "views",
    "rules",
    "tests",
    "approvals",
    "minters",
    "operations",
    "master_key",
    "internal_client_hosts",
];

/// What can be known without any secret. Commands that only touch stored state read no more.
pub struct Outline {
    pub state_dir: PathBuf,
    /// A secret, so only those who open it hear what is wrong with it.
    store: Result<Option<PostgresUrl>, Vec<Problem>>,
    pub evidence: perpro_evidence::Settings,
    pub workspaces: Vec<Name>,
    /// With `local`.
    pub issuers: Vec<String>,
    pub issuers_give_contexts: bool,
    /// The issuers at which people can sign in.
    pub logins: Vec<String>,
    pub upstreams: Vec<UpstreamOutline>,
    pub policy: Policy,
    /// The groups that see all of their workspace's evidence.
    pub auditors: Vec<Qualified>,
    pub approvals_kept: Duration,
}

#[derive(Clone)]
pub struct UpstreamOutline {
    pub name: String,
    pub read_only: Patterns,
    pub trust_hints: bool,
    pub pin: bool,
}

pub struct Config {
    pub outline: Outline,
    pub listener: Listener,
    pub threads: Option<usize>,
    pub limits: Limits,
    pub issuers: Vec<IssuerSettings>,
    pub embedded: Vec<Profile>,
    pub running: Running,
    pub(crate) per_caller: Allowance,
    pub upstreams: Vec<UpstreamConfig>,
    pub views: Vec<(String, Patterns)>,
    pub approvals: crate::approvals::Settings,
    pub tests: Vec<Test>,
    pub minters: Vec<Minter>,
    pub logins: Vec<Login>,
    /// The first encrypts.
    pub master_keys: Vec<Secret>,
    pub internal_client_hosts: Vec<String>,
    /// By issuer.
    pub job_tokens: BTreeMap<String, Duration>,
    pub deployments: Vec<DeploymentToken>,
    pub operations_kept: Duration,
    /// Likely mistakes that are safe to run with.
    pub warnings: Vec<Problem>,
}

/// With the warnings.
type Checked<T> = Result<(T, Vec<Problem>), ConfigError>;

fn checked<T>(source: &Source, read: impl FnOnce(&Field<'_>) -> T) -> Checked<T> {
    let notes = Notes::default();
    let read = read(Field::root(&source.tree, &notes).only(&TOP_KEYS));
    let problems = notes.problems.into_inner();
    if problems.is_empty() {
        Ok((read, notes.warnings.into_inner()))
    } else {
        Err(ConfigError(problems))
    }
}

fn section<'a>(root: &Field<'a>, key: &str) -> Vec<(&'a str, Field<'a>)> {
    root.get(key).map(|section| section.entries()).unwrap_or_default()
}

fn name(field: &Field<'_>) -> Option<Name> {
    Name::new(field.text()?).map_or_else(|error| field.reject(error, "write a plain name"), Some)
}

fn patterns(field: &Field<'_>, texts: Vec<String>) -> Option<Patterns> {
    Patterns::new(texts).map_or_else(
        |error| field.reject(error, "write names, with * for any run of characters"),
        Some,
    )
}

impl Outline {
    pub fn load(source: &Source) -> Result<Self, ConfigError> {
        checked(source, |root| {
            Self::read(root, &section(root, "issuers"), &section(root, "upstreams"))
        })
        .map(|(outline, _)| outline)
    }

    /// With its tests, and the likely mistakes in its rules.
    pub fn load_with_tests(source: &Source) -> Checked<(Self, Vec<Test>)> {
        checked(source, |root| {
            let outline = Self::read(root, &section(root, "issuers"), &section(root, "upstreams"));
            let tests = tests::read(root, &outline);
            (outline, tests)
        })
    }

    fn read(
        root: &Field<'_>,
        issuers: &[(&str, Field<'_>)],
        upstreams: &[(&str, Field<'_>)],
    ) -> Self {
        let state_dir =
            root.get("state_dir").map_or_else(|| default_state_dir(root), |field| field.path());
        let evidence = root.get("evidence");
        let table = evidence
            .as_ref()
            .map(|table| table.only(&["rotate_bytes", "auditors", "keep", "stdout"]));
        let settings = perpro_evidence::Settings {
            rotate_bytes: table
                .and_then(|table| table.number("rotate_bytes", 1024..=1 << 30))
                .unwrap_or(64 << 20) as u64,
            keep: table.and_then(|table| {
                table.duration_within(
                    "keep",
                    Duration::from_secs(1)..=Duration::from_hours(24 * 36_600),
                )
            }),
            stdout: false,
        };
        let workspaces = root.get("workspaces").and_then(|field| field.list(name));
        let workspaces = workspaces.unwrap_or_else(|| vec![Name::default_workspace()]);
        let logins = issuers
            .iter()
            .filter(|(_, issuer)| issuer.get("login").is_some())
            .map(|(name, _)| (*name).to_owned())
            .collect();
        let issuers_give_contexts = issuers.iter().any(|(_, issuer)| {
            issuer.get("claims").and_then(|claims| claims.get("context")).is_some()
        });
        let issuers: Vec<_> =
            issuers.iter().map(|(name, _)| *name).chain([LOCAL]).map(String::from).collect();
        let upstreams: Vec<_> =
            upstreams.iter().map(|(name, field)| upstreams::outline(name, field)).collect();
        let known =
            rules::Known { workspaces: &workspaces, issuers: &issuers, upstreams: &upstreams };
        let policy = rules::read(root, &known);
        let auditors = evidence.and_then(|evidence| {
            evidence.get("auditors")?.list(|group| rules::group(group, &known))
        });
        let notes = Notes::default();
        let store = running::store(&Field::root(root.value, &notes));
        let problems = notes.problems.into_inner();
        Self {
            state_dir: state_dir.unwrap_or_default(),
            store: if problems.is_empty() { Ok(store) } else { Err(problems) },
            evidence: settings,
            workspaces,
            issuers,
            issuers_give_contexts,
            logins,
            upstreams,
            policy,
            auditors: auditors.unwrap_or_default(),
            approvals_kept: approvals::kept(root),
        }
    }

    pub async fn open_store(&self) -> Result<Store, StartError> {
        Ok(Store::open(&self.state_dir, self.store.clone().map_err(ConfigError)?.as_ref()).await?)
    }

    pub fn has_store(&self) -> bool {
        !matches!(self.store, Ok(None)) || Store::exists(&self.state_dir)
    }

    /// A name as an operator types it. One without an issuer is the gateway's own.
    pub fn qualify(&self, text: &str) -> Result<Qualified, String> {
        let (issuer, id) = text.split_once(':').unwrap_or((LOCAL, text));
        if !self.issuers.iter().any(|known| known == issuer) {
            return Err(format!(
                "there is no issuer `{issuer}`; {}",
                suggest(issuer, self.issuers.iter().map(String::as_str))
            ));
        }
        Qualified::new(issuer, id).map_err(|error| error.to_string())
    }

    /// What `upstream__name` names. Without `access`, a tool's is what `read_only` makes it.
    pub fn target(
        &self,
        kind: TargetKind,
        full: &str,
        access: Option<Access>,
    ) -> Result<Target, String> {
        let split = full.split_once(SEPARATOR).and_then(|(upstream, name)| {
            Some((self.upstreams.iter().find(|known| known.name == upstream)?, name))
        });
        let (upstream, name) = split.ok_or_else(|| {
            let known: Vec<_> =
                self.upstreams.iter().map(|upstream| format!("{}__", upstream.name)).collect();
            format!(
                "`{}` names no upstream; start it with one of: {}",
                Printable(full),
                known.join(", ")
            )
        })?;
        match kind {
            TargetKind::Tool => Ok(Target::tool(
                &upstream.name,
                name,
                access.unwrap_or(upstream.access(name, (false, true))),
            )),
            TargetKind::Prompt => Ok(Target::prompt(&upstream.name, name)),
            TargetKind::Resource => Target::resource(&upstream.name, name)
                .ok_or_else(|| "a URI with a dot segment is always refused".into()),
        }
    }

    /// The named workspace, or the only one that could be meant.
    pub fn workspace(&self, text: Option<&str>) -> Result<Name, String> {
        let wanted = match (text, self.workspaces.as_slice()) {
            (None, [only]) => return Ok(only.clone()),
            _ => text.unwrap_or("default"),
        };
        let found = self.workspaces.iter().find(|workspace| workspace.as_str() == wanted).cloned();
        found.ok_or_else(|| {
            format!(
                "there is no workspace `{wanted}`; {}",
                suggest(wanted, self.workspaces.iter().map(Name::as_str))
            )
        })
    }
}

/// What a command needs that works with people's records. It reads no other secret.
pub struct Keyring {
    pub outline: Outline,
    pub public_url: String,
    pub master_keys: Vec<Secret>,
}

impl Keyring {
    pub fn load(source: &Source) -> Result<Self, ConfigError> {
        let (outline, read) = (Outline::load(source)?, |root: &Field<'_>| {
            (listener::public_url_only(root), people::master_keys(root))
        });
        let ((public_url, master_keys), _) = checked(source, read)?;
        Ok(Self { outline, public_url, master_keys })
    }
}

impl UpstreamOutline {
    /// `hints` are the tool's `readOnlyHint` and `destructiveHint`.
    pub fn access(&self, tool: &str, (read_only, destructive): (bool, bool)) -> Access {
        if self.read_only.matches(tool) || (self.trust_hints && read_only) {
            Access::Read
        } else if self.trust_hints && !destructive {
            Access::Write
        } else {
            Access::Destructive
        }
    }
}

impl Config {
    pub fn load(source: &Source) -> Result<Self, ConfigError> {
        let (config, warnings) = checked(source, |root| Self::read(root, &source.plugins))?;
        let deployments = dispatch::deployments(&source.deployment_tokens, &config.outline)?;
        Ok(Self { warnings, deployments, ..config })
    }

    fn read(root: &Field<'_>, plugins: &crate::source::Plugins) -> Self {
        let (issuers, upstreams) = (section(root, "issuers"), section(root, "upstreams"));
        let (outline, limits) = (Outline::read(root, &issuers, &upstreams), limits(root));
        let view = |(name, view): (&str, Field<'_>)| {
            view.label(name);
            if outline.upstreams.iter().any(|upstream| upstream.name == name) {
                view.complain("an upstream has the same name", "rename the view");
            }
            let tools = view
                .only(&["tools"])
                .need("tools", r#"list its tools, like ["tracker__search_*"]"#)?;
            let Outline { workspaces, issuers, upstreams, .. } = &outline;
            Some((
                name.to_owned(),
                rules::tools_of_view(&tools, &rules::Known { workspaces, issuers, upstreams })?,
            ))
        };
        let job_token = |(name, issuer): &(&str, Field<'_>)| {
            Some(((*name).to_owned(), issuer.duration("job_token", Duration::from_secs(1))?))
        };
        let kept = root
            .get("operations")
            .and_then(|table| table.only(&["keep"]).duration("keep", Duration::from_secs(1)));
        let (described, running) = (upstreams.iter().zip(&outline.upstreams), running::read(root));
        let surroundings =
            upstreams::Surroundings { outline: &outline, limits, plugins, http: &running.http };
        let (embedded, outside): (Vec<_>, Vec<_>) =
            issuers.iter().cloned().partition(|(_, issuer)| issuer.flag("embedded"));
        Self {
            listener: listener::read(root),
            threads: root.number("threads", 1..=1024),
            limits,
            issuers: issuers::read(&outside, &outline.workspaces),
            embedded: embedded
                .iter()
                .filter_map(|(name, field)| issuers::embedded(name, field, &outline.workspaces))
                .collect(),
            per_caller: Allowance::read(root.get("limits").as_ref(), 1024),
            upstreams: described
                .filter_map(|((_, field), own)| upstreams::read(field, own, &surroundings))
                .collect(),
            views: section(root, "views").into_iter().filter_map(view).collect(),
            approvals: approvals::read(root, outline.approvals_kept),
            tests: tests::read(root, &outline),
            minters: dispatch::minters(root, &outline),
            logins: issuers.iter().filter_map(people::login).collect(),
            master_keys: people::master_keys(root),
            internal_client_hosts: root
                .get("internal_client_hosts")
                .and_then(|hosts| hosts.list(Field::string))
                .unwrap_or_default(),
            job_tokens: issuers.iter().filter_map(job_token).collect(),
            deployments: Vec::new(),
            operations_kept: kept.unwrap_or(Duration::from_secs(24 * 3600)),
            warnings: Vec::new(),
            outline,
            running,
        }
    }
}

fn limits(root: &Field<'_>) -> Limits {
    let mut limits = Limits::CEILING;
    let Some(table) = root.get("limits") else { return limits };
    let Limits { token_bytes, actors, request_bytes, result_bytes, json_depth, tools } =
        &mut limits;
    let settings = [
        ("token_bytes", token_bytes),
        ("actors", actors),
        ("request_bytes", request_bytes),
        ("result_bytes", result_bytes),
        ("json_depth", json_depth),
        ("tools", tools),
    ];
    table.only(&[settings.each_ref().map(|(key, _)| *key).as_slice(), &Allowance::KEYS].concat());
    for (key, limit) in settings {
        *limit = table.number(key, 1..=*limit).unwrap_or(*limit);
    }
    limits
}

fn default_state_dir(root: &Field<'_>) -> Option<PathBuf> {
    let dirs = etcetera::choose_base_strategy().ok();
    let dir = dirs.map(|dirs| dirs.state_dir().unwrap_or_else(|| dirs.data_dir()).join("perpro"));
    dir.or_else(|| root.reject("this user has no home for perpro's state", "set state_dir"))
}
