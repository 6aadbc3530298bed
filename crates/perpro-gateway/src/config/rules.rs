use std::collections::{BTreeMap, HashSet};

use perpro_core::{Access, Digest, Name, Qualified, SEPARATOR};
use perpro_policy::{Condition, Effect, Patterns, Policy, Rule, What, Who, uri};

use super::{UpstreamOutline, patterns};
use perpro_settings::{Field, suggest};

const CALLER_KEYS: [&str; 7] =
    ["subjects", "groups", "issuers", "actors", "clients", "scopes", "workspaces"];
const OTHER_KEYS: [&str; 10] = [
    "approvers",
    "name",
    "effect",
    "deployment",
    "upstreams",
    "tools",
    "prompts",
    "resources",
    "access",
    "when",
];

pub(super) struct Known<'a> {
    pub(super) workspaces: &'a [Name],
    pub(super) issuers: &'a [String],
    pub(super) upstreams: &'a [UpstreamOutline],
}

pub(super) fn read(root: &Field<'_>, known: &Known<'_>) -> Policy {
    let fields = root.get("rules").map(|rules| rules.items()).unwrap_or_default();
    let (mut rules, mut sound, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for field in &fields {
        let Some(rule) = one(field, known) else { continue };
        if !names.insert(rule.name.clone()) {
            field.complain(
                format_args!("two rules are named `{}`", rule.name),
                "rename one: the evidence names the rule",
            );
        }
        rules.push(rule);
        sound.push(field);
    }
    let reader = Reader { known, confined: None, denies: true };
    let workspaces = |(name, upstream): (&str, Field<'_>)| {
        Some((name.to_owned(), upstream.get("workspaces")?.list(|item| reader.workspace(item))?))
    };
    let confined: BTreeMap<_, _> =
        super::section(root, "upstreams").into_iter().filter_map(workspaces).collect();
    let confinements = confined.iter().map(|entry| serde_json::json!(entry));
    let hash = Digest::of_parts(
        fields
            .iter()
            .map(|field| field.value.content())
            .chain(confinements)
            .map(|part| part.to_string()),
    );
    let policy = Policy::new(rules, hash, confined);
    let upstreams: Vec<_> = known.upstreams.iter().map(|upstream| &*upstream.name).collect();
    for (rule, field) in policy.rules().iter().zip(sound) {
        if let Some(why) = policy.why_dead(rule, &upstreams) {
            field.warn(
                format_args!("`{}` can never take effect: {why}", rule.name),
                "correct it, or remove it",
            );
        }
    }
    policy
}

fn one(field: &Field<'_>, known: &Known<'_>) -> Option<Rule> {
    field.only(&[CALLER_KEYS.as_slice(), &OTHER_KEYS].concat());
    let name = field
        .need("name", "name the rule: the evidence refers to it")
        .and_then(|name| name.string());
    let effect = field.need("effect", r#"write effect = "allow", "deny" or "approve""#);
    let effect = effect.and_then(|effect| {
        effect.choice(&[
            ("allow", Effect::Allow),
            ("deny", Effect::Deny),
            ("approve", Effect::Approve),
        ])
    });
    let reader = Reader {
        known,
        confined: None,
        denies: effect.is_some_and(|effect| effect != Effect::Allow),
    };
    if effect != Some(Effect::Approve) {
        field.forbid(&["approvers"], "it applies only to an `approve` rule");
    }

    let qualified = |key| field.get(key)?.list(|item| reader.qualified(item));
    let deployment = field.flag("deployment");
    if deployment {
        field.forbid(
            &["subjects", "groups", "issuers", "clients", "scopes"],
            "a deployment token has none",
        );
    }
    let who = Who {
        deployment,
        subjects: qualified("subjects"),
        groups: qualified("groups"),
        actors: qualified("actors"),
        clients: qualified("clients"),
        issuers: field.get("issuers").and_then(|list| {
            list.list(|item| item.string().inspect(|name| reader.issuer(item, name)))
        }),
        scopes: field.get("scopes").and_then(|list| list.list(Field::string)),
        workspaces: field
            .get("workspaces")
            .and_then(|list| list.list(|item| reader.workspace(item))),
    };
    let access = Access::ALL.map(|access| (access.as_str(), access));
    let upstreams = field.get("upstreams").and_then(|list| list.list(|item| reader.upstream(item)));
    let reader = Reader { confined: upstreams.as_deref(), ..reader };
    let what = What {
        upstreams: upstreams.clone(),
        tools: field.get("tools").and_then(|list| reader.names(&list)),
        prompts: field.get("prompts").and_then(|list| reader.names(&list)),
        resources: field.get("resources").and_then(|list| reader.uris(&list)),
        access: field.get("access").and_then(|list| list.list(|item| item.choice(&access))),
    };
    let when = field.get("when").and_then(|when| {
        let remedy = r#"write a CEL expression, like 'args.project == "Security"'"#;
        Condition::compile(when.text()?).map_or_else(|error| when.reject(error, remedy), Some)
    });
    if effect == Some(Effect::Allow)
        && !deployment
        && CALLER_KEYS.iter().all(|key| field.get(key).is_none())
    {
        field.complain(
            "this allow does not say whom it is for",
            format_args!("add one of: {}, deployment", CALLER_KEYS.join(", ")),
        );
    }
    Some(Rule {
        name: name?,
        effect: effect?,
        who,
        what,
        when,
        approvers: qualified("approvers").unwrap_or_default(),
    })
}

struct Reader<'a> {
    known: &'a Known<'a>,
    /// The rule's own `upstreams`.
    confined: Option<&'a [String]>,
    denies: bool,
}

impl Reader<'_> {
    /// An entry that can never match grants nothing in an `allow`, but is a hole in the others.
    fn never_matches(&self, field: &Field<'_>, cause: String, remedy: String) {
        if self.denies { field.complain(cause, remedy) } else { field.warn(cause, remedy) }
    }

    fn among<'k>(
        &self,
        field: &Field<'_>,
        kind: &str,
        name: &str,
        known: impl Iterator<Item = &'k str> + Clone,
    ) {
        if !known.clone().any(|known| known == name) {
            self.never_matches(field, format!("there is no {kind} `{name}`"), suggest(name, known));
        }
    }

    fn upstream_names(&self) -> impl Iterator<Item = &str> + Clone {
        let names = self.known.upstreams.iter().map(|upstream| upstream.name.as_str());
        names.filter(|name| self.confined.is_none_or(|only| only.iter().any(|one| one == name)))
    }

    fn issuer(&self, field: &Field<'_>, name: &str) {
        self.among(field, "issuer", name, self.known.issuers.iter().map(String::as_str));
    }

    fn workspace(&self, field: &Field<'_>) -> Option<Name> {
        let known = self.known.workspaces.iter().map(Name::as_str);
        super::name(field).inspect(|name| self.among(field, "workspace", name.as_str(), known))
    }

    fn upstream(&self, field: &Field<'_>) -> Option<String> {
        field.string().inspect(|name| self.among(field, "upstream", name, self.upstream_names()))
    }

    fn qualified(&self, field: &Field<'_>) -> Option<Qualified> {
        let text = field.text()?;
        if text.ends_with('*') {
            return field.reject(
                format_args!("`{text}`: names are matched exactly"),
                "use issuers, groups or when to cover many",
            );
        }
        let remedy = || {
            format!(
                "put its issuer first, like \"{}:{text}\"",
                self.known.issuers.first().map_or("", String::as_str)
            )
        };
        let name = Qualified::parse(text)
            .map_or_else(|error| field.reject(format_args!("`{text}`: {error}"), remedy()), Some);
        name.inspect(|name| self.issuer(field, name.issuer()))
    }

    fn names(&self, list: &Field<'_>) -> Option<Patterns> {
        let patterns = patterns(list, list.list(Field::string)?)?;
        for (field, pattern) in list.items().iter().zip(patterns.texts()) {
            if !self.upstream_names().any(|upstream| Patterns::reaches(pattern, upstream)) {
                let remedy = match pattern.split_once(SEPARATOR) {
                    Some((upstream, _)) => suggest(upstream, self.upstream_names()),
                    None => format!(
                        "put the upstream first, like \"{}__{pattern}\"",
                        self.upstream_names().next().unwrap_or("*")
                    ),
                };
                self.never_matches(field, format!("`{pattern}` fits no upstream"), remedy);
            }
        }
        Some(patterns)
    }

    /// Each pattern is spelled out for its upstreams, so that no URI can pass for a prefix.
    fn uris(&self, list: &Field<'_>) -> Option<Patterns> {
        let spell_out = |item: &Field<'_>| {
            let text = item.text()?;
            if text.contains(['?', '#']) {
                return item.reject(
                    "rules do not see a URI's query or fragment",
                    "end the pattern before it",
                );
            }
            let qualified =
                text.split_once(SEPARATOR).filter(|(upstream, _)| !upstream.contains(':'));
            let (upstream, pattern) = qualified.unwrap_or(("*", text));
            let upstreams = patterns(item, vec![upstream.to_owned()])?;
            let spellings: Vec<_> = [uri::exact(pattern)]
                .into_iter()
                .chain(self.denies.then(|| uri::loose(pattern)))
                .collect();
            let names = self.upstream_names().filter(|name| upstreams.matches(name));
            let all: Vec<_> = names
                .flat_map(|name| spellings.iter().map(move |uri| [name, SEPARATOR, uri].concat()))
                .collect();
            if all.is_empty() {
                self.never_matches(
                    item,
                    format!("`{text}` fits no upstream"),
                    suggest(upstream, self.upstream_names()),
                );
            }
            Some(all)
        };
        patterns(list, list.list(spell_out)?.concat())
    }
}

/// Warns of a view's patterns that fit no upstream.
pub(super) fn tools_of_view(list: &Field<'_>, known: &Known<'_>) -> Option<Patterns> {
    Reader { known, confined: None, denies: false }.names(list)
}

/// A group that is named outside a rule.
pub(super) fn group(field: &Field<'_>, known: &Known<'_>) -> Option<Qualified> {
    Reader { known, confined: None, denies: true }.qualified(field)
}
