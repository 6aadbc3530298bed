use perpro_core::{Access, SEPARATOR};

use crate::uri;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    Tool,
    Prompt,
    Resource,
}

impl TargetKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
        }
    }
}

/// What a request is about, under the upstream's own name for it.
#[derive(Clone, Debug)]
pub struct Target {
    kind: TargetKind,
    /// `upstream__name`.
    full_name: String,
    /// For a resource.
    pub(crate) loose_name: Option<String>,
    upstream_len: usize,
    access: Access,
}

impl Target {
    pub fn tool(upstream: &str, name: &str, access: Access) -> Self {
        Self::new(TargetKind::Tool, upstream, name, access)
    }

    pub fn prompt(upstream: &str, name: &str) -> Self {
        Self::new(TargetKind::Prompt, upstream, name, Access::Read)
    }

    /// `None` for a URI that a server could resolve to somewhere other than it seems to point.
    pub fn resource(upstream: &str, uri: &str) -> Option<Self> {
        (!uri::misleads(uri)).then(|| Self {
            loose_name: Some([upstream, SEPARATOR, &uri::loose(uri)].concat()),
            ..Self::new(TargetKind::Resource, upstream, &uri::exact(uri), Access::Read)
        })
    }

    fn new(kind: TargetKind, upstream: &str, name: &str, access: Access) -> Self {
        Self {
            kind,
            full_name: [upstream, SEPARATOR, name].concat(),
            loose_name: None,
            upstream_len: upstream.len(),
            access,
        }
    }

    pub fn kind(&self) -> TargetKind {
        self.kind
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// The name that rules match.
    pub fn full_name(&self) -> &str {
        &self.full_name
    }

    pub fn upstream(&self) -> &str {
        self.full_name.get(..self.upstream_len).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.full_name.get(self.upstream_len + SEPARATOR.len()..).unwrap_or_default()
    }
}
