//! What a client posts, read strictly.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::schema::same_but_for_case;
use crate::{Json, JsonError, Kind, Node, Notification, Object, Reply, RpcError, meta};

// `Incoming::read` takes their values by position.
const ENVELOPE: &[&str; 6] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS: &[&str; 13] = &[
    "arguments",
    "_meta",
    "ref",
    "name",
    "uri",
    "argument",
    "context",
    "cursor",
    "taskId",
    "task",
    "requestState",
    "inputResponses",
    "notifications",
];
const META: &[&str; 6] = &[
    meta::VERSION,
    meta::CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
    meta::PROGRESS_TOKEN,
    meta::OPERATION,
];
const REFERENCE: &[&str; 3] = &["type", "name", "uri"];

const LARGEST_BATCH: usize = 100;

/// A message that cannot be served, with its id if that much could be read.
#[derive(Debug)]
pub struct Malformed {
    pub id: Option<Bytes>,
    pub error: RpcError,
    /// Whether readers could disagree about it, rather than all reject it.
    pub ambiguous: bool,
}

/// The body of one POST.
pub enum Post {
    Single(Incoming),
    Batch(Vec<Result<Incoming, Malformed>>),
}

pub enum Incoming {
    Request(Request),
    Notification(Notification),
    /// An older client's answer to a request of the server's.
    Response {
        id: Bytes,
        reply: Reply,
    },
}

pub struct Request {
    pub id: Bytes,
    pub method: String,
    /// All parameters but `_meta`.
    pub params: Object,
    pub meta: Object,
    pub arguments: Arguments,
}

impl Request {
    /// One with no parameters.
    pub fn bare(id: Bytes, method: crate::Method) -> Self {
        let (params, meta) = Default::default();
        Self { id, method: method.as_str().into(), params, meta, arguments: Arguments::NONE }
    }
}

/// The `arguments` of a request: the very bytes that are forwarded. Absent ones read as `{}`.
#[derive(Clone)]
pub struct Arguments(Option<(Arc<Json>, u32)>);

impl Arguments {
    pub const NONE: Self = Self(None);

    pub fn node(&self) -> Node<'_> {
        #[expect(clippy::expect_used, reason = "the text is a constant")]
        static EMPTY: LazyLock<Json> =
            LazyLock::new(|| Json::parse("{}".into(), 1).expect("an empty object is JSON"));
        self.0.as_ref().map_or_else(|| EMPTY.root(), |(json, index)| json.node(*index))
    }
}

impl Post {
    pub fn parse(body: &Bytes, depth: usize) -> Result<Self, Malformed> {
        let json = Json::parse(body.clone(), depth).map_err(|error| {
            let ambiguous = matches!(error, JsonError::RepeatedKey(_));
            let code = if ambiguous { RpcError::INVALID_REQUEST } else { RpcError::PARSE };
            let id = Object::parse(body).and_then(|lenient| lenient.get("id").cloned());
            let error = RpcError::new(code, format!("The request is not acceptable JSON: {error}"));
            Malformed { id: id.filter(|id| is_id(id)), error, ambiguous }
        })?;
        let json = Arc::new(json);
        let root = json.root();
        if root.kind() != Kind::Array {
            return Incoming::read(&json, root).map(Self::Single);
        }
        if !(1..=LARGEST_BATCH).contains(&root.elements().count()) {
            return Err(invalid(None, format!("A batch holds 1 to {LARGEST_BATCH} messages")));
        }
        Ok(Self::Batch(root.elements().map(|item| Incoming::read(&json, item)).collect()))
    }
}

impl Incoming {
    fn read(json: &Arc<Json>, message: Node<'_>) -> Result<Self, Malformed> {
        let mut misspelt = None;
        let [version, given_id, method, params, result, error] =
            pick(Some(message), ENVELOPE, &mut misspelt);
        let given = |value: &Node<'_>| value.kind() != Kind::Null;
        let (id, params) = (given_id.map(Node::bytes).filter(|id| is_id(id)), params.filter(given));
        let [arguments, meta, reference, ..] = pick(params, PARAMS, &mut misspelt);
        let meta = meta.filter(given);
        pick(meta, META, &mut misspelt);
        pick(reference, REFERENCE, &mut misspelt);
        if let Some(field) = misspelt {
            let message = format!("A key differs only by case from `{field}`");
            return Err(Malformed { ambiguous: true, ..invalid(id, message) });
        }
        if version.and_then(Node::as_utf8).is_none_or(|version| *version != *b"2.0") {
            return Err(invalid(id, r#"A message is an object with "jsonrpc": "2.0""#));
        }
        if given_id.is_some() && id.is_none() {
            return Err(invalid(None, "An id is a string or a number"));
        }
        if [params, meta].into_iter().flatten().any(|node| node.kind() != Kind::Object) {
            return Err(invalid(id, "`params` and `_meta` are objects"));
        }

        let Some(method) = method.and_then(Node::as_str) else {
            let error = error.map(|error| Err(error.to_object()));
            return match (id, error.or_else(|| Some(Ok(result?.to_object())))) {
                (Some(id), Some(reply)) => Ok(Self::Response { id, reply }),
                (id, _) => Err(invalid(id, "A message has a method, a result or an error")),
            };
        };
        let (method, mut params) =
            (method.into_owned(), params.map(Node::to_object).unwrap_or_default());
        let Some(id) = id else {
            return Ok(Self::Notification(Notification { method: method.into(), params }));
        };
        params.remove("_meta");
        Ok(Self::Request(Request {
            id,
            method,
            params,
            meta: meta.map(Node::to_object).unwrap_or_default(),
            arguments: Arguments(arguments.filter(given).map(|node| (json.clone(), node.index()))),
        }))
    }
}

fn is_id(raw: &[u8]) -> bool {
    matches!(raw.first(), Some(b'"' | b'-' | b'0'..=b'9'))
}

fn invalid(id: Option<Bytes>, message: impl Into<std::borrow::Cow<'static, str>>) -> Malformed {
    Malformed { id, error: RpcError::new(RpcError::INVALID_REQUEST, message), ambiguous: false }
}

/// The values of `fields`, in their order. `misspelt` gets the first field that some readers would
/// fill from a key of `object`, and others would not.
fn pick<'a, const N: usize>(
    object: Option<Node<'a>>,
    fields: &[&'static str; N],
    misspelt: &mut Option<&'static str>,
) -> [Option<Node<'a>>; N] {
    let mut values = [None; N];
    for (key, value) in object.into_iter().flat_map(Node::members) {
        let name = key.as_utf8().unwrap_or_default();
        match fields.iter().zip(&mut values).find(|(field, _)| *field.as_bytes() == *name) {
            Some((_, place)) => *place = Some(value),
            None => {
                let key = key.as_str().unwrap_or_default();
                *misspelt = misspelt.or_else(|| {
                    fields.iter().copied().find(|field| same_but_for_case(&key, field))
                });
            }
        }
    }
    values
}
