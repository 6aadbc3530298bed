//! Conditions, paths, globs and URIs. The first line says which.
#![no_main]

use std::path::{Component, Path};
use std::sync::LazyLock;

use perpro_core::{Access, Identity, Name, Qualified, Terms};
use perpro_fuzz::{Tree, json, lines, pick};
use perpro_policy::{Bounds, Condition, Effect, Policy, Rule, Target, Verdict, uri};
use perpro_wire::Node;

#[allow(dead_code)]
#[path = "../../crates/perpro-policy/src/patterns.rs"]
mod patterns;
use patterns::Patterns;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = match pick(data) {
        Some((b'c', text)) => condition(lines(text)),
        Some((b'p', text)) => path(lines(text)),
        Some((b'g', text)) => glob(lines(text)),
        Some((b'u', text)) => resource(text),
        _ => None,
    }
});

static CALLER: LazyLock<Identity> = LazyLock::new(|| Identity {
    groups: vec![Qualified::parse("corp:staff").unwrap()],
    scopes: vec!["read".into()],
    claims: r#"{"sub":"ann","level":3,"org":{"teams":["a","b"]}}"#.into(),
    ..Identity::new(Qualified::parse("corp:ann").unwrap(), Name::default_workspace())
});
static TOOL: LazyLock<Target> = LazyLock::new(|| Target::tool("files", "read", Access::Read));

fn allow_when(source: &str) -> Option<Policy> {
    let (who, what, approvers) = Default::default();
    let when = Some(Condition::compile(source).ok()?);
    let rule = Rule { name: "rule".into(), effect: Effect::Allow, who, what, when, approvers };
    Some(Policy::new(vec![rule], Default::default(), Default::default()))
}

fn holds(policy: &Policy, arguments: Node<'_>) -> Option<bool> {
    match policy.standing(&CALLER).decide(&TOOL, arguments) {
        Verdict::Error(..) => None,
        verdict => Some(verdict.effect() == Effect::Allow),
    }
}

fn condition([source, arguments]: [&str; 2]) -> Option<()> {
    let arguments = json(arguments)?;
    let policy = allow_when(source)?;
    _ = Bounds::compile(&Terms { when: Some(source.into()), ..Terms::default() });
    let answer = holds(&policy, arguments.root())?;
    // The clock and the order of a map's keys differ from one evaluation to the next.
    if ["now", "map", "filter"].iter().any(|word| source.contains(word)) {
        return None;
    }
    if answer {
        assert!(policy.standing(&CALLER).sees(&TOOL), "a tool that can be called is hidden");
        assert!(!policy.rules()[0].when.as_ref()?.never_holds());
    }
    let respelt = json(&Tree::of(arguments.root()).respelt()).unwrap();
    assert_eq!(holds(&policy, respelt.root())?, answer);
    // Converting only the parts that it names changes no answer.
    let whole = allow_when(&format!("size([args, caller]) > 0 && ({source}\n)"))?;
    assert_eq!(holds(&whole, arguments.root())?, answer);
    Some(())
}

fn path([path, folder]: [&str; 2]) -> Option<()> {
    static INSIDE: LazyLock<Policy> =
        LazyLock::new(|| allow_when("args.path.inside(args.folder)").unwrap());
    let arguments = json(&serde_json::json!({ "path": path, "folder": folder }).to_string())?;
    let inside = holds(&INSIDE, arguments.root())?;
    let resolve = |path: &str| {
        let mut resolved = Path::new("/start/here").to_owned();
        for component in Path::new(path).components() {
            match component {
                Component::ParentDir => _ = resolved.pop(),
                other => resolved.push(other),
            }
        }
        resolved
    };
    assert_eq!(inside, resolve(path).starts_with(resolve(folder)));
    Some(())
}

fn glob([pattern, wider, name]: [&str; 3]) -> Option<()> {
    let compile = |text: &str| Patterns::new(vec![text.into()]).ok();
    let patterns = compile(pattern)?;
    let matches = patterns.matches(name);
    if !pattern.contains(['?', '[', '{', '}', '\\']) && !pattern.contains("**") {
        assert_eq!(matches, stars_match(pattern, name));
    }
    if matches {
        assert!(name.split_once("__").is_none_or(|(upstream, _)| patterns.reach(upstream)));
        let wider = compile(wider)?;
        assert!(!wider.includes(&patterns) || wider.matches(name));
    }
    Some(())
}

fn stars_match(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    let found =
        |name| middle.split('*').try_fold(name, |name: &str, part| Some(name.split_once(part)?.1));
    between.and_then(found).is_some()
}

fn resource(text: &str) -> Option<()> {
    let target = Target::resource("files", text)?;
    assert_eq!((target.upstream(), target.name()), ("files", &*uri::exact(text)));
    let loose = uri::loose(text);
    let located = text.split(['?', '#']).next()?;
    let after_scheme = located.split_once(':').map_or(located, |(_, rest)| rest);
    assert!(!after_scheme.split('/').any(|segment| matches!(segment, "." | "..")));
    for end in ["?a=/b", "#c"] {
        assert_eq!(uri::exact(&format!("{text}{end}")), target.name());
        assert_eq!(uri::loose(&format!("{text}{end}")), loose);
    }

    // As a path, it meets a `deny` under the name that a URL parser gives it.
    for (start, alias) in [
        ("file:///d/", "FILE://localhost//d/"),
        ("https://example.com/", "https://user:secret@Example.COM.:443/"),
        ("notes://host/", "Notes://HOST/"),
    ] {
        let whole = format!("{start}{text}");
        let loose = uri::loose(&whole);
        assert_eq!(uri::loose(&format!("{alias}{text}")), loose);
        assert_eq!(uri::loose(url::Url::parse(&whole).ok()?.as_str()), loose);
        assert!(uri::exact(&whole).starts_with(start));
    }
    Some(())
}
