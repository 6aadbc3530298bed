//! One walk over a parsed condition: notes what it reads, finds its mistakes, and swaps CEL's
//! forgiving operators for strict ones.

use std::collections::BTreeMap;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Env, IdedExpr};
use perpro_wire::{Node, same_but_for_case};

use super::functions::{self, Pattern};
use super::values::{CALLER_FIELDS, TOOL_FIELDS};

/// The part of a value that a condition reads. Only that part is converted for it.
#[derive(Debug, PartialEq)]
pub(super) enum Need {
    Whole,
    /// These members. With none, only that the value is there.
    Members(BTreeMap<String, Need>),
}

impl Need {
    fn nothing() -> Self {
        Self::Members(BTreeMap::new())
    }

    fn add(&mut self, path: &[&str], whole: bool) {
        match (self, path) {
            (Self::Members(members), [first, rest @ ..]) => {
                members.entry((*first).to_owned()).or_insert_with(Self::nothing).add(rest, whole);
            }
            (need, []) if whole => *need = Self::Whole,
            _ => {}
        }
    }

    /// Whether `node` has a key that a reader which ignores case would take for a needed one.
    pub(super) fn is_misspelt_in(&self, node: Node<'_>) -> bool {
        let Self::Members(members) = self else { return false };
        node.members().any(|(key, value)| {
            let key = key.as_str().unwrap_or_default();
            match members.get(&*key) {
                Some(need) => need.is_misspelt_in(value),
                None => members.keys().any(|name| same_but_for_case(name, &key)),
            }
        })
    }

    pub(super) fn member(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Whole => Some(self),
            Self::Members(members) => members.get(name),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Needs {
    pub(super) args: Option<Need>,
    pub(super) caller: Option<Need>,
    /// The arguments that it names, as dotted paths.
    pub(super) named: BTreeMap<String, Use>,
    pub(super) tool: bool,
    pub(super) now: bool,
    pub(super) loops: bool,
    /// Compiled once, each under the name of a variable.
    pub(super) patterns: Vec<(String, Pattern)>,
}

/// What a condition does with an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Reads,
    /// Asks whether it is there, whether or not it then reads it.
    Guards,
}

/// Who wrote a condition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Author {
    Operator,
    /// Gets nothing with which a short text could take much time or memory.
    Caller,
}

const MULTIPLYING: [&str; 4] = ["replace", "join", "format", "split"];
const MOST_SUMS: usize = 8;
const MOST_PATTERNS: usize = 4;
const LARGEST_PATTERN: usize = 256 << 10;

pub(super) fn prepare(
    expression: &mut IdedExpr,
    env: &Env,
    author: Author,
) -> Result<Needs, String> {
    let mut walk = Walk { env, author, sums: 0, needs: Needs::default(), bound: Vec::new() };
    walk.visit(expression)?;
    Ok(walk.needs)
}

struct Walk<'a> {
    env: &'a Env,
    author: Author,
    sums: usize,
    needs: Needs,
    /// Variables of the enclosing loops.
    bound: Vec<String>,
}

/// `a.b.c` or `has(a.b.c)` as its names.
fn path(expression: &Expr) -> Option<Vec<&str>> {
    match expression {
        Expr::Ident(name) => Some(vec![name]),
        Expr::Select(select) => {
            path(&select.operand.expr).map(|start| [start, vec![&select.field]].concat())
        }
        _ => None,
    }
}

impl Walk<'_> {
    fn visit(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        if let Some(path) = path(&expression.expr) {
            return self
                .read(&path, !matches!(&expression.expr, Expr::Select(select) if select.test));
        }
        match &mut expression.expr {
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::Call(call) => {
                for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
                    self.visit(operand)?;
                }
                self.call(call)
            }
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|element| self.visit(element))
            }
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&mut entry.key).and_then(|()| self.visit(&mut entry.value))
                }
                EntryExpr::StructField(field) => self.visit(&mut field.value),
            }),
            Expr::Comprehension(each) => {
                self.deny_callers(!self.bound.is_empty(), "a loop within a loop")?;
                self.deny_callers(
                    matches!(each.accu_init.expr, Expr::List(_)),
                    "`map` or `filter`",
                )?;
                self.needs.loops = true;
                self.visit(&mut each.iter_range)?;
                self.visit(&mut each.accu_init)?;
                let outer = self.bound.len();
                self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.visit(part)?;
                }
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::Struct(_) => Err("conditions have no message types".into()),
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn read(&mut self, path: &[&str], whole: bool) -> Result<(), String> {
        let [root, rest @ ..] = path else { return Ok(()) };
        let among = |fields: &[&str]| match rest.first() {
            Some(field) if !fields.contains(field) => {
                Err(format!("`{root}` has no field `{field}`, only {}", fields.join(", ")))
            }
            _ => Ok(()),
        };
        match *root {
            _ if self.bound.iter().any(|name| name == root) => {}
            "args" => {
                self.needs.args.get_or_insert_with(Need::nothing).add(rest, whole);
                self.name(rest, if whole { Use::Reads } else { Use::Guards });
            }
            "caller" => {
                among(&CALLER_FIELDS)?;
                self.needs.caller.get_or_insert_with(Need::nothing).add(rest, whole);
            }
            "tool" => self.needs.tool = among(&TOOL_FIELDS).map(|()| true)?,
            "now" => self.needs.now = true,
            _ if self.env.types().find_type(&path.join(".")).is_some() => {}
            _ => {
                return Err(format!(
                    "`{root}` is unknown: there are `caller`, `tool`, `args` and `now`"
                ));
            }
        }
        Ok(())
    }

    fn name(&mut self, path: &[&str], how: Use) {
        if !path.is_empty() {
            let known = self.needs.named.entry(path.join(".")).or_insert(how);
            *known = how.max(*known);
        }
    }

    fn deny_callers(&self, found: bool, what: &str) -> Result<(), String> {
        if found && self.author == Author::Caller {
            Err(format!("a mandate's condition cannot have {what}"))
        } else {
            Ok(())
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let keyed = match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::IN, [key, holder]) => Some((holder, key, Use::Guards)),
            (operators::INDEX, [holder, key]) => Some((holder, key, Use::Reads)),
            _ => None,
        };
        if let Some((holder, key, how)) = keyed
            && let (Some(["args"]), Expr::Literal(LiteralValue::String(key))) =
                (path(&holder.expr).as_deref(), &key.expr)
        {
            self.name(&[key.inner()], how);
        }
        self.sums += usize::from(call.func_name == operators::ADD);
        self.deny_callers(self.sums > MOST_SUMS, "so many `+`")?;
        self.deny_callers(
            MULTIPLYING.contains(&&*call.func_name),
            &format!("`{}`", call.func_name),
        )?;
        let with_null = call.args.iter().any(|arg| arg.expr == Expr::Literal(LiteralValue::Null));
        let strict = match call.func_name.as_str() {
            operators::EQUALS if !with_null => functions::EQUALS,
            operators::NOT_EQUALS if !with_null => functions::DIFFERS,
            operators::IN => functions::AMONG,
            "matches" => return self.pattern(call),
            name if !name.starts_with(char::is_alphabetic) || self.env.function(name).is_some() => {
                return Ok(());
            }
            name => return Err(format!("there is no function `{name}`")),
        };
        call.func_name = strict.into();
        Ok(())
    }

    fn pattern(&mut self, call: &mut CallExpr) -> Result<(), String> {
        call.args.splice(..0, call.target.take().map(|target| *target));
        let [_, pattern] = call.args.as_mut_slice() else {
            return Err("write `text.matches(\"pattern\")`".into());
        };
        let Expr::Literal(LiteralValue::String(source)) = &pattern.expr else {
            return Err("the pattern of `matches` must be written out in quotes".into());
        };
        self.deny_callers(self.needs.patterns.len() >= MOST_PATTERNS, "so many patterns")?;
        let largest = (self.author == Author::Caller).then_some(LARGEST_PATTERN);
        let name = format!("@pattern_{}", self.needs.patterns.len());
        self.needs.patterns.push((name.clone(), Pattern::compile(source.inner(), largest)?));
        pattern.expr = Expr::Ident(name);
        call.func_name = functions::MATCHES.into();
        Ok(())
    }
}
