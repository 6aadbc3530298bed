//! Which upstreams an address serves, and under which names.

use std::borrow::Cow;
use std::sync::Arc;

use perpro_core::{Digest, SEPARATOR, clip};
use perpro_policy::{Target, TargetKind};

use crate::Engine;
use crate::route::Route;

/// Clients add a prefix of their own, and models take 64 characters.
const LONGEST_NAME: usize = 48;
const HASH_DIGITS: usize = 8;
/// An opaque URI, so that no client normalizes the one inside.
const SCHEME: &str = "perpro:";
/// Hosts show an app only from a URI with this scheme, so it stays in front.
const APP_SCHEME: &str = "ui://";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Scope);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope {
    All,
    Upstream(usize),
    View(usize),
    /// Answers like an upstream of which the caller may use nothing.
    Unknown,
}

impl Engine {
    /// `/mcp`, or `/mcp/NAME`.
    pub fn endpoint(&self, name: Option<&str>) -> Endpoint {
        let Some(name) = name else { return Endpoint(Scope::All) };
        let upstream = self.route(name).map(|route| Scope::Upstream(route.id));
        let view = || self.views.iter().position(|(view, _)| view == name).map(Scope::View);
        Endpoint(upstream.or_else(view).unwrap_or(Scope::Unknown))
    }

    pub(crate) fn route(&self, name: &str) -> Option<&Arc<Route>> {
        self.routes.get(*self.places.get(name)?)
    }

    pub(crate) fn route_by_id(&self, id: usize) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.id == id)
    }
}

impl Endpoint {
    /// Whether names and URIs are shown as the upstream has them.
    pub(crate) fn is_direct(self) -> bool {
        matches!(self.0, Scope::Upstream(_) | Scope::Unknown)
    }

    /// The one of the same name after a reload.
    pub(crate) fn under(self, before: &Engine, after: &Engine) -> Self {
        let name = match self.0 {
            Scope::All | Scope::Unknown => return self,
            Scope::Upstream(id) => before.route_by_id(id).map(|route| route.name()),
            Scope::View(index) => before.views.get(index).map(|(name, _)| &**name),
        };
        after.endpoint(Some(name.unwrap_or_default()))
    }

    pub fn is_unknown(self) -> bool {
        self.0 == Scope::Unknown
    }

    pub(crate) fn reaches(self, gateway: &Engine, route: &Route, kind: TargetKind) -> bool {
        match self.0 {
            Scope::All => true,
            Scope::Upstream(id) => id == route.id,
            Scope::View(index) => {
                kind == TargetKind::Tool
                    && gateway.views.get(index).is_some_and(|view| view.1.reach(route.name()))
            }
            Scope::Unknown => false,
        }
    }

    /// Whether it serves this, of an upstream that it reaches.
    pub(crate) fn shows(self, gateway: &Engine, target: &Target) -> bool {
        let Scope::View(index) = self.0 else { return true };
        gateway.views.get(index).is_some_and(|view| view.1.matches(target.full_name()))
    }

    /// The upstream that a client's name or URI belongs to, and the rest of it.
    pub(crate) fn split<'a, 'g>(
        self,
        gateway: &'g Engine,
        kind: TargetKind,
        shown: &'a str,
    ) -> Option<(&'g Arc<Route>, Cow<'a, str>)> {
        let named = |text: &'a str, separator| {
            let (name, rest) = text.split_once(separator)?;
            Some((gateway.route(name)?, Cow::from(rest)))
        };
        let (route, rest) = match (self.0, kind, shown.strip_prefix(APP_SCHEME)) {
            (Scope::Upstream(id), ..) => (gateway.route_by_id(id)?, shown.into()),
            (_, TargetKind::Resource, Some(app)) => {
                named(app, SEPARATOR).map(|(route, rest)| (route, Cow::from(APP_SCHEME) + rest))?
            }
            (_, TargetKind::Resource, None) => named(shown.strip_prefix(SCHEME)?, ":")?,
            _ => named(shown, SEPARATOR)?,
        };
        self.reaches(gateway, route, kind).then_some((route, rest))
    }

    pub(crate) fn show_uri<'a>(self, upstream: &str, uri: &'a str) -> Cow<'a, str> {
        match uri.strip_prefix(APP_SCHEME) {
            _ if self.is_direct() => uri.into(),
            Some(app) => [APP_SCHEME, upstream, SEPARATOR, app].concat().into(),
            None => [SCHEME, upstream, ":", uri].concat().into(),
        }
    }
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(crate) fn is_showable(full_name: &str) -> bool {
    full_name.len() <= LONGEST_NAME && full_name.chars().all(is_allowed)
}

/// A name that every client takes, for one that some would not. It depends on nothing but the
/// name and on `attempt`, which is above 0 only if the result was taken.
pub(crate) fn stand_in(full_name: &str, attempt: u32) -> String {
    let readable: String =
        full_name.chars().take(LONGEST_NAME).map(|c| if is_allowed(c) { c } else { '_' }).collect();
    let hash = Digest::of_parts([full_name.as_bytes(), &attempt.to_le_bytes()]).short(HASH_DIGITS);
    format!("{}_{hash}", clip(&readable, LONGEST_NAME - HASH_DIGITS - 1))
}

pub(crate) fn may_be_stand_in(name: &str) -> bool {
    name.rsplit_once('_').is_some_and(|(_, hash)| {
        hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}
