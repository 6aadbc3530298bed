//! A rule's `when`: a CEL expression over `caller`, `tool`, `args` and `now`.

mod functions;
mod prepare;
mod values;

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use cel::common::types::CelBool;
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use perpro_core::Identity;
use perpro_wire::Node;

use crate::Target;
pub(crate) use prepare::Author;
pub use prepare::Use;
use prepare::{Need, Needs};

const LONGEST_SOURCE: usize = 4096;
const MOST_CONVERTED: usize = 8;
/// Of these, only one conversion is held at a time.
const LARGE_ARGUMENTS: usize = 16 << 10;
const MOST_ITERATIONS: u64 = 100_000;
/// One iteration can itself scan a large argument, so counting them is not enough.
const LONGEST_LOOP: Duration = Duration::from_secs(1);
const LONGEST_CALLERS_LOOP: Duration = Duration::from_millis(10);

#[expect(clippy::expect_used, reason = "the declarations are constant")]
static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let options = RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS);
    env.set_options(options.with_interrupt_check_frequency(8));
    env.add_extension(cel::extensions::strings).expect("the string functions are new");
    env.add_extension(functions::declare).expect("perpro's functions are new");
    Arc::new(env)
});

/// Why a condition has no answer.
#[derive(Debug)]
pub struct ConditionError {
    /// Holds nothing from the arguments, so it can be recorded.
    pub kind: &'static str,
    /// May quote the arguments.
    pub detail: String,
}

impl From<ExecutionError> for ConditionError {
    fn from(error: ExecutionError) -> Self {
        let kind = match &error {
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                "it reads something that is absent"
            }
            ExecutionError::IterationBudgetExceeded { .. } | ExecutionError::Interrupted => {
                "it loops too long"
            }
            ExecutionError::FunctionError { function, .. } if function == functions::INSIDE => {
                "a path is ambiguous"
            }
            _ => "a value has the wrong type",
        };
        Self { kind, detail: error.to_string() }
    }
}

pub(crate) struct Facts<'a> {
    pub(crate) caller: &'a Identity,
    pub(crate) target: &'a Target,
    /// Without them, `args` and `now` are unknown, and so is whatever depends on them.
    pub(crate) arguments: Option<Node<'a>>,
    /// Rules tend to read the same few arguments, which are converted once.
    converted: Vec<(&'a Need, Box<dyn Val + 'a>)>,
}

impl<'a> Facts<'a> {
    pub(crate) fn new(
        caller: &'a Identity,
        target: &'a Target,
        arguments: Option<Node<'a>>,
    ) -> Self {
        Self { caller, target, arguments, converted: Vec::new() }
    }

    fn args(&mut self, need: &'a Need) -> Result<Option<&(dyn Val + 'a)>, ConditionError> {
        let Some(arguments) = self.arguments else { return Ok(None) };
        let known = self.converted.iter().position(|(known, _)| *known == need);
        if known.is_none() {
            let kept = if arguments.raw().len() > LARGE_ARGUMENTS { 0 } else { MOST_CONVERTED - 1 };
            self.converted.truncate(kept);
            self.converted.push((need, values::json(arguments, need)?));
        }
        Ok(self.converted.get(known.unwrap_or(self.converted.len() - 1)).map(|(_, value)| &**value))
    }
}

#[derive(Debug)]
pub struct Condition {
    expression: IdedExpr,
    needs: Needs,
    longest_loop: Duration,
    /// Its answer without arguments, if it reads neither the caller nor the tool.
    outlook: OnceLock<Option<bool>>,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        Self::by(Author::Operator, source)
    }

    pub(crate) fn by(author: Author, source: &str) -> Result<Self, String> {
        let (longest, longest_loop) = match author {
            Author::Operator => (LONGEST_SOURCE, LONGEST_LOOP),
            Author::Caller => (LONGEST_SOURCE / 4, LONGEST_CALLERS_LOOP),
        };
        if source.len() > longest {
            return Err(format!("it is longer than {longest} bytes"));
        }
        let mut expression =
            ENV.parser().max_recursion_depth(32).parse(source).map_err(|errors| {
                let first = errors.errors.first();
                first
                    .map(|error| format!("at character {}: {}", error.pos.1, error.msg))
                    .unwrap_or_default()
            })?;
        let needs = prepare::prepare(&mut expression, &ENV, author)?;
        Ok(Self { expression, needs, longest_loop, outlook: OnceLock::new() })
    }

    /// The arguments that it names, as dotted paths.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, Use)> {
        self.needs.named.iter().map(|(path, how)| (path.as_str(), *how))
    }

    /// Whether it reads nothing, and is false.
    pub fn never_holds(&self) -> bool {
        let answer = || Value::resolve(&self.expression, &Context::with_env(ENV.clone()));
        !(self.reads_caller() || self.reads_call() || self.needs.tool)
            && answer() == Ok(Value::Bool(false))
    }

    pub(crate) fn reads_caller(&self) -> bool {
        self.needs.caller.is_some()
    }

    pub(crate) fn reads_call(&self) -> bool {
        self.needs.args.is_some() || self.needs.now
    }

    /// `None` while it depends on arguments that are not given.
    pub(crate) fn holds<'a>(
        &'a self,
        facts: &mut Facts<'a>,
    ) -> Result<Option<bool>, ConditionError> {
        if facts.arguments.is_some() || !self.reads_call() {
            return self.evaluate(facts).map(Some);
        }
        let mut answer = || self.evaluate(facts).ok();
        Ok(if self.reads_caller() || self.needs.tool {
            answer()
        } else {
            *self.outlook.get_or_init(answer)
        })
    }

    fn evaluate<'a>(&'a self, facts: &mut Facts<'a>) -> Result<bool, ConditionError> {
        let Facts { caller, target, arguments, .. } = *facts;
        let needs = &self.needs;
        let variables = Variables {
            args: needs.args.as_ref().map(|need| facts.args(need)).transpose()?.flatten(),
            caller: needs.caller.as_ref().map(|need| values::caller(caller, need)).transpose()?,
            tool: needs.tool.then(|| values::tool(target)),
            now: (needs.now && arguments.is_some()).then(values::now),
            patterns: &needs.patterns,
        };
        let deadline = needs.loops.then(|| Deadline::after(self.longest_loop));
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(&variables);
        if let Some(deadline) = &deadline {
            context.set_interrupt(deadline);
        }
        let value = Value::resolve_val(&self.expression, &context)?;
        value.downcast_ref::<CelBool>().map(|answer| *answer.inner()).ok_or_else(|| {
            ConditionError {
                kind: "it is neither true nor false",
                detail: format!("it gives a {}", value.get_type().name()),
            }
        })
    }
}

struct Variables<'a> {
    args: Option<&'a (dyn Val + 'a)>,
    caller: Option<Box<dyn Val + 'a>>,
    tool: Option<Box<dyn Val + 'a>>,
    now: Option<Box<dyn Val + 'a>>,
    patterns: &'a [(String, functions::Pattern)],
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let value: &dyn Val = match name {
            "args" => self.args?,
            "caller" => self.caller.as_deref()?,
            "tool" => self.tool.as_deref()?,
            "now" => self.now.as_deref()?,
            _ => &self.patterns.iter().find(|(known, _)| known == name)?.1,
        };
        Some(CowVal::Borrowed(value))
    }
}
