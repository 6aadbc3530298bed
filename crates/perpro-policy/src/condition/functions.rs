//! Functions that perpro adds to CEL.
//!
//! CEL's `==` is silently false across types, so `["Security"]` would slip past a `deny` on
//! `"Security"`. The comparisons here make that an error, which refuses the call.

use std::any::Any;

use cel::common::types::{CelBool, CelList, CelMap, CelString, DYN_TYPE, Kind, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::{Regex, RegexBuilder};

// No source can spell these, so only `prepare` puts them there.
pub(super) const EQUALS: &str = "@equals";
pub(super) const DIFFERS: &str = "@differs";
pub(super) const AMONG: &str = "@among";
pub(super) const MATCHES: &str = "@matches";
pub(super) const INSIDE: &str = "inside";

type Answer = Result<bool, ExecutionError>;

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let two = || vec![DYN_TYPE, DYN_TYPE];
    env.add_overload(EQUALS, EQUALS, two(), |args| apply(&args, equals))?;
    env.add_overload(DIFFERS, DIFFERS, two(), |args| {
        apply(&args, |a, b| equals(a, b).map(|same| !same))
    })?;
    env.add_overload(AMONG, AMONG, two(), |args| apply(&args, among))?;
    env.add_overload(MATCHES, MATCHES, two(), |args| apply(&args, matches))?;
    env.add_overload(INSIDE, INSIDE, two(), |args| apply(&args, inside))?;
    env.add_member_overload(INSIDE, "path_inside", DYN_TYPE, vec![DYN_TYPE], |args| {
        apply(&args, inside)
    })
}

fn apply<'b, 'v>(
    args: &[CowVal<'b, 'v>],
    function: fn(&dyn Val, &dyn Val) -> Answer,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let [a, b] = args else { return Err(ExecutionError::MissingArgumentOrTarget) };
    Ok(CowVal::owned(CelBool::from(function(a.as_ref(), b.as_ref())?)))
}

fn mismatch(got: &dyn Val, want: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: got.get_type().name().into(), want: want.into() }
}

fn class(value: &dyn Val) -> Kind {
    match value.get_type().kind() {
        Kind::UInt | Kind::Double => Kind::Int,
        other => other,
    }
}

fn equals(a: &dyn Val, b: &dyn Val) -> Answer {
    if class(a) != class(b) {
        return Err(mismatch(a, b.get_type().name()));
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelList>(), b.downcast_ref::<CelList>()) {
        let mut pairs = a.inner().iter().zip(b.inner());
        return pairs.try_fold(a.len() == b.len(), |same, (a, b)| Ok(equals(&**a, &**b)? && same));
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelMap>(), b.downcast_ref::<CelMap>()) {
        return a.inner().iter().try_fold(a.len() == b.len(), |same, (key, a)| {
            Ok(b.inner().get(key).map_or(Ok(false), |b| equals(&**a, &**b))? && same)
        });
    }
    Ok(a.equals(b))
}

fn among(value: &dyn Val, container: &dyn Val) -> Answer {
    if let Some(map) = container.downcast_ref::<CelMap>() {
        let found = container.as_container().map_or(Ok(false), |map| map.contains(value))?;
        return match map.inner().keys().next() {
            Some(key) if !found => equals(value, key.inner()),
            _ => Ok(found),
        };
    }
    let list =
        container.downcast_ref::<CelList>().ok_or_else(|| mismatch(container, "list or map"))?;
    let mut answer = Ok(false);
    for element in list.inner() {
        match equals(value, &**element) {
            Ok(true) => return Ok(true),
            Err(error) if class(&**element) != Kind::NullType => answer = Err(error),
            _ => {}
        }
    }
    answer
}

fn text<'a>(value: &'a (dyn Val + 'a)) -> Result<&'a str, ExecutionError> {
    value.downcast_ref::<CelString>().map(CelString::inner).ok_or_else(|| mismatch(value, "string"))
}

fn matches(value: &dyn Val, pattern: &dyn Val) -> Answer {
    let Pattern(regex) = pattern.downcast_ref().ok_or_else(|| mismatch(pattern, "pattern"))?;
    Ok(regex.is_match(text(value)?))
}

/// Whether a path is a folder or lies below it, once `.` and `..` are resolved.
///
/// A path that cannot be placed is an error, since `false` would satisfy a `deny`.
fn inside(path: &dyn Val, folder: &dyn Val) -> Answer {
    let (path, folder) = (text(path)?, text(folder)?);
    let comparable = path.starts_with('/') == folder.starts_with('/');
    match (segments(path), segments(folder)) {
        (Some(path), Some(folder)) if comparable => Ok(path.starts_with(&folder)),
        _ => Err(ExecutionError::FunctionError {
            function: INSIDE.into(),
            message: format!("cannot tell where {path:?} lies in relation to {folder:?}"),
        }),
    }
}

fn segments(path: &str) -> Option<Vec<&str>> {
    // Servers differ on these: some trim, expand `~`, stop at NUL, or split at a backslash.
    if path.starts_with('~')
        || path.trim() != path
        || path.contains(|c: char| c == '\\' || c.is_control())
    {
        return None;
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if segments.pop().is_none() && !path.starts_with('/') => return None,
            ".." => {}
            name => segments.push(name),
        }
    }
    Some(segments)
}

static PATTERN: Type = Type::new_unspecified_type("pattern");

/// A regular expression, compiled when the rules are loaded.
#[derive(Clone, Debug)]
pub(super) struct Pattern(Regex);

impl Pattern {
    pub(super) fn compile(source: &str, largest: Option<usize>) -> Result<Self, String> {
        RegexBuilder::new(source).size_limit(largest.unwrap_or(10 << 20)).build().map(Self).map_err(
            |error| {
                let error = error.to_string();
                format!(
                    "the pattern {source:?} is invalid ({})",
                    error.lines().last().unwrap_or_default()
                )
            },
        )
    }
}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        &PATTERN
    }

    fn cel_type() -> &'static Type {
        &PATTERN
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Pattern {}
