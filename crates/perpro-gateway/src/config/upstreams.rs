use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use perpro_core::{Limits, Posture, Secret};
use perpro_policy::Patterns;
use perpro_upstream::{Account, Command, Endpoint, Home, Settings, Transport};

use super::UpstreamOutline;
use super::field::Field;

const ANY_KEYS: [&str; 9] = [
    "credential",
    "read_only",
    "trust_hints",
    "trust_roots",
    "pin",
    "record",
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
    pub credential: Credential,
    /// Arguments whose values go into the evidence.
    pub record: Vec<String>,
    pub skip_schema: Patterns,
    /// Whether listing uses each owner's own session, even when the gateway's would do.
    pub(crate) own_catalogs: bool,
}

impl UpstreamConfig {
    /// For a gateway with one user: the server gets their `HOME`, and only their process is started.
    pub fn belong_to_this_user(&mut self) {
        self.own_catalogs = true;
        if let Transport::Stdio(command) = &mut self.settings.transport {
            command.home = Home::Inherited;
        }
    }
}

pub enum Credential {
    None,
    /// With the file to watch for a new one.
    Shared(Secret, Option<PathBuf>),
    Assertion {
        audience: String,
    },
}

impl Credential {
    pub fn posture(&self) -> Posture {
        match self {
            Self::None => Posture::None,
            Self::Shared(..) => Posture::Shared,
            Self::Assertion { .. } => Posture::Asserted,
        }
    }
}

fn tool_names(upstream: &Field<'_>, key: &str) -> Patterns {
    let given = upstream.get(key).filter(|field| !field.items().is_empty());
    given.and_then(|field| super::patterns(&field, field.list(Field::string)?)).unwrap_or_default()
}

pub(super) fn outline(name: &str, field: &Field<'_>) -> UpstreamOutline {
    field.only(&[ANY_KEYS.as_slice(), &HTTP_KEYS, &STDIO_KEYS].concat()).label(name);
    UpstreamOutline {
        name: name.to_owned(),
        read_only: tool_names(field, "read_only"),
        trust_hints: field.flag("trust_hints"),
        pin: field.flag("pin"),
    }
}

pub(super) fn read(
    field: &Field<'_>,
    outline: &UpstreamOutline,
    state_dir: &Path,
    limits: Limits,
) -> Option<UpstreamConfig> {
    let given =
        field.need("credential", r#"add credential.from = "assertion", "shared" or "none""#);
    let mut secrets = Vec::new();
    let (transport, audience) = match (field.get("url"), field.get("command")) {
        (Some(url), None) => endpoint(field, &url, given.as_ref(), &mut secrets).unzip(),
        (None, Some(words)) => {
            let home = Home::Private(state_dir.join("homes").join(&outline.name));
            (command(field, &words, given.as_ref(), home, &mut secrets), Some(outline.name.clone()))
        }
        _ => (
            field.reject(
                "it needs exactly one of `url` and `command`",
                "give an HTTP server a url, a stdio server a command",
            ),
            None,
        ),
    };
    let credential =
        given.and_then(|given| credential(&given, field, audience.unwrap_or_default()));
    let timeout =
        field.duration("timeout", Duration::from_millis(1)).unwrap_or(Duration::from_secs(60));
    let idle_timeout = field
        .duration("idle_timeout", Duration::from_millis(100))
        .unwrap_or(Duration::from_secs(600));
    let (record, skip_schema) = (
        field.get("record").and_then(|names| names.list(Field::string)),
        tool_names(field, "skip_schema"),
    );
    let (trust_roots, credential) = (field.flag("trust_roots"), credential?);
    let settings = Settings {
        name: outline.name.clone(),
        transport: transport?,
        timeout,
        idle_timeout,
        common_credential: !matches!(credential, Credential::Assertion { .. }),
        trust_roots,
        result_bytes: limits.result_bytes,
        secrets,
    };
    if settings.command().is_some_and(|command| command.shared) && !settings.common_credential {
        field.complain(
            "a shared process cannot hold each caller's own assertion",
            "remove shared_process",
        );
    }
    Some(UpstreamConfig {
        outline: outline.clone(),
        settings,
        credential,
        record: record.unwrap_or_default(),
        skip_schema,
        own_catalogs: false,
    })
}

fn credential(
    field: &Field<'_>,
    upstream: &Field<'_>,
    default_audience: String,
) -> Option<Credential> {
    #[derive(Clone, Copy, PartialEq)]
    enum From {
        None,
        Shared,
        Assertion,
    }
    let from = field
        .only(&["from", "secret", "audience", "header", "env"])
        .need("from", r#"say "assertion", "shared" or "none""#)?;
    let from = from.choice(&[
        ("assertion", From::Assertion),
        ("shared", From::Shared),
        ("none", From::None),
    ])?;
    if from != From::None && upstream.get("command").is_some() {
        field.need("env", "name the variable in which the server expects its credential");
    }
    match from {
        From::None => {
            field.forbid(
                &["secret", "audience", "header", "env"],
                r#"nothing is sent with from = "none""#,
            );
            Some(Credential::None)
        }
        From::Shared => {
            field.forbid(&["audience"], "only an assertion has an audience");
            let given = field.need("secret", r#"write secret = { env = "VARIABLE" }"#)?;
            let secret = given.secret()?;
            if upstream.get("url").is_some() && HeaderValue::from_str(secret.expose()).is_err() {
                return given.reject(
                    "it cannot stand in an HTTP header",
                    "remove its line breaks and control characters",
                );
            }
            Some(Credential::Shared(secret, given.get("file").and_then(|file| file.path())))
        }
        From::Assertion => {
            field.forbid(&["secret"], "the gateway signs assertions with its own key");
            Some(Credential::Assertion {
                audience: field
                    .get("audience")
                    .map_or(Some(default_audience), |audience| audience.string())?,
            })
        }
    }
}

fn header_name(field: &Field<'_>, name: &str) -> Option<HeaderName> {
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

/// Also gives the default audience.
fn endpoint(
    upstream: &Field<'_>,
    url: &Field<'_>,
    credential: Option<&Field<'_>>,
    secrets: &mut Vec<Secret>,
) -> Option<(Transport, String)> {
    upstream.forbid(&STDIO_KEYS, "it applies only to an upstream with a command");
    credential.inspect(|credential| {
        credential.forbid(&["env"], "an HTTP server gets its credential in a header")
    });
    let mut headers = HeaderMap::new();
    for (key, field) in upstream.get("headers").map(|table| table.entries()).unwrap_or_default() {
        let Some((name, (text, secret))) = header_name(&field, key).zip(field.text_or_secret())
        else {
            continue;
        };
        match HeaderValue::from_str(text.expose()) {
            _ if name == http::header::AUTHORIZATION => field.complain(
                "this is a shared credential, and the evidence must say so",
                r#"use credential = { from = "shared", secret = { env = "VARIABLE" } }"#,
            ),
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
    let credential_header = credential
        .and_then(|credential| credential.get("header"))
        .and_then(|field| header_name(&field, field.text()?));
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
    Some((Transport::Http(Endpoint { address, headers, credential_header }), audience))
}

fn variable_name(field: &Field<'_>, name: &str) -> Option<String> {
    let valid = !name.is_empty() && !name.contains(['=', '\0']);
    valid
        .then(|| name.to_owned())
        .or_else(|| field.reject("it is not a variable's name", "use letters, digits and _"))
}

fn command(
    upstream: &Field<'_>,
    words: &Field<'_>,
    credential: Option<&Field<'_>>,
    home: Home,
    secrets: &mut Vec<Secret>,
) -> Option<Transport> {
    upstream.forbid(&HTTP_KEYS, "it applies only to an upstream with a url");
    credential.inspect(|credential| {
        credential.forbid(&["header"], "a stdio server gets its credential in a variable")
    });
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
    let credential_env = credential
        .and_then(|credential| credential.get("env"))
        .and_then(|field| variable_name(&field, field.text()?));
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
    let arguments = words.list(|word| word.any_text().map(String::from))?.split_off(1);
    let first = words.items().into_iter().next()?;
    // As in a shell, a name with no slash is looked for on PATH.
    let program = if first.text()?.contains('/') { first.path()? } else { first.text()?.into() };
    Some(Transport::Stdio(Command {
        program,
        arguments,
        env,
        cwd: cwd?,
        home: home?,
        credential_env,
        max_processes,
        shared,
    }))
}
