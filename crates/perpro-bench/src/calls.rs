//! Tool calls that are numbered, so that each answer can be tied to its own request.

use anyhow::{Context, Result, ensure};
use hyper::{Request, Response};
use serde_json::Value;

use crate::catalog::READ_TOOL;
use crate::client::Connection;
use crate::gateway::{PATH, PROJECT, UPSTREAM};
use crate::http::POST_HEADERS;
use crate::script::filler;
use crate::upstream::VERSION;

/// Calls that echo a text. They go round the callers, and after each round on to the next tool.
pub(crate) struct Calls {
    pub(crate) tokens: Vec<String>,
    pub(crate) tools: Vec<String>,
    /// The inside of a JSON string.
    pub(crate) text: String,
    /// Further arguments, each with a comma before it.
    pub(crate) more: String,
    pub(crate) operation_ids: bool,
    pub(crate) at_once: usize,
}

impl Calls {
    /// The small read call.
    pub(crate) fn small(tokens: &[String]) -> Self {
        Self {
            tokens: tokens.to_vec(),
            tools: vec![named(READ_TOOL)],
            text: filler(200),
            more: String::new(),
            operation_ids: false,
            at_once: 64,
        }
    }

    pub(crate) fn arguments(&self, n: usize) -> String {
        let Self { text, more, .. } = self;
        format!(r#"{{"project":"{PROJECT}","limit":10,"text":"{n:010}{text}"{more}}}"#)
    }

    pub(crate) fn with_operation_ids(tokens: &[String]) -> Self {
        Self {
            tools: vec![named(crate::catalog::WRITE_TOOL)],
            operation_ids: true,
            ..Self::small(tokens)
        }
    }

    pub(crate) fn request(&self, n: usize) -> Result<Request<String>> {
        let (token, tool) = (turn(&self.tokens, n)?, turn(&self.tools, n / self.tokens.len())?);
        let mut request = call(token, n, tool, &self.arguments(n))?;
        if self.operation_ids {
            // Scattered, as random ids are over an index.
            let id = format!("{:08x}-0000-4000-8000-{n:012x}", (n as u32).reverse_bits());
            request.headers_mut().insert("idempotency-key", id.parse()?);
        }
        Ok(request)
    }

    pub(crate) async fn send(&self, connection: &mut Connection, n: usize) -> Result<()> {
        self.check(succeeded(&connection.send(self.request(n)?).await?)?, n)
    }

    pub(crate) fn check(&self, body: &str, n: usize) -> Result<()> {
        let after = |mark: &str| body.split_once(mark).map(|(_, rest)| rest);
        let id = after(&format!(r#""id":{n}"#)).is_some_and(|rest| rest.starts_with([',', '}']));
        let rest =
            after(&format!(r#""text":"{n:010}"#)).and_then(|rest| rest.strip_prefix(&self.text));
        ensure!(
            id && rest.is_some_and(|rest| rest.starts_with('"')),
            "wrong answer to {n}: {body:.900}"
        );
        Ok(())
    }
}

pub(crate) fn named(tool: &str) -> String {
    format!("{UPSTREAM}__{tool}")
}

pub(crate) fn turn(items: &[String], n: usize) -> Result<&str> {
    Ok(items.get(n % items.len().max(1)).context("nothing to take turns with")?)
}

pub(crate) fn message(id: usize, method: &str, params: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params},"_meta":{{"io.modelcontextprotocol/protocolVersion":"{VERSION}","io.modelcontextprotocol/clientCapabilities":{{}}}}}}}}"#
    )
}

pub(crate) fn post(token: &str, id: usize, method: &str, params: &str) -> Result<Request<String>> {
    let mut request = Request::post(PATH)
        .header("authorization", format!("Bearer {token}"))
        .header("mcp-protocol-version", VERSION)
        .header("mcp-method", method);
    for (name, value) in POST_HEADERS {
        request = request.header(name, value);
    }
    Ok(request.body(message(id, method, params))?)
}

pub(crate) fn call(token: &str, id: usize, tool: &str, arguments: &str) -> Result<Request<String>> {
    let params = format!(r#""name":"{tool}","arguments":{arguments}"#);
    let mut request = post(token, id, "tools/call", &params)?;
    request.headers_mut().insert("mcp-name", tool.parse()?);
    Ok(request)
}

pub(crate) fn succeeded(answer: &Response<String>) -> Result<&str> {
    let (status, body) = (answer.status(), answer.body());
    let good =
        status == 200 && body.contains(r#""result":"#) && !body.contains(r#""isError":true"#);
    ensure!(good, "wrong answer: HTTP {status}: {body:.900}");
    Ok(body)
}

/// The string at a JSON pointer in an answer, or in the last event of a streamed one.
pub(crate) fn member(body: &str, pointer: &str) -> Result<String> {
    let json = body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(body);
    let answer: Value = serde_json::from_str(json).with_context(|| format!("{body:.900}"))?;
    let found = answer.pointer(pointer).and_then(Value::as_str);
    Ok(found.with_context(|| format!("no {pointer} in {body:.900}"))?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::Calls;

    #[test]
    fn only_the_echo_of_the_same_call_is_correct() {
        let calls = Calls { text: "a".into(), ..Calls::small(&[]) };
        let check = |id, text| calls.check(&format!(r#"{{"id":{id},"text":"{text}"}}"#), 7).is_ok();
        assert!(check(7, "0000000007a"));
        assert!(!check(70, "0000000007a") && !check(7, "0000000008a") && !check(7, "0000000007ab"));
    }
}
