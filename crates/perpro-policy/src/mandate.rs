//! A mandate's terms, ready to be applied.

use perpro_core::{Mandate, Terms};

use crate::condition::{Author, Facts};
use crate::{Condition, Patterns, TargetKind};

const MOST_PATTERNS: usize = 64;
const PATTERN_BYTES: usize = 2048;
const LONGEST_OBJECTIVE: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct TermsError {
    pub field: &'static str,
    pub cause: String,
}

pub struct Bounds {
    tools: Option<Patterns>,
    when: Option<Condition>,
}

impl Bounds {
    pub fn compile(terms: &Terms) -> Result<Self, TermsError> {
        let error = |field| move |cause| TermsError { field, cause };
        if terms.objective.as_ref().is_some_and(|text| text.len() > LONGEST_OBJECTIVE) {
            return Err(error("objective")(format!("it is longer than {LONGEST_OBJECTIVE} bytes")));
        }
        let tools = terms.tools.clone().map(|texts| {
            let fits = texts.iter().all(|text| !text.is_empty())
                && texts.iter().map(String::len).sum::<usize>() <= PATTERN_BYTES;
            match (1..=MOST_PATTERNS).contains(&texts.len()) && fits {
                true => Patterns::new(texts),
                false => Err(format!(
                    "give 1 to {MOST_PATTERNS} patterns, of {PATTERN_BYTES} bytes in all"
                )),
            }
        });
        let when = terms.when.as_deref().map(|when| Condition::by(Author::Caller, when));
        Ok(Self {
            tools: tools.transpose().map_err(error("tools"))?,
            when: when.transpose().map_err(error("when"))?,
        })
    }

    /// `None` for stored terms that no longer compile, which allow nothing.
    pub(crate) fn of(mandate: &Mandate) -> Option<&Self> {
        mandate.compiled(|terms| Self::compile(terms).ok())?.as_ref()
    }

    pub(crate) fn reads_caller(&self) -> bool {
        self.when.as_ref().is_some_and(Condition::reads_caller)
    }

    /// Naming tools leaves out prompts and resources, as in a rule.
    pub(crate) fn reaches(&self, upstream: &str, kind: TargetKind) -> bool {
        self.tools.as_ref().is_none_or(|tools| kind == TargetKind::Tool && tools.reach(upstream))
    }

    /// The error says why not.
    pub(crate) fn check<'a>(&'a self, facts: &mut Facts<'a>) -> Result<(), &'static str> {
        let named = |tools: &Patterns| {
            facts.target.kind() == TargetKind::Tool && tools.matches(facts.target.full_name())
        };
        if !self.tools.as_ref().is_none_or(named) {
            return Err("it is not among the mandate's tools");
        }
        let Some(when) = &self.when else { return Ok(()) };
        match when.holds(facts) {
            Ok(Some(true) | None) => Ok(()),
            Ok(Some(false)) => Err("the mandate's condition is false"),
            Err(error) => Err(error.kind),
        }
    }
}
