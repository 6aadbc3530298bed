//! `[[tests]]`: calls, and what the rules must decide for them.

use perpro_core::{Access, Identity, Limits};
use perpro_policy::{Effect, Target, TargetKind, Verdict};
use perpro_settings::{Field, suggest};
use perpro_wire::{Json, Kind};

use super::Outline;

const KEYS: [&str; 16] = [
    "name",
    "subject",
    "groups",
    "actors",
    "client",
    "scopes",
    "workspace",
    "context",
    "claims",
    "tool",
    "prompt",
    "resource",
    "args",
    "access",
    "expect",
    "rule",
];

pub struct Test {
    pub name: String,
    caller: Identity,
    target: Target,
    arguments: Json,
    expected: Effect,
    rule: Option<String>,
}

impl Test {
    /// Why the rules decide as they do. An error if that is not what was expected.
    pub fn run(&self, outline: &Outline) -> Result<String, String> {
        let verdict =
            outline.policy.standing(&self.caller).decide(&self.target, self.arguments.root());
        let (rule, reason) = verdict.reason();
        let by = self.rule.as_ref().map(|name| format!(" by `{name}`")).unwrap_or_default();
        let settled_by = |name: &String| match &verdict {
            Verdict::Approve(_, holds) => holds.iter().any(|rule| rule.name == *name),
            _ => rule.is_some_and(|rule| rule.name == *name),
        };
        match verdict.effect() == self.expected && self.rule.iter().all(settled_by) {
            true => Ok(reason),
            false => Err(format!("expected {}{by}, but: {reason}", self.expected.as_str())),
        }
    }
}

pub(super) fn read(root: &Field<'_>, outline: &Outline) -> Vec<Test> {
    let tests = root.get("tests").map(|tests| tests.items()).unwrap_or_default();
    tests.iter().filter_map(|field| one(field, outline)).collect()
}

fn has_null(value: &serde_json::Value) -> bool {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    value.is_null() || members.chain(value.as_array().into_iter().flatten()).any(has_null)
}

/// A table, or JSON in a string for what TOML would not carry exactly.
fn object(test: &Field<'_>, key: &str) -> Option<(Json, String)> {
    let remedy = r#"write JSON in a string, like '{"amount": 99.5}'"#;
    let text = match test.get(key).map(|field| (field.value.content(), field)) {
        None => "{}".into(),
        Some((serde_json::Value::String(text), _)) => text,
        Some((value, field)) if has_null(&value) => {
            return field.reject("it holds a fraction, a date or a very large number", remedy);
        }
        Some((value, _)) => value.to_string(),
    };
    match Json::parse(text.clone().into(), Limits::CEILING.json_depth) {
        Ok(json) if json.root().kind() == Kind::Object => Some((json, text)),
        _ => test.get(key)?.reject("it is not a JSON object", remedy),
    }
}

fn checked<T>(field: &Field<'_>, read: Result<T, String>) -> Option<T> {
    read.map_or_else(|error| field.reject(error, "correct the test"), Some)
}

fn one(field: &Field<'_>, outline: &Outline) -> Option<Test> {
    field.only(&KEYS);
    let qualified = |item: &Field<'_>| checked(item, outline.qualify(item.text()?));
    let all = |key| field.get(key).and_then(|list| list.list(qualified)).unwrap_or_default();
    let subject = field.need("subject", "say who calls").and_then(|subject| qualified(&subject));
    let workspace = checked(field, outline.workspace(field.optional("workspace").as_deref()));
    let effects =
        [Effect::Allow, Effect::Deny, Effect::Approve].map(|effect| (effect.as_str(), effect));
    let expected = field
        .need("expect", r#"write expect = "allow", "deny" or "approve""#)
        .and_then(|expect| expect.choice(&effects));
    let access = field
        .get("access")
        .and_then(|given| given.choice(&Access::ALL.map(|access| (access.as_str(), access))));
    let named = [TargetKind::Tool, TargetKind::Prompt, TargetKind::Resource]
        .into_iter()
        .filter_map(|kind| Some((kind, field.get(kind.as_str())?)));
    let target = match named.collect::<Vec<_>>().as_slice() {
        [(kind, name)] => checked(name, outline.target(*kind, name.text()?, access)),
        _ => field.reject(
            "it needs exactly one of `tool`, `prompt` and `resource`",
            "name what is called",
        ),
    };
    let rules = || outline.policy.rules().iter().map(|rule| &*rule.name);
    let rule = field.optional("rule").inspect(|name| {
        if !rules().any(|known| known == name) {
            field.complain(format_args!("there is no rule `{name}`"), suggest(name, rules()));
        }
    });
    let (arguments, claims) = (object(field, "args"), object(field, "claims"));
    let caller = Identity {
        groups: all("groups"),
        actors: all("actors"),
        client: field.get("client").and_then(|client| qualified(&client)),
        scopes: field.get("scopes").and_then(|list| list.list(Field::string)).unwrap_or_default(),
        context: field.get("context").and_then(|context| super::name(&context)),
        claims: claims?.1.into(),
        ..Identity::new(subject?, workspace?)
    };
    let target = target?;
    let name = field
        .optional("name")
        .unwrap_or_else(|| format!("{} calls {}", caller.principal.name(), target.full_name()));
    Some(Test { name, caller, target, arguments: arguments?.0, expected: expected?, rule })
}
