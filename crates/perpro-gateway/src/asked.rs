//! The parse step: one request, with what its era and session say about it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use perpro_core::{Identity, clip};
use perpro_evidence::Record;

use perpro_policy::{Standing, TargetKind};
use perpro_wire::{
    Arguments, Capabilities, Era, Level, Method, Object, Request, RpcError, Version, meta, mirror,
};
use uuid::Uuid;

use crate::refusal::Refusal;
use crate::route::{Route, UpstreamSession};
use crate::spans::Tracing;
use crate::steps::Outlet;
use crate::{Engine, Final, Session, Visit};

pub(crate) struct Asked {
    pub(crate) gateway: Arc<Engine>,
    pub(crate) visit: Arc<Visit>,
    pub(crate) outlet: Arc<Outlet>,
    pub(crate) id: Bytes,
    /// `None` for one that this era does not have.
    pub(crate) method: Option<Method>,
    pub(crate) version: Version,
    pub(crate) params: Object,
    /// What is left of `_meta` once the protocol's and the gateway's keys are taken out.
    pub(crate) meta: Object,
    pub(crate) arguments: Arguments,
    pub(crate) capabilities: Capabilities,
    pub(crate) level: Option<Level>,
    pub(crate) progress_token: Option<Bytes>,
    pub(crate) declared: Option<String>,
    operation: Option<Bytes>,
    pub(crate) tracing: Option<Box<Tracing>>,
}

/// `clientInfo` as one short text.
pub(crate) fn declared(info: Option<&Bytes>) -> Option<String> {
    let info = Object::parse(info?)?;
    let (name, version) = (info.text("name")?, info.text("version").unwrap_or_default());
    Some([clip(&name, 64), clip(&version, 32)].join(" ").trim_end().to_owned())
}

/// A result's `_meta`, without the keys that only the gateway may write.
pub(crate) fn upstream_meta(result: &Object) -> Object {
    let mut theirs = result.object("_meta").unwrap_or_default();
    theirs.retain(|key| {
        !key.starts_with(meta::OURS.as_bytes()) && key != meta::SERVER_INFO.as_bytes()
    });
    theirs
}

pub(crate) fn era_of(visit: &Visit, meta: &Object) -> Era {
    let by_header = visit.version_header().and_then(Version::parse).map(Version::era);
    if meta.get(meta::VERSION).is_some() { Era::New } else { by_header.unwrap_or(Era::Old) }
}

impl Asked {
    /// Comes with the refusal that the request has earned, if any.
    pub(crate) fn read(
        gateway: Arc<Engine>,
        visit: Arc<Visit>,
        outlet: Arc<Outlet>,
        request: Request,
    ) -> (Self, Result<(), Box<Refusal>>) {
        let Request { id, method: name, params, mut meta, arguments } = request;
        let era = match name.as_str() {
            "initialize" if meta.get(meta::VERSION).is_none() => Era::Old,
            _ => era_of(&visit, &meta),
        };
        let mut asked = Self {
            method: Method::parse(&name, era),
            version: if era == Era::New {
                Version::NEW
            } else {
                visit.old_version().min(Version::LATEST_OLD)
            },
            progress_token: meta.remove(meta::PROGRESS_TOKEN).filter(|token| token != "null"),
            meta: Object::new(),
            capabilities: Capabilities::NONE,
            level: None,
            declared: None,
            operation: meta.given(meta::OPERATION).cloned(),
            tracing: None,
            gateway,
            visit,
            outlet,
            id,
            params,
            arguments,
        };
        let terms = if era == Era::New { asked.read_new(&name, &meta) } else { asked.read_old() };
        let known = || {
            Refusal::new(
                crate::refusal::Told::error(RpcError::method_not_found()),
                "unknown_method",
            )
            .because(&name)
        };
        let checked =
            terms.map_err(|error| Refusal::protocol(error).with_status(StatusCode::BAD_REQUEST));
        let checked = checked.and_then(|()| asked.method.map(drop).ok_or_else(known));

        let own = [meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];
        meta.retain(|key| {
            !own.iter().any(|own| own.as_bytes() == key) && !key.starts_with(meta::OURS.as_bytes())
        });
        asked.meta = meta;
        if let Some((exporter, method)) = asked
            .gateway
            .exporter
            .as_ref()
            .zip(asked.method)
            .filter(|(_, method)| !matches!(method, Method::Ping | Method::Listen))
        {
            let steps = ["verify", "parse"].into_iter().zip(asked.visit.times).collect();
            asked.tracing = exporter.begin(asked.trace_parent(), method.as_str(), steps);
        }
        (asked, checked)
    }

    fn read_new(&mut self, method: &str, meta: &Object) -> Result<(), RpcError> {
        let missing = |key| RpcError::invalid_params(format!("params._meta needs {key}"));
        let version = meta.text(meta::VERSION).ok_or_else(|| missing(meta::VERSION))?;
        self.mirrors(&mirror::VERSION, &version)?;
        if Version::parse(&version) != Some(Version::NEW) {
            return Err(RpcError::unsupported_version(clip(&version, 64)));
        }
        self.capabilities = meta
            .get(meta::CAPABILITIES)
            .and_then(Capabilities::parse)
            .ok_or_else(|| missing(meta::CAPABILITIES))?;
        self.mirrors(&mirror::METHOD, method)?;
        if let Some(name) =
            self.method.and_then(Method::named_by).and_then(|key| self.params.text(key))
        {
            self.mirrors(&mirror::NAME, &name)?;
        }
        let level = |level: &Bytes| {
            Level::parse(level)
                .ok_or_else(|| RpcError::invalid_params("There is no such log level"))
        };
        self.level = meta.given(meta::LOG_LEVEL).map(level).transpose()?;
        self.declared = declared(meta.get(meta::CLIENT_INFO));
        Ok(())
    }

    fn mirrors(&self, name: &HeaderName, body: &str) -> Result<(), RpcError> {
        self.visit.headers().map_or(Ok(()), |headers| mirror::expect(headers, name, body))
    }

    /// Notes that a step of the pipeline begins.
    pub(crate) fn step(&self, name: &'static str) {
        self.tracing.iter().for_each(|tracing| tracing.step(name));
    }

    pub(crate) fn traced(&self, note: impl FnOnce(&mut crate::spans::Timeline)) {
        if let Some(tracing) = &self.tracing {
            note(&mut tracing.timeline.lock());
        }
    }

    /// The same request under a later configuration.
    pub(crate) fn under(&self, gateway: Arc<Engine>) -> Self {
        let visit = Arc::new(Visit {
            endpoint: self.visit.endpoint.under(&self.gateway, &gateway),
            ..Visit::clone(&self.visit)
        });
        Self {
            gateway,
            visit,
            outlet: self.outlet.clone(),
            id: self.id.clone(),
            params: Object::new(),
            meta: Object::new(),
            arguments: Arguments::NONE,
            capabilities: self.capabilities.clone(),
            progress_token: None,
            declared: self.declared.clone(),
            operation: None,
            tracing: None,
            ..*self
        }
    }

    fn read_old(&mut self) -> Result<(), RpcError> {
        let unknown =
            self.visit.version_header().filter(|version| Version::parse(version).is_none());
        if let Some(version) = unknown.filter(|_| self.method != Some(Method::Initialize)) {
            return Err(RpcError::unsupported_version(clip(version, 64)));
        }
        if let Some(session) = &self.visit.session {
            self.level = *session.level.lock();
            self.capabilities = session.capabilities.clone();
        }
        Ok(())
    }

    /// A request that meant to name one and failed must not run as if it had named none.
    pub(crate) fn operation(&self) -> Result<Option<Uuid>, Box<Refusal>> {
        let headers = self
            .visit
            .headers()
            .into_iter()
            .flat_map(|headers| {
                headers.get_all(const { HeaderName::from_static("idempotency-key") })
            })
            .map(|value| value.as_bytes());
        let read = |raw: &[u8]| Uuid::try_parse(str::from_utf8(raw).ok()?.trim_matches('"')).ok();
        let mut given = self.operation.as_deref().into_iter().chain(headers).map(read);
        match given.next() {
            None => Ok(None),
            Some(first) if first.is_some() && given.all(|other| other == first) => Ok(first),
            Some(_) => {
                Err(Refusal::invalid("An operation id is one UUID, in _meta or Idempotency-Key"))
            }
        }
    }

    pub(crate) fn era(&self) -> Era {
        self.version.era()
    }

    pub(crate) fn identity(&self) -> &Identity {
        self.visit.caller.identity()
    }

    pub(crate) fn standing(&self) -> Standing<'_> {
        self.gateway.policy.remembered_standing(self.identity(), self.visit.caller.memo())
    }

    /// The session of an older client.
    pub(crate) fn session(&self) -> Option<&Arc<Session>> {
        self.visit.session.as_ref().filter(|_| self.era() == Era::Old)
    }

    pub(crate) fn session_at(&self, route: &Route) -> UpstreamSession {
        route.session(&self.visit.caller, &self.capabilities, self.era())
    }

    /// The upstreams at this endpoint of which some rule could allow this caller one of `kinds`.
    pub(crate) fn routes(&self, kinds: &[TargetKind]) -> Vec<&Arc<Route>> {
        let (gateway, standing) = (&*self.gateway, self.standing());
        let open = |route: &Route, kind| {
            self.visit.endpoint.reaches(gateway, route, kind)
                && standing.reaches(route.name(), kind)
        };
        gateway.routes.iter().filter(|route| kinds.iter().any(|kind| open(route, *kind))).collect()
    }

    /// The fields that every record about this request starts from.
    pub(crate) fn record(&self) -> Record<'_> {
        Record {
            asker: self.visit.asker(),
            session: self.session().map(|session| session.name.as_str()),
            source: Some(&self.visit.source),
            declared: self.declared.as_deref().or_else(|| self.session()?.declared.as_deref()),
            method: self.method.map(Method::as_str),
            policy: Some(self.gateway.policy.hash()),
            ..Record::default()
        }
    }

    /// Gives a result its `_meta`, and what this client's era expects of every result.
    pub(crate) fn complete(&self, mut result: Object, mut meta: Object) -> Object {
        if self.era() == Era::New {
            meta.set(meta::SERVER_INFO, meta::IMPLEMENTATION);
            if result.given("resultType").is_none() {
                result.set("resultType", r#""complete""#);
            }
        }
        if meta.is_empty() { result } else { result.with("_meta", meta) }
    }

    /// A result of the gateway's own.
    pub(crate) fn answer(&self, result: Object) -> Final {
        Final::new(StatusCode::OK, Some(self.id.clone()), Ok(self.complete(result, Object::new())))
    }

    /// Adds cache hints for the new era. What one caller may see is never for another.
    pub(crate) fn private(&self, mut result: Object) -> Object {
        if self.era() == Era::New {
            result.set("cacheScope", r#""private""#);
            if result.given("ttlMs").is_none() {
                result.set("ttlMs", "0");
            }
        }
        result
    }
}
