//! Turns the servers in a client's file into upstreams.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{anyhow, bail};
use perpro_core::Printable;
use perpro_http::{Address, AddressError};
use serde::Deserialize;
use serde_json::Value;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::references::{References, Written, fill_in};
use super::secrets::{is_harmless, names_credential, runs, sounds_secret};

const WHERE: &str =
    "give claude_desktop_config.json, .claude.json, .mcp.json, mcp.json or settings.json";

#[derive(Default)]
pub(super) struct Imported {
    pub(super) names: Vec<String>,
    pub(super) toml: String,
    /// Those to be set, each with where its value stands.
    pub(super) variables: BTreeMap<String, String>,
    pub(super) notes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Server {
    r#type: Option<String>,
    disabled: bool,
    command: Option<String>,
    args: Option<Vec<Value>>,
    env: Option<BTreeMap<String, Value>>,
    env_file: Option<Value>,
    cwd: Option<String>,
    url: Option<String>,
    headers: Option<BTreeMap<String, Value>>,
    headers_helper: Option<Value>,
}

/// The servers of a file, each with the project folder that it belongs to.
fn entries<'a>(file: &'a Path, root: &'a Value) -> Vec<(&'a str, &'a Value, Option<&'a Path>)> {
    let folder = file.parent().and_then(|folder| match folder.file_name()?.to_str()? {
        ".vscode" | ".cursor" => folder.parent(),
        _ => file.ends_with(".mcp.json").then_some(folder),
    });
    // The file for all projects belongs to none.
    let folder = folder.filter(|folder| Some(*folder) != std::env::home_dir().as_deref());
    let own =
        ["/mcpServers", "/servers", "/mcp/servers"].map(|place| (root.pointer(place), folder));
    let projects = root.get("projects").and_then(Value::as_object).into_iter().flatten();
    let projects =
        projects.map(|(path, project)| (project.get("mcpServers"), Some(Path::new(path))));
    let mut entries = Vec::new();
    for (servers, folder) in own.into_iter().chain(projects) {
        let servers = servers.and_then(Value::as_object).into_iter().flatten();
        entries.extend(servers.map(|(name, server)| (name.as_str(), server, folder)));
    }
    entries
}

fn label(name: &str, taken: &[String]) -> String {
    let words = runs(name).filter(|word| !word.is_empty());
    let joint = if name.contains('_') { "_" } else { "-" };
    let label = words.collect::<Vec<_>>().join(joint).to_ascii_lowercase();
    let label = perpro_core::clip(&label, 28).trim_end_matches(joint);
    numbered(if label.is_empty() { "server" } else { label }, "-", |name| {
        !taken.iter().any(|other| other == name)
    })
}

/// The name, or the first that is free with a number after it.
pub(super) fn numbered(name: &str, joint: &str, free: impl Fn(&str) -> bool) -> String {
    let others = (2..).map(|number: u64| format!("{name}{joint}{number}"));
    [name.to_owned()].into_iter().chain(others).find(|name| free(name)).unwrap_or_default()
}

pub(super) fn read(file: &Path) -> anyhow::Result<Imported> {
    let shown = Printable(file.display());
    let text = std::fs::read_to_string(file).map_err(|error| {
        anyhow!("cannot read {shown}: {error}\n  help: {WHERE}, saved as UTF-8")
    })?;
    // The parser's own words could quote a secret.
    let root: Value = jsonc_parser::parse_to_serde_value(
        text.trim_start_matches('\u{feff}'),
        &Default::default(),
    )
    .map_err(|error| {
        let (line, column) = (error.line_display(), error.column_display());
        anyhow!("{shown}:{line}: this is not JSON, at column {column}\n  help: mend it there")
    })?;

    let (mut imported, mut references) = (Imported::default(), References::default());
    let file = std::path::absolute(file)?;
    for (name, server, folder) in entries(&file, &root) {
        let label = label(name, &imported.names);
        let mut entry = Entry {
            label: &label,
            folder,
            references: references.clone(),
            lines: Vec::new(),
            notes: Vec::new(),
        };
        let project = folder.and_then(|folder| root.get("projects")?.get(folder.to_str()?));
        let off = project.and_then(|project| project.get("disabledMcpServers")?.as_array());
        match entry.read(server, off.is_some_and(|off| off.contains(&name.into()))) {
            Ok(()) => {
                imported.toml += &format!("\n[upstreams.{label}]\n{}\n", entry.lines.join("\n"));
                imported.notes.extend(entry.notes.iter().map(|note| format!("`{name}` {note}")));
                references = entry.references;
                imported.names.push(label);
            }
            Err(why) => imported.notes.push(format!("`{name}` is left out: {why}")),
        }
    }
    if imported.names.is_empty() {
        let notes = imported.notes.iter().map(|note| format!("\n{}", Printable(note)));
        bail!("{shown} has no server to import{}\n  help: {WHERE}", notes.collect::<String>());
    }
    Ok(Imported { variables: references.places(), ..imported })
}

struct Entry<'a> {
    label: &'a str,
    folder: Option<&'a Path>,
    references: References,
    lines: Vec<String>,
    notes: Vec<&'static str>,
}

fn toml_table(members: &[(String, Written)]) -> String {
    let members: Vec<_> =
        members.iter().map(|(key, value)| format!("{} = {value}", key.to_toml_key())).collect();
    format!("{{ {} }}", members.join(", "))
}

impl Entry<'_> {
    fn read(&mut self, server: &Value, disabled: bool) -> Result<(), &'static str> {
        let server =
            Server::deserialize(server).map_err(|_| "it is not in a form that clients use")?;
        if server.env_file.is_some() || server.headers_helper.is_some() {
            self.notes.push("gets settings from an envFile or a headersHelper; add those by hand");
        }
        match (&server.command, &server.url, server.r#type.as_deref()) {
            _ if disabled || server.disabled => Err("it is disabled"),
            (Some(command), None, _) => self.command(command, &server),
            (None, Some(url), None) if !url.ends_with("/sse") => self.url(url, &server),
            (None, Some(url), Some("http" | "streamable-http" | "streamableHttp")) => {
                self.url(url, &server)
            }
            (None, Some(_), _) => Err("perpro speaks only stdio and Streamable HTTP"),
            _ => Err("it needs one of a command and a url"),
        }
    }

    fn text(&self, value: &Value) -> String {
        fill_in(&value.as_str().map_or_else(|| value.to_string(), String::from), self.folder)
    }

    /// Writes the variables or headers. The first secret among them is the credential, so that the
    /// evidence says that it is shared.
    fn members(&mut self, given: &Option<BTreeMap<String, Value>>, table: &str, key: &str) {
        let (mut members, mut credential) = (Vec::new(), None);
        let mut given: Vec<_> =
            given.iter().flatten().filter(|(_, value)| !value.is_null()).collect();
        let authorizes =
            |name: &str| table == "headers" && name.eq_ignore_ascii_case("authorization");
        given.retain(|(name, _)| {
            table == "env" || !["accept", "content-type"].contains(&&*name.to_ascii_lowercase())
        });
        given.sort_by_key(|(name, _)| (!authorizes(name), !names_credential(name)));
        for (name, value) in given {
            let (text, place) = (self.text(value), format!("{}: {table}.{name}", self.label));
            let wanted =
                &format!("{}_{}", self.label, if authorizes(name) { "token" } else { name });

            let bearer = text
                .split_once(' ')
                .filter(|(scheme, _)| authorizes(name) && scheme.eq_ignore_ascii_case("bearer"));
            if let Some((_, token)) = bearer {
                let secret =
                    self.references.refer(token.trim(), wanted, format!("{place}, after Bearer"));
                credential = Some(format!("secret = {secret}"));
                continue;
            }
            match self.references.write(name, &text, wanted, place) {
                secret @ Written::Reference(_) if credential.is_none() && sounds_secret(name) => {
                    credential =
                        Some(format!("secret = {secret}, {key} = {}", name.to_toml_value()));
                }
                _ if authorizes(name) => {}
                written => members.push((name.clone(), written)),
            }
        }
        self.lines
            .extend((!members.is_empty()).then(|| format!("{table} = {}", toml_table(&members))));
        if credential.is_none() && self.lines.iter().any(|line| line.contains("{ env = ")) {
            self.notes.push("may get a key in a way that is no credential; if so, the evidence says `none` for a shared account");
        }
        self.lines.push(match (credential, table) {
            (Some(credential), _) => format!(r#"credential = {{ from = "shared", {credential} }}"#),
            (None, "headers") => {
                r#"credential.from = "none"    # "connection" if it has people sign in"#.into()
            }
            (None, _) => r#"credential.from = "none""#.into(),
        });
    }

    fn command(&mut self, command: &str, server: &Server) -> Result<(), &'static str> {
        let command = fill_in(command, self.folder);
        // Cursor takes a whole command line here.
        let mut words =
            match !perpro_settings::with_home(command.as_ref()).exists() && command.contains(' ') {
                true => shlex::split(&command).ok_or("its command has an unclosed quote")?,
                false => vec![command],
            };
        words.extend(server.args.iter().flatten().map(|word| self.text(word)));
        let Some(program) = words.first_mut().filter(|program| {
            is_harmless("", program) && !program.contains('=') && !program.trim().is_empty()
        }) else {
            return Err("its command does not start with a program that can be named");
        };
        if Path::new(program).ends_with("perpro") {
            return Err("it is perpro itself");
        }
        if let Some(folder) =
            self.folder.filter(|_| program.contains('/') && !program.starts_with('~'))
        {
            *program = folder.join(&program).to_string_lossy().into_owned();
        }
        let mut written = vec![program.to_toml_value()];
        if words.iter().any(|word| word.contains("${workspaceFolder")) {
            return Err("it needs a project's folder, and this file has none");
        }
        for (number, pair) in (1..).zip(words.windows(2)) {
            let [before, word] = pair else { continue };
            let flag =
                if before.starts_with('-') && !before.contains('=') && !word.starts_with("--") {
                    before
                } else {
                    ""
                };
            let (wanted, place) = (
                format!("{}_arg_{number}", self.label),
                format!("{}: argument {number}, whole", self.label),
            );
            written.push(self.references.write(flag, word, &wanted, place).to_string());
        }
        self.lines.push(format!("command = [{}]", written.join(", ")));
        let cwd = server
            .cwd
            .as_ref()
            .map(|cwd| perpro_settings::with_home(fill_in(cwd, self.folder).as_ref()));
        if cwd.is_some() || self.folder.is_some() {
            let cwd: std::path::PathBuf = self.folder.into_iter().chain(cwd.as_deref()).collect();
            if !cwd.is_dir() {
                return Err("its folder does not exist");
            }
            self.lines.push(format!("cwd = {}", cwd.to_string_lossy().to_toml_value()));
        }
        self.members(&server.env, "env", "env");
        Ok(())
    }

    fn url(&mut self, url: &str, server: &Server) -> Result<(), &'static str> {
        let url = fill_in(url, self.folder);
        let written = self.references.write(
            "",
            &url,
            &format!("{}_url", self.label),
            format!("{}: url", self.label),
        );
        self.lines.push(format!("url = {written}"));
        match Address::parse(&url, false) {
            Err(AddressError::Insecure) => {
                self.notes.push("is reached over plain http, so it has insecure_http = true");
                self.lines.push("insecure_http = true".into());
            }
            Err(AddressError::UserInfo) => {
                return Err("its url holds a user's name; give that as a credential");
            }
            Err(_) if !url.contains("${") => return Err("its url is not one"),
            _ => {}
        }
        self.members(&server.headers, "headers", "header");
        Ok(())
    }
}
