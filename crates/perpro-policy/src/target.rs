use perpro_core::{Access, Memo, SEPARATOR};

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
    pub(crate) loose_names: Vec<String>,
    upstream_len: usize,
    access: Access,
    pub(crate) covered_by: Memo,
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
        // A browser's parser, which many servers use, mends what is no URI by the letter.
        let mended = url::Url::parse(uri).ok();
        let readings = [uri].into_iter().chain(mended.as_ref().map(url::Url::as_str));
        (!uri::misleads(uri)).then(|| Self {
            loose_names: readings
                .map(|uri| [upstream, SEPARATOR, &uri::loose(uri)].concat())
                .collect(),
            ..Self::new(TargetKind::Resource, upstream, &uri::exact(uri), Access::Read)
        })
    }

    fn new(kind: TargetKind, upstream: &str, name: &str, access: Access) -> Self {
        Self {
            kind,
            full_name: [upstream, SEPARATOR, name].concat(),
            loose_names: Vec::new(),
            upstream_len: upstream.len(),
            access,
            covered_by: Memo::default(),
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
