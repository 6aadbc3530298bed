//! `perpro init`: a first configuration.

mod import;
mod references;
mod secrets;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::Args;
use perpro_core::{LOCAL, Printable, Qualified};
use perpro_settings::with_home;
use serde_json::json;
use toml_writer::ToTomlValue;

use crate::output::{self, say};
use crate::{Common, runtime};
use import::Imported;

const HEAD: &str = "\
# What perpro serves, and to whom. `perpro check` finds mistakes in this file.

# To serve your company's people, trust their provider and say how they reach you:
# public_url = \"https://mcp.example.com\"
# issuers.corp.url = \"https://login.example.com/\"
";

#[derive(Args)]
#[command(after_help = "Examples:\n  perpro init\n  perpro init --from ~/.cursor/mcp.json")]
pub(crate) struct Init {
    /// Import the servers of Claude Desktop, Claude Code, Cursor or VS Code from this file
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

fn example() -> Imported {
    let (name, command) = match !runtime::has_program("uvx") && runtime::has_program("npx") {
        true => ("everything", r#"["npx", "-y", "@modelcontextprotocol/server-everything"]"#),
        false => ("time", r#"["uvx", "mcp-server-time"]"#),
    };
    let toml = format!(
        r#"
# An upstream is an MCP server: a `command` to start, or a `url`.
[upstreams.{name}]
command = {command}
credential.from = "none"    # or who is calling: "assertion", "caller", "connection"
trust_hints = true          # believe it about which of its tools only read
"#
    );
    Imported { names: vec![name.into()], toml, ..Imported::default() }
}

fn rules(subject: &Qualified) -> String {
    format!(
        r#"
# Nothing is allowed until a rule allows it.
[[rules]]
name = "me"
effect = "allow"
subjects = [{}]

# Hold each call that may destroy something, until you approve it:
# [[rules]]
# name = "ask-first"
# effect = "approve"
# access = ["destructive"]
"#,
        subject.to_string().to_toml_value()
    )
}

fn create(file: &Path, toml: &str, mode: u32) -> anyhow::Result<()> {
    let shown = Printable(file.display());
    match File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(file)
        .and_then(|mut file| file.write_all(toml.as_bytes()))
    {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} exists, and is left as it is\n  help: name another file with --config")
        }
        Err(error) => bail!("cannot write {shown}: {error}"),
    }
}

impl Init {
    pub(crate) fn run(self, common: &Common) -> anyhow::Result<ExitCode> {
        let account = runtime::account();
        let file = with_home(common.config.as_deref().unwrap_or("perpro.toml".as_ref()));
        let Imported { names, toml, variables, notes } = match &self.from {
            Some(from) => import::read(&with_home(from))?,
            None => example(),
        };
        // An import may have taken a secret for a word.
        let mode = if self.from.is_some() { 0o600 } else { 0o666 };
        create(&file, &[HEAD, &toml, &rules(&Qualified::new(LOCAL, &account)?)].concat(), mode)?;
        output::warn(&notes.iter().map(Printable).collect::<Vec<_>>());

        if common.json {
            output::json(&json!({ "file": file, "upstreams": names, "variables": variables }))?;
            return Ok(ExitCode::SUCCESS);
        }
        say(format_args!("Wrote {}, with {}.\n", Printable(file.display()), names.join(", ")))?;
        if !variables.is_empty() {
            say(
                "What looks secret was not copied, but read the file before you share it. Set these:\n",
            )?;
            let rows = variables.iter().map(|(name, place)| [format!("  {name}"), place.clone()]);
            output::table(["  VARIABLE", "TO THE VALUE OF"], rows)?;
            say("")?;
        }
        let path = std::path::absolute(&file)?;
        let path = path.to_str().context("the file's path is not UTF-8")?;
        let option = match common.config {
            Some(_) => format!(" --config {}", Printable(shlex::try_quote(path)?)),
            None => String::new(),
        };
        let env: serde_json::Value = variables.keys().map(|name| (name.as_str(), "")).collect();
        let entry = json!({ "command": std::env::current_exe()?, "args": ["stdio", "--config", path], "env": env });
        say(format_args!(
            "See that it works:\n\n  perpro check --live{option}\n\n\
             Then put this in a client's mcp.json:\n\n  {}\n\n\
             Or serve it over HTTP:\n\n  perpro token create --subject {}{option}\n  perpro serve{option}",
            output::visible_json(&json!({ "mcpServers": { "perpro": entry } }).to_string()),
            shlex::try_quote(&account)?
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}
