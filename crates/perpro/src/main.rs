//! The command line of perpro.

mod approval;
mod check;
mod console_link;
mod demo;
mod evidence;
mod explain;
mod init;
mod input;
mod key;
mod lint;
mod output;
mod reload;
mod runtime;
mod serve;
mod stdio;
mod token;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use perpro_gateway::config::{Config, Keyring, Outline, Source};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An MCP gateway that runs every tool call as the person who asked.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  perpro demo
  perpro serve -- uvx mcp-server-git
  perpro init --from ~/.cursor/mcp.json"
)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Common {
    /// The configuration [default: PERPRO_CONFIG_TOML, PERPRO_CONFIG, ./perpro.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print data as one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show the gateway at work, with a small issue tracker behind it
    Demo,
    /// Write a first configuration, or import the servers that a client has
    Init(init::Init),
    /// Run the gateway
    Serve(serve::Serve),
    /// Serve the account that starts it, on standard input and output
    Stdio(stdio::Stdio),
    /// Check the configuration, and show whose identity each upstream will see
    Check(check::Check),
    /// Say why a token is accepted or refused, and what the rules would decide for a call
    Explain(explain::Explain),
    /// Mint, list and revoke the gateway's own tokens
    #[command(
        subcommand,
        after_help = "Examples:
  perpro token create --subject ci --group builders --expires 2h
  perpro token revoke --subject corp:alice"
    )]
    Token(token::Token),
    /// List, show and decide the calls that wait for approval
    #[command(
        subcommand,
        after_help = "Examples:
  perpro approval list
  perpro approval approve ID"
    )]
    Approval(approval::Approval),
    /// Print a link that signs one person in to the console, once, within ten minutes
    #[command(after_help = "Example:
  perpro console-link --subject alice")]
    ConsoleLink(token::Who),
    /// List the upstreams' tools, and review changes to pinned ones
    #[command(
        subcommand,
        after_help = "Examples:
  perpro tools list
  perpro tools diff"
    )]
    Tools(tools::Tools),
    /// Search and verify the record of what happened
    #[command(
        subcommand,
        after_help = "Examples:
  perpro evidence list --subject corp:alice --since 2h
  perpro evidence show CALL
  perpro evidence verify"
    )]
    Evidence(evidence::Evidence),
    /// Rotate the key that signs assertions
    #[command(
        subcommand,
        after_help = "Example:
  perpro key rotate --after 1h"
    )]
    Key(key::Key),
    /// Print a shell's completions
    #[command(after_help = "Example:
  perpro completions bash > ~/.local/share/bash-completion/completions/perpro")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the configuration, for an editor
    #[command(after_help = "Example:
  perpro schema > perpro.schema.json")]
    Schema,
}

/// A mistake in the arguments that only the configuration reveals.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

impl Usage {
    fn of(flag: &str) -> impl Fn(String) -> Self {
        move |cause| Self(format!("{flag}: {}", perpro_core::Printable(cause)))
    }
}

impl Common {
    fn outline(&self) -> anyhow::Result<Outline> {
        Ok(Outline::load(&Source::find(self.config.as_deref())?)?)
    }

    fn keyring(&self) -> anyhow::Result<Keyring> {
        Ok(Keyring::load(&Source::find(self.config.as_deref())?)?)
    }

    fn load(&self) -> anyhow::Result<Config> {
        let config = Config::load(&Source::find(self.config.as_deref())?)?;
        output::warn(&config.warnings);
        Ok(config)
    }
}

fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    runtime::start_logging(matches!(command, Command::Serve(_) | Command::Stdio(_)));
    let judges = matches!(
        command,
        Command::Check(_) | Command::Explain(_) | Command::Evidence(evidence::Evidence::Verify)
    );
    let result = match command {
        Command::Demo => runtime::run(None, demo::run()),
        Command::Serve(serve) => serve.run(&common),
        Command::Stdio(stdio) => stdio.run(&common),
        Command::Key(key) => runtime::run(Some(1), key.run(&common)),
        Command::Check(check) => runtime::run(Some(1), check.run(&common)),
        Command::Init(init) => init.run(&common),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "perpro", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Schema => print(include_str!("../perpro.schema.json")),
        Command::Explain(explain) => runtime::run(Some(1), explain.run(&common)),
        Command::Token(token) => runtime::run(Some(1), token.run(&common)),
        Command::Approval(approval) => runtime::run(Some(1), approval.run(&common)),
        Command::ConsoleLink(who) => runtime::run(Some(1), console_link::run(&common, who)),
        Command::Tools(tools) => runtime::run(Some(1), tools.run(&common)),
        Command::Evidence(evidence) => runtime::run(Some(1), evidence.run(&common)),
    };
    match result {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants. But a verdict cut short is no pass.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            verdict(!judges)
        }
        Err(error) => {
            output::remark(format_args!("error: {error}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    output::say(text.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// 0 if all is well, and 1 for a failed check or a refusal.
fn verdict(well: bool) -> ExitCode {
    if well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
