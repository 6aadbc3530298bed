use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use perpro_core::{Digest, Limits, Secret};
use perpro_policy::Patterns;
use perpro_sources::{Bounds, KINDS, Needs, Setup};
use perpro_upstream::{Account, Command, Endpoint, Home, Settings, Transport};

use super::{Outline, UpstreamOutline, credentials};
use crate::gates::Allowance;
use crate::people::Linking;
use crate::source::Plugins;
use crate::sources::Sources;
use perpro_settings::Field;

const ANY_KEYS: [&str; 12] = [
    "builtin",
    "credential",
    "workspaces",
    "read_only",
    "trust_hints",
    "trust_roots",
    "pin",
    "record",
    "effect",
    "skip_schema",
    "timeout",
    "idle_timeout",
];
const HTTP_KEYS: [&str; 3] = ["url", "headers", "insecure_http"];
const STDIO_KEYS: [&str; 6] = ["command", "env", "cwd", "user", "max_processes", "shared_process"];
/// Besides `mcp-*`.
const OWN_HEADERS: [&str; 6] =
    ["host", "accept", "content-type", "content-length", "transfer-encoding", "connection"];

pub struct UpstreamConfig {
    pub outline: UpstreamOutline,
    pub settings: Settings,
    pub sources: Sources,
    pub linking: Option<Linking>,
    /// For the owner of its database.
    pub setups: Vec<Setup>,
    /// Arguments whose values go into the evidence.
    pub record: Vec<String>,
    /// The same, for the result of a write.
    pub effect: Vec<String>,
    pub skip_schema: Patterns,
    /// Whether listing uses each owner's own session, even when the gateway's would do.
    pub(crate) own_catalogs: bool,
    pub(crate) allowance: Allowance,
    /// Of all that it is built from. A reload keeps it, with its processes, if this is the same.
    pub(crate) fingerprint: Digest,
}

/// What an upstream depends on besides its own settings.
pub(super) struct Surroundings<'a> {
    pub(super) outline: &'a Outline,
    pub(super) limits: Limits,
    pub(super) plugins: &'a Plugins,
    pub(super) http: &'a perpro_http::Client,
}

impl UpstreamConfig {
    /// For a gateway with one user: the server gets their `HOME`, and only their process is started.
    pub fn belong_to_this_user(&mut self) {
        self.own_catalogs = true;
        if let Transport::Stdio(command) = &mut self.settings.transport
            && matches!(command.home, Home::Private(_))
        {
            command.home = Home::Inherited;
        }
    }
}

fn tool_names(upstream: &Field<'_>, key: &str) -> Patterns {
    let given = upstream.get(key).filter(|field| !field.items().is_empty());
    given.and_then(|field| super::patterns(&field, field.list(Field::string)?)).unwrap_or_default()
}

pub(super) fn outline(name: &str, field: &Field<'_>) -> UpstreamOutline {
    field
        .only(
            &[
                ANY_KEYS.as_slice(),
                &HTTP_KEYS,
                &STDIO_KEYS,
                &Allowance::KEYS,
                &KINDS.map(|(kind, _)| kind),
            ]
            .concat(),
        )
        .label(name);
    let reading = KINDS
        .iter()
        .find(|(kind, _)| field.get(kind).is_some())
        .and_then(|(_, tools)| Patterns::new(tools.iter().map(ToString::to_string).collect()).ok());
    UpstreamOutline {
        name: name.to_owned(),
        read_only: reading.unwrap_or_else(|| tool_names(field, "read_only")),
        trust_hints: field.flag("trust_hints"),
        pin: field.flag("pin"),
    }
}

pub(super) fn read(
    field: &Field<'_>,
    outline: &UpstreamOutline,
    surroundings: &Surroundings<'_>,
) -> Option<UpstreamConfig> {
    let Surroundings { outline: all, limits, plugins, http } = *surroundings;
    let around = format!(
        "{:?}",
        (&outline.name, &all.logins, limits.result_bytes, limits.tools, field.base())
    );
    let fingerprint = Digest::of_parts([field.fingerprint().as_bytes(), around.as_bytes()]);
    let timeout =
        field.duration("timeout", Duration::from_millis(1)).unwrap_or(Duration::from_secs(60));
    let (mut secrets, mut needs) = (Vec::new(), None);
    let given = ["url", "command", "builtin"]
        .into_iter()
        .chain(KINDS.map(|(kind, _)| kind))
        .filter_map(|kind| Some((kind, field.get(kind)?)));
    let (transport, audience) = match given.collect::<Vec<_>>().as_slice() {
        [("url", url)] => endpoint(field, url, &mut secrets).unzip(),
        [("command", words)] => {
            let home = Home::Private(all.state_dir.join("homes").join(&outline.name));
            (command(field, words, home, &mut secrets), Some(outline.name.clone()))
        }
        [("builtin", name)] => {
            field.forbid(
                &[HTTP_KEYS.as_slice(), &STDIO_KEYS].concat(),
                "it does not apply to in-process tools",
            );
            let found = plugins
                .tools
                .iter()
                .find(|(known, _)| name.any_text() == Some(known))
                .map(|(_, tools)| Transport::Builtin(tools.clone()));
            (
                found.or_else(|| {
                    name.reject(
                        "this program has no such tools",
                        "add them with Source::with_tools",
                    )
                }),
                Some(outline.name.clone()),
            )
        }
        [(kind, table)] => {
            field.forbid(
                &[
                    HTTP_KEYS.as_slice(),
                    &STDIO_KEYS,
                    &["read_only", "trust_hints", "trust_roots", "skip_schema"],
                ]
                .concat(),
                "it does not apply to a built-in source",
            );
            let bounds = Bounds {
                timeout,
                result_bytes: limits.result_bytes,
                workspaces: &all.workspaces,
                http,
            };
            let source = perpro_sources::read(kind, table, &bounds)?;
            needs = Some((source.needs, source.builtin.server()));
            (Some(Transport::Builtin(source.builtin)), Some(outline.name.clone()))
        }
        _ => (
            field.reject(
                "it needs exactly one of `url`, `command`, `postgres` and `s3`",
                "give an HTTP server a url, a stdio server a command",
            ),
            None,
        ),
    };
    let idle_timeout = field
        .duration("idle_timeout", Duration::from_millis(100))
        .unwrap_or(Duration::from_secs(600));
    let (record, skip_schema) = (
        field.get("record").and_then(|names| names.list(Field::string)),
        tool_names(field, "skip_schema"),
    );
    let upstream = credentials::Upstream {
        field,
        name: &outline.name,
        audience: audience.unwrap_or_default(),
        timeout,
        issuers: &all.issuers,
        logins: &all.logins,
        needs: needs.as_ref(),
        hops: &plugins.hops,
        fingerprint,
    };
    let (trust_roots, sources) = (field.flag("trust_roots"), upstream.sources()?);
    let settings = Settings {
        name: outline.name.clone(),
        transport: transport?,
        timeout,
        idle_timeout,
        common_credential: sources.are_common(),
        trust_roots,
        result_bytes: limits.result_bytes,
        secrets,
    };
    if settings.command().is_some_and(|command| command.shared) && !settings.common_credential {
        field.complain(
            "a shared process cannot hold each caller's own credential",
            "remove shared_process",
        );
    }
    let setup = |source: &perpro_broker::Source| match &needs {
        Some((Needs::Role { setup, .. }, _)) => {
            Some(setup(source.roles()?, !source.is_connection()))
        }
        _ => None,
    };
    Some(UpstreamConfig {
        setups: sources.iter().filter_map(|(_, source)| setup(source)).collect(),
        outline: outline.clone(),
        settings,
        sources,
        linking: upstream.linking(),
        record: record.unwrap_or_default(),
        effect: field.get("effect").and_then(|names| names.list(Field::string)).unwrap_or_default(),
        skip_schema,
        own_catalogs: false,
        allowance: Allowance::read(Some(field), 4096),
        fingerprint,
    })
}

pub(super) fn header_name(field: &Field<'_>, name: &str) -> Option<HeaderName> {
    match HeaderName::try_from(name) {
        Ok(name) if OWN_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-") => {
            field.reject("the gateway sets this header itself", "remove it")
        }
        Ok(name) => Some(name),
        Err(_) => field.reject("it is not a header name", "use letters, digits and hyphens"),
    }
}

/// A value under such a name is kept out of results even if it was not declared a secret.
fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "token", "secret", "password", "auth"].iter().any(|end| name.ends_with(end))
}

pub(super) fn headers(table: &Field<'_>, secrets: &mut Vec<Secret>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (key, field) in table.get("headers").map(|headers| headers.entries()).unwrap_or_default() {
        let Some((name, (text, secret))) = header_name(&field, key).zip(field.text_or_secret())
        else {
            continue;
        };
        match HeaderValue::from_str(text.expose()) {
            Ok(mut value) => {
                value.set_sensitive(secret);
                headers.insert(name, value);
            }
            Err(_) => field.complain(
                "it cannot stand in an HTTP header",
                "remove its line breaks and control characters",
            ),
        }
        secrets.extend((secret || sounds_secret(key)).then_some(text));
    }

    headers
}

/// Also gives the default audience.
fn endpoint(
    upstream: &Field<'_>,
    url: &Field<'_>,

    secrets: &mut Vec<Secret>,
) -> Option<(Transport, String)> {
    upstream.forbid(&STDIO_KEYS, "it applies only to an upstream with a command");

    let headers = headers(upstream, secrets);
    if headers.contains_key(http::header::AUTHORIZATION) {
        let given = upstream
            .get("headers")?
            .entries()
            .into_iter()
            .find(|(key, _)| key.eq_ignore_ascii_case("authorization"))?;
        given.1.complain(
            "this is a shared credential, and the evidence must say so",
            r#"use credential = { from = "shared", secret = { env = "VARIABLE" } }"#,
        );
    }
    let (text, secret) = url.text_or_secret()?;
    let address = url.address(text.expose(), upstream.flag("insecure_http"))?;
    let (location, query) = text.expose().split_once('?').unwrap_or((text.expose(), ""));
    let audience = if secret { address.origin() } else { location.to_owned() };
    // Services put a key in the query or in the path.
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    let values = pairs.filter(|(name, _)| secret || sounds_secret(name)).map(|(_, value)| value);
    let keys =
        values.chain(address.path().split('/').filter(|_| secret)).filter(|part| part.len() >= 16);
    secrets.extend(secret.then(|| text.clone()).into_iter().chain(keys.map(Secret::new)));
    Some((Transport::Http(Endpoint { address: address.into(), headers }), audience))
}

pub(super) fn variable_name(field: &Field<'_>, name: &str) -> Option<String> {
    let valid = !name.is_empty() && !name.contains(['=', '\0']);
    valid
        .then(|| name.to_owned())
        .or_else(|| field.reject("it is not a variable's name", "use letters, digits and _"))
}

fn command(
    upstream: &Field<'_>,
    words: &Field<'_>,

    home: Home,
    secrets: &mut Vec<Secret>,
) -> Option<Transport> {
    upstream.forbid(&HTTP_KEYS, "it applies only to an upstream with a url");

    let mut env = Vec::new();
    for (name, field) in upstream.get("env").map(|table| table.entries()).unwrap_or_default() {
        let Some((name, (value, secret))) = variable_name(&field, name).zip(field.text_or_secret())
        else {
            continue;
        };
        secrets.extend((secret || sounds_secret(&name)).then(|| value.clone()));
        env.push((name, value));
    }
    let home = upstream.get("user").map_or(Some(home), |user| {
        Account::named(user.text()?).map(Home::Of).or_else(|| {
            user.reject("this machine has no such user", "create it, or correct the name")
        })
    });
    let cwd = upstream.get("cwd").map_or(Some(words.base().to_owned()), |cwd| {
        let path = cwd.path()?;
        path.is_dir()
            .then_some(path)
            .or_else(|| cwd.reject("it is not a folder", "correct the path"))
    });

    let (max_processes, shared) = (
        upstream.number("max_processes", 1..=100_000).unwrap_or(128),
        upstream.flag("shared_process"),
    );

    if !words.is_list() {
        return words.reject(
            "it is not a list",
            r#"write each word apart, like ["uvx", "mcp-server-git"]"#,
        );
    }
    let arguments = words.list(Field::text_or_secret)?.split_off(1);
    secrets.extend(arguments.iter().filter(|(_, secret)| *secret).map(|(word, _)| word.clone()));
    let arguments = arguments.into_iter().map(|(word, _)| word).collect();
    let first = words.items().into_iter().next()?;
    // As in a shell, a name with no slash is looked for on PATH.
    let program = if first.text()?.contains('/') { first.path()? } else { first.text()?.into() };
    Some(Transport::Stdio(Command {
        program,
        arguments,
        env,
        cwd: cwd?,
        home: home?,
        max_processes,
        shared,
    }))
}
