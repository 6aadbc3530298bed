use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use perpro_core::{Digest, Limits, Posture, Printable, clip};
use perpro_policy::Target;
use perpro_wire::{
    Era, Json, Kind, List, Node, Object, Schema, Spelling, canonical, mirror, quote,
};
use serde_json::{Value, json};

use crate::Endpoint;
use crate::route::Route;

const SHARED_NOTE: &str = "Runs under a shared account, not as the caller.";

/// Clients reject a whole list over one member of the wrong type.
const MEMBERS: [(&str, Kind); 11] = [
    ("name", Kind::String),
    ("title", Kind::String),
    ("description", Kind::String),
    ("mimeType", Kind::String),
    ("inputSchema", Kind::Object),
    ("outputSchema", Kind::Object),
    ("annotations", Kind::Object),
    ("execution", Kind::Object),
    ("_meta", Kind::Object),
    ("arguments", Kind::Array),
    ("icons", Kind::Array),
];

/// One tool, prompt, resource or template.
pub(crate) struct Entry {
    list: List,
    /// The upstream's own name or URI for it.
    pub(crate) name: String,
    /// A tool's or prompt's name at `/mcp`.
    pub(crate) shown: String,
    pub(crate) target: Arc<Target>,
    /// Exactly as the upstream listed it.
    pub(crate) raw: Bytes,
    /// Of its canonical form.
    pub(crate) digest: Digest,
    pub(crate) params: mirror::Params,
    /// Whether an old server runs it only as a task.
    pub(crate) needs_task: bool,
    checks: OnceLock<Checks>,
}

pub(crate) struct Checks {
    pub(crate) spelling: Spelling,
    /// `Ok(None)` if there is none to apply.
    pub(crate) schema: Result<Option<Schema>, String>,
}

impl Entry {
    pub(super) fn read(route: &Route, list: List, raw: &Bytes) -> Result<Self, String> {
        let json = Json::parse(raw.clone(), Limits::CEILING.json_depth - 8)
            .map_err(|error| format!("an entry: {error}"))?;
        let given = |key| json.root().get(key).filter(|value| value.kind() != Kind::Null);
        let name = given(list.key()).and_then(Node::as_str).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("an entry has no {}", list.key()))?.into_owned();
        let unusable = |why: &str| format!("{}: {why}", clip(&name, 128));
        if let Some((key, _)) =
            MEMBERS.iter().find(|(key, kind)| given(key).is_some_and(|value| value.kind() != *kind))
        {
            return Err(unusable(&format!("its {key} has the wrong type")));
        }
        let hint = |key| given("annotations")?.get(key)?.as_bool();
        let hints =
            (hint("readOnlyHint").unwrap_or(false), hint("destructiveHint").unwrap_or(true));
        let target = match list {
            List::Tools => Target::tool(route.name(), &name, route.outline.access(&name, hints)),
            List::Prompts => Target::prompt(route.name(), &name),
            _ => Target::resource(route.name(), &name)
                .ok_or_else(|| unusable("its URI has a dot segment"))?,
        };
        Ok(Self {
            params: mirror::Params::of(given("inputSchema").map_or(b"{}", Node::raw))
                .map_err(unusable)?,
            digest: Digest::of_stream(|feed| canonical(json.root(), feed)),
            needs_task: given("execution")
                .and_then(|execution| execution.get("taskSupport")?.as_str())
                .is_some_and(|support| support == "required"),
            shown: String::new(),
            raw: raw.clone(),
            checks: OnceLock::new(),
            list,
            name,
            target: Arc::new(target),
        })
    }

    /// Whether it waits for `perpro tools accept`.
    pub(crate) fn is_withheld(&self, route: &Route) -> bool {
        route.outline.pin
            && self.list == List::Tools
            && !route.accepted.load().contains(&self.digest)
    }

    /// Compiled at the first call, since most tools are never called.
    pub(crate) fn checks(&self, route: &Route) -> &Checks {
        self.checks.get_or_init(|| {
            // Depth and syntax were checked on reading, so only a number beyond `f64` fails here.
            let definition =
                serde_json::from_slice::<Value>(&self.raw).map_err(|error| error.to_string());
            let member = |key| {
                definition
                    .as_ref()
                    .ok()
                    .and_then(|definition| definition.get(key))
                    .filter(|value| !value.is_null())
            };
            if self.list == List::Prompts {
                let arguments = member("arguments").and_then(Value::as_array).into_iter().flatten();
                let properties: Value = arguments
                    .filter_map(|argument| Some((argument.get("name")?.as_str()?, true)))
                    .collect();
                return Checks {
                    spelling: Spelling::of(&json!({ "properties": properties })),
                    schema: Ok(None),
                };
            }
            let applied = member("inputSchema").filter(|_| !route.skip_schema.matches(&self.name));
            let schema = definition
                .as_ref()
                .map_err(String::clone)
                .and_then(|_| applied.map(Schema::compile).transpose());
            if let Err(error) = &schema {
                let (tool, error) = (Printable(&self.name), Printable(clip(error, 300)));
                tracing::warn!(
                    upstream = route.name(),
                    "{tool} is refused until it is named in skip_schema: {error}"
                );
            }
            Checks { spelling: Spelling::of(member("inputSchema").unwrap_or(&Value::Null)), schema }
        })
    }

    /// As a client of this era sees it at this endpoint.
    pub(super) fn show(
        &self,
        route: &Route,
        endpoint: Endpoint,
        era: Era,
        posture: Posture,
    ) -> Object {
        let mut shown = Object::parse(&self.raw).unwrap_or_default();
        for (key, _) in MEMBERS {
            if shown.given(key).is_none() {
                shown.remove(key);
            }
        }
        match self.list {
            List::Resources | List::Templates => {
                shown.set(self.list.key(), quote(&endpoint.show_uri(route.name(), &self.name)));
                if shown.get("name").is_none() {
                    shown.set("name", quote(&self.name));
                }
            }
            _ if endpoint.is_direct() => {}
            _ => shown.set("name", quote(&self.shown)),
        }
        if self.list != List::Tools {
            return shown;
        }
        if !endpoint.is_direct() {
            let point = |holder: &mut Object, key| {
                if let Some(uri) = holder.text(key) {
                    holder.set(key, quote(&endpoint.show_uri(route.name(), &uri)));
                }
            };
            shown.edit("_meta", |meta| {
                point(meta, "ui/resourceUri");
                meta.edit("ui", |ui| point(ui, "resourceUri"));
            });
        }
        if self.needs_task {
            shown.edit("execution", |execution| _ = execution.remove("taskSupport"));
        }
        let is_object = |schema: &Object| schema.text("type").is_some_and(|kind| kind == "object");
        let input = shown.object("inputSchema").unwrap_or_default();
        if !is_object(&input) {
            shown.set("inputSchema", input.with("type", r#""object""#));
        }
        // The old era's structured content is always an object.
        if era == Era::Old && shown.object("outputSchema").is_some_and(|output| !is_object(&output))
        {
            shown.remove("outputSchema");
        }
        if posture == Posture::Shared {
            let description =
                format!("{}\n\n{SHARED_NOTE}", shown.text("description").unwrap_or_default());
            shown.set("description", quote(description.trim_start()));
        }
        shown
    }
}
