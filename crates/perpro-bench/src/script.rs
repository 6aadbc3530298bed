//! Writes the wrk script for one contender: a plan, then the Lua that follows it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::caller::{Caller, OLD_VERSION};
use crate::catalog::{self, HIDDEN_PREFIX, LARGE_MARK};
use crate::workload::{Action, Client, Workload};
use crate::{gateway, http, upstream};

/// The script counts up from here, so every id has as many digits and the length is fixed.
const FIRST_ID: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Passes everything on: no renaming, hiding or refusing.
    Proxy,
    Gateway,
}

impl Role {
    fn path(self, workload: &Workload) -> &'static str {
        match self {
            Self::Proxy => workload.upstream_path(),
            Self::Gateway => gateway::PATH,
        }
    }

    fn tool_name(self, tool: &str) -> String {
        match self {
            Self::Proxy => tool.to_owned(),
            Self::Gateway => format!("{}__{tool}", gateway::UPSTREAM),
        }
    }
}

pub(crate) fn generate(
    workload: &Workload,
    role: Role,
    address: SocketAddr,
    callers: &[Caller],
) -> String {
    let (method, tool, mut params, mut expect) = match workload.action {
        Action::Call { tool, argument_bytes } => {
            let (tool, filler) = (role.tool_name(tool), filler(argument_bytes));
            let params = json!({ "name": tool, "arguments": arguments(&filler) });
            ("tools/call", Some(tool), params, json!({ "check": "echo", "filler": filler }))
        }
        Action::List => {
            let names: Vec<_> = catalog::large_names()
                .filter(|name| role == Role::Proxy || !name.starts_with(HIDDEN_PREFIX))
                .map(|name| role.tool_name(&name))
                .collect();
            let expect = json!({ "check": "list", "names": names, "mark": LARGE_MARK });
            ("tools/list", None, json!({}), expect)
        }
    };
    if workload.client == Client::BadSignature && role == Role::Gateway {
        expect = json!({ "check": "refusal" });
    }

    let host = address.to_string();
    let mut headers = vec![("Host", host.as_str())];
    headers.extend(http::POST_HEADERS);
    if workload.client == Client::Old {
        headers.push(("MCP-Protocol-Version", OLD_VERSION));
    } else {
        headers.extend([("MCP-Protocol-Version", upstream::VERSION), ("Mcp-Method", method)]);
        headers.extend(tool.as_deref().map(|tool| ("Mcp-Name", tool)));
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": upstream::VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        if let Some(params) = params.as_object_mut() {
            params.insert("_meta".to_owned(), meta);
        }
    }
    let body = json!({ "jsonrpc": "2.0", "id": FIRST_ID, "method": method, "params": params });
    let body = body.to_string();
    let length = body.len().to_string();
    headers.push(("Content-Length", &length));

    let shared = format!("POST {} HTTP/1.1\r\n{}", role.path(workload), lines(headers));
    let head = |caller: &Caller| format!("{shared}{}\r\n", lines(caller.headers()));
    let plan = json!({
        "first_id": FIRST_ID,
        "heads": callers.iter().map(head).collect::<Value>(),
        "body_around_id": body.split(&FIRST_ID.to_string()).collect::<Value>(),
        "spoil_signatures": workload.client == Client::BadSignature,
        "expect": expect,
    });
    format!("local plan = {}\n{}", lua(&plan), include_str!("load.lua"))
}

/// The text starts with the request's id, which ties each answer to its own request.
fn arguments(filler: &str) -> Value {
    json!({ "project": gateway::PROJECT, "limit": 10, "text": format!("{FIRST_ID}{filler}") })
}

pub(crate) fn filler(argument_bytes: usize) -> String {
    let room = argument_bytes - arguments("").to_string().len();
    let sentence = " The quick brown fox jumps over the lazy dog.";
    let mut text = sentence.repeat(room.div_ceil(sentence.len()));
    text.truncate(room);
    text
}

fn lines(headers: impl IntoIterator<Item = (&'static str, impl AsRef<str>)>) -> String {
    headers.into_iter().map(|(name, value)| [name, ": ", value.as_ref(), "\r\n"].concat()).collect()
}

/// Numbers, booleans and ASCII strings are written alike in JSON and Lua.
fn lua(value: &Value) -> String {
    let entries: Vec<_> = match value {
        Value::Array(items) => items.iter().map(lua).collect(),
        Value::Object(map) => map.iter().map(|(key, v)| format!("{key} = {}", lua(v))).collect(),
        scalar => return scalar.to_string(),
    };
    format!("{{\n{}\n}}", entries.join(",\n"))
}

#[cfg(test)]
mod tests {
    use super::{arguments, filler};

    #[test]
    fn arguments_have_the_size_asked_for() {
        for size in [200, 64 * 1024] {
            assert_eq!(arguments(&filler(size)).to_string().len(), size);
        }
    }
}
