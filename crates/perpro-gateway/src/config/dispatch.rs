//! Who may mint tokens, and the deployment's own.

use std::time::Duration;

use perpro_core::{LOCAL, Secret};
use perpro_identity::DeploymentToken;
use perpro_settings::{Field, Problem};

use super::{Outline, patterns, section};
use crate::tokens::Minter;

const KEYS: [&str; 7] =
    ["callers", "deployment", "subjects", "groups", "actors", "workspaces", "max_lifetime"];
const SHORTEST_TOKEN: usize = 32;

pub(super) fn minters(root: &Field<'_>, outline: &Outline) -> Vec<Minter> {
    let mut minters: Vec<Minter> = Vec::new();
    for (name, field) in section(root, "minters") {
        let Some(minter) = minter(name, &field, outline) else { continue };
        let shares = |other: &&Minter| {
            (other.deployment && minter.deployment)
                || other.callers.iter().any(|caller| minter.callers.contains(caller))
        };
        if let Some(other) = minters.iter().find(shares) {
            field.complain(
                format_args!("`{}` has one of its callers too", other.name),
                "give each caller one entry",
            );
        }
        minters.push(minter);
    }
    minters
}

fn minter(name: &str, field: &Field<'_>, outline: &Outline) -> Option<Minter> {
    field.only(&KEYS).label(name);
    let qualified = |item: &Field<'_>| {
        outline.qualify(item.text()?).map_or_else(
            |error| item.reject(error, format_args!(r#"write it like "{LOCAL}:name""#)),
            Some,
        )
    };
    let globs = |key| match field.get(key) {
        Some(list) => {
            patterns(&list, list.list(|item| qualified(item).map(|name| name.to_string()))?)
        }
        None => Some(Default::default()),
    };
    let deployment = field.flag("deployment");
    let callers = match deployment {
        true => field.get("callers"),
        false => field.need("callers", "name the subjects that may mint, or set deployment = true"),
    };
    field.need("subjects", r#"say whom it may mint for, like ["local:agent-*"]"#);
    let workspaces = match field.get("workspaces") {
        Some(list) => list.list(|item| {
            outline
                .workspace(Some(item.text()?))
                .map_or_else(|error| item.reject(error, "declare it in workspaces"), Some)
        }),
        None if outline.workspaces.len() == 1 => Some(outline.workspaces.clone()),
        None => field.reject("`workspaces` is missing", "say which it may mint in"),
    };
    Some(Minter {
        name: name.to_owned(),
        callers: callers.map_or(Some(Vec::new()), |list| list.list(qualified))?,
        subjects: globs("subjects")?,
        groups: globs("groups")?,
        actors: globs("actors")?,
        workspaces: workspaces?,
        longest: field
            .duration("max_lifetime", Duration::from_secs(1))
            .unwrap_or(Duration::from_secs(8 * 3600)),
        deployment,
    })
}

/// `tokens` are the values of `PERPRO_TOKEN` and `PERPRO_READ_TOKEN`.
pub(super) fn deployments(
    tokens: &[Option<Secret>; 2],
    outline: &Outline,
) -> Result<Vec<DeploymentToken>, Problem> {
    let read = |(name, token): (&str, &Secret), read_only| {
        let problem = |cause: &str, remedy: &str| Problem {
            place: name.into(),
            cause: cause.into(),
            remedy: remedy.into(),
        };
        let (text, remedy) = (token.expose(), "make one with `openssl rand -hex 32`");
        if text.len() < SHORTEST_TOKEN
            || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
        {
            return Err(problem(
                "it needs at least 32 ASCII characters, and no space or comma",
                remedy,
            ));
        }
        if read_only && tokens.first() == tokens.last() {
            return Err(problem("it is the same as PERPRO_TOKEN", remedy));
        }
        let workspace = outline.workspace(None).map_err(|_| {
            problem(
                "its workspace would be `default`, which is not declared",
                "add that to workspaces",
            )
        })?;
        Ok(DeploymentToken::new(token, read_only, workspace))
    };
    let named = DEPLOYMENT_VARIABLES.into_iter().zip(tokens).zip([false, true]);
    named
        .filter_map(|((name, token), read_only)| Some(read((name, token.as_ref()?), read_only)))
        .collect()
}

pub(crate) const DEPLOYMENT_VARIABLES: [&str; 2] = ["PERPRO_TOKEN", "PERPRO_READ_TOKEN"];
