use bytes::Bytes;

use crate::{Object, meta};

/// What a server may ask of a client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Abilities(u8);

impl Abilities {
    pub const NONE: Self = Self(0);
    pub const ROOTS: Self = Self(1);
    const FORM: Self = Self(2);
    pub const URL: Self = Self(4);
    const SAMPLING: Self = Self(8);
    const SAMPLING_TOOLS: Self = Self(16);
    const SAMPLING_CONTEXT: Self = Self(32);
    pub const ALL: Self = Self(63);

    /// What a client needs to answer this request, or `None` if no client is asked that.
    pub fn needed_for(method: &str, params: &Object) -> Option<Self> {
        match method {
            "roots/list" => Some(Self::ROOTS),
            "sampling/createMessage" => Some(Self::SAMPLING),
            "elicitation/create" if params.text("mode").is_some_and(|mode| mode == "url") => {
                Some(Self::URL)
            }
            "elicitation/create" => Some(Self::FORM),
            _ => None,
        }
    }

    pub fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn declared_in(capabilities: &Object) -> Self {
        let (elicitation, sampling) =
            (capabilities.object("elicitation"), capabilities.object("sampling"));
        let has =
            |group: &Option<Object>, key| group.as_ref().is_some_and(|g| g.given(key).is_some());
        // An empty `elicitation` means forms only.
        let form =
            has(&elicitation, "form") || (elicitation.is_some() && !has(&elicitation, "url"));
        let declared = [
            (Self::ROOTS, capabilities.given("roots").is_some()),
            (Self::FORM, form),
            (Self::URL, has(&elicitation, "url")),
            (Self::SAMPLING, sampling.is_some()),
            (Self::SAMPLING_TOOLS, has(&sampling, "tools")),
            (Self::SAMPLING_CONTEXT, has(&sampling, "context")),
        ];
        declared.into_iter().filter(|(_, yes)| *yes).fold(Self::NONE, |all, (one, _)| all.and(one))
    }

    /// As members of a capabilities object.
    pub fn declare(self) -> Object {
        let group = |parts: [(&'static str, Self); 2]| {
            let parts = parts.into_iter().filter(|(_, ability)| self.covers(*ability));
            parts.fold(Object::new(), |group, (key, _)| group.with(key, "{}"))
        };
        let mut declared = Object::new();
        if self.covers(Self::ROOTS) {
            declared.set("roots", r#"{"listChanged":true}"#);
        }
        if self.covers(Self::SAMPLING) {
            let parts = [("tools", Self::SAMPLING_TOOLS), ("context", Self::SAMPLING_CONTEXT)];
            declared.set("sampling", group(parts));
        }
        if self.covers(Self::URL) {
            declared.set("elicitation", group([("form", Self::FORM), ("url", Self::URL)]));
        } else if self.covers(Self::FORM) {
            // Servers from before URL elicitation know only this spelling.
            declared.set("elicitation", "{}");
        }
        declared
    }
}

/// A client's capabilities: its own JSON, and the part that the gateway acts on.
#[derive(Clone, Debug)]
pub struct Capabilities {
    raw: Bytes,
    abilities: Abilities,
}

impl Capabilities {
    pub const NONE: Self = Self { raw: Bytes::from_static(b"{}"), abilities: Abilities::NONE };

    pub fn parse(raw: &Bytes) -> Option<Self> {
        Some(Self { abilities: Abilities::declared_in(&Object::parse(raw)?), raw: raw.clone() })
    }

    pub fn of(abilities: Abilities) -> Self {
        Self { raw: abilities.declare().into(), abilities }
    }

    pub fn raw(&self) -> &Bytes {
        &self.raw
    }

    pub fn abilities(&self) -> Abilities {
        self.abilities
    }

    pub fn has_tasks(&self) -> bool {
        let extensions = Object::parse(&self.raw).and_then(|all| all.object("extensions"));
        extensions.is_some_and(|extensions| extensions.given(meta::TASKS).is_some())
    }

    /// For a session of the old era, which has no tasks that the new era would understand.
    pub fn for_session(&self, abilities: Abilities) -> Self {
        let mut others = Object::parse(&self.raw).unwrap_or_default();
        others.retain(|key| !matches!(key, b"roots" | b"sampling" | b"elicitation" | b"tasks"));
        others.edit("extensions", |extensions| drop(extensions.remove(meta::TASKS)));
        let all: Object = abilities.declare().into_iter().chain(others).collect();
        Self { raw: all.into(), abilities }
    }
}
