use std::time::Duration;

use perpro_core::{DELEGATE, Digest, LOCAL, Name};
use perpro_identity::{ClaimNames, Introspection, IssuerSettings, KeySource, Profile, Workspace};

use perpro_settings::Data;
use perpro_settings::{Field, suggest};

const KEYS: [&str; 14] = [
    "embedded",
    "url",
    "jwks_url",
    "jwks_file",
    "jwks_refresh",
    "jwks_max_age",
    "audience",
    "claims",
    "workspace",
    "require",
    "introspection",
    "job_token",
    "login",
    "insecure_http",
];

pub(super) fn read(entries: &[(&str, Field<'_>)], workspaces: &[Name]) -> Vec<IssuerSettings> {
    let mut issuers: Vec<IssuerSettings> = Vec::new();
    for (name, field) in entries {
        let Some(issuer) = one(name, field, workspaces) else { continue };
        let prefix =
            |issuer: &IssuerSettings| issuer.introspection.as_ref().map(|how| how.prefix.clone());
        for other in &issuers {
            if other.url.trim_end_matches('/') == issuer.url.trim_end_matches('/') {
                field.complain(
                    format_args!("`{}` has the same url", other.name),
                    "merge the two; audience takes a list",
                );
            }
            if let (Some(ours), Some(theirs)) = (prefix(&issuer), prefix(other))
                && ours == theirs
            {
                field.complain(
                    format_args!("an opaque token could be its own or `{}`'s, and must go to its issuer only", other.name),
                    "give introspection.prefix: the text that this issuer's tokens start with",
                );
            }
        }
        issuers.push(issuer);
    }
    issuers
}

fn profile(name: &str, field: &Field<'_>, workspaces: &[Name]) -> Option<Profile> {
    field.label(name);
    if [LOCAL, DELEGATE].contains(&name) {
        field.complain(format_args!("`{name}` is the gateway's own"), "choose another name");
    }
    let fingerprint = Digest::of_parts([name.as_bytes(), field.fingerprint().as_bytes()]);
    Some(Profile {
        name: name.to_owned(),
        fingerprint,
        claims: claims(field),
        require: require(field),
        workspace: workspace(field, workspaces)?,
    })
}

/// One whose claims come from the program that the gateway runs in.
pub(super) fn embedded(name: &str, field: &Field<'_>, workspaces: &[Name]) -> Option<Profile> {
    profile(name, field.only(&["embedded", "claims", "workspace", "require"]), workspaces)
}

fn one(name: &str, field: &Field<'_>, workspaces: &[Name]) -> Option<IssuerSettings> {
    let profile = profile(name, field.only(&KEYS), workspaces);
    let insecure = field.flag("insecure_http");
    let address = |field: Field<'_>| field.address(field.text()?, insecure);
    let keys = match (field.get("jwks_url"), field.get("jwks_file")) {
        (None, None) => Some(KeySource::Discovery),
        (Some(url), None) => address(url).map(KeySource::Url),
        (None, Some(file)) => file.file().map(KeySource::File),
        (Some(_), Some(file)) => file.reject("jwks_url is given too", "keep one of them"),
    };
    let introspection = field.get("introspection").and_then(|how| {
        how.only(&["client_id", "client_secret", "url", "prefix", "cache"]);
        let client_id = how
            .need("client_id", "name the gateway's client at this issuer")
            .and_then(|id| id.string());
        let secret = how
            .need("client_secret", r#"write { env = "VARIABLE" }"#)
            .and_then(|secret| secret.secret());
        Some(Introspection {
            url: how.get("url").and_then(address),
            prefix: how.get("prefix").and_then(|prefix| prefix.string()).unwrap_or_default(),
            cache: how.duration("cache", Duration::ZERO).unwrap_or(Duration::from_secs(5)),
            client_id: client_id?,
            client_secret: secret?,
        })
    });

    let keys_max_age = field
        .duration("jwks_max_age", Duration::from_secs(1))
        .unwrap_or(Duration::from_secs(24 * 3600));
    let keys_refresh = field
        .duration("jwks_refresh", Duration::from_millis(100))
        .unwrap_or(Duration::from_secs(300));
    let audiences =
        field.get("audience").and_then(|audience| audience.list(Field::string)).unwrap_or_default();

    let url = field.need("url", "give the issuer exactly as its tokens' `iss` has it")?;
    let (text, address) = (url.string()?, address(url)?);
    if perpro_identity::is_public(&text)
        && profile.as_ref().is_some_and(|profile| profile.require.is_empty())
    {
        field.complain(
            "this issuer serves the whole world, so anybody could authenticate",
            r#"add require, like require = { repository_owner_id = ["123"] }"#,
        );
    }
    Some(IssuerSettings {
        profile: profile?,
        url: text,
        address,
        keys: keys?,
        keys_refresh: keys_refresh.min(keys_max_age / 2),
        keys_max_age,
        audiences,
        introspection,
    })
}

fn claims(issuer: &Field<'_>) -> ClaimNames {
    let defaults = ClaimNames::default();
    let Some(table) = issuer.get("claims") else { return defaults };
    table.only(&["subject", "groups", "scopes", "workspace", "context", "name"]);
    let (several, one) =
        (|key| table.get(key)?.list(Field::string), |key| table.get(key)?.string());
    ClaimNames {
        subject: several("subject").unwrap_or(defaults.subject),
        groups: several("groups").unwrap_or(defaults.groups),
        scopes: several("scopes").unwrap_or(defaults.scopes),
        context: one("context"),
        name: one("name"),
    }
}

fn require(issuer: &Field<'_>) -> Vec<(String, Vec<serde_json::Value>)> {
    let value = |field: &Field<'_>| match field.value.data {
        Data::Integer(_) | Data::Bool(_) => Some(field.value.content()),
        _ => field.text().map(Into::into),
    };
    let entries = issuer.get("require").map(|table| table.entries()).unwrap_or_default();
    entries
        .into_iter()
        .map(|(claim, values)| (claim.to_owned(), values.list(value).unwrap_or_default()))
        .collect()
}

fn workspace(issuer: &Field<'_>, declared: &[Name]) -> Option<Workspace> {
    let fixed = match (
        issuer.get("claims").and_then(|claims| claims.get("workspace")),
        issuer.get("workspace"),
    ) {
        (Some(claim), None) => return claim.string().map(Workspace::Claim),
        (Some(_), Some(fixed)) => {
            return fixed.reject("claims.workspace is given too", "keep one of them");
        }
        (None, fixed) => fixed,
    };
    let name = fixed.as_ref().map_or_else(|| Some(Name::default_workspace()), super::name)?;
    if declared.contains(&name) {
        return Some(Workspace::Fixed(name));
    }
    let cause = format!("its callers would be in the workspace `{name}`, which is not declared");
    match fixed {
        Some(fixed) => {
            fixed.reject(cause, suggest(name.as_str(), declared.iter().map(Name::as_str)))
        }
        None => issuer.reject(cause, "set workspace or claims.workspace on this issuer"),
    }
}
