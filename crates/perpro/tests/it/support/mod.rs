mod client;
mod database;
mod desk;
mod gateway;
mod http;
mod issuer;
mod mock;
pub(crate) mod peers;
mod person;
mod sts;

use std::time::Duration;

pub(crate) use serde_json::{Value, json};

pub(crate) use self::client::{Client, EXCHANGE, NEW, OLD, raw, refusal, said};
pub(crate) use self::database::Database;
pub(crate) use self::desk::Desk;
pub(crate) use self::gateway::{Gateway, Setup};
pub(crate) use self::http::{Answer, Seen, Server};
pub(crate) use self::issuer::{AUDIENCE, Issuer, decode, now};
pub(crate) use self::mock::{Mock, tool};
pub(crate) use self::person::{Login, Page, Person};
pub(crate) use self::sts::{Sts, holder};

/// Only ends a test that would hang: no test passes by being quick.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// For what must know its port before it starts. The system does not hand it out again at once.
pub(crate) fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// A rule that lets every caller of these issuers use everything.
pub(crate) fn allow_all(issuers: &[&str]) -> String {
    format!("[[rules]]\nname = \"all\"\neffect = \"allow\"\nissuers = {}\n", json!(issuers))
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("never true: {what}"));
}

/// Asserts that `actual` has every member of `expected`. A `null` stands for an absent one.
#[track_caller]
pub(crate) fn assert_has(actual: &Value, expected: Value) {
    assert!(has(actual, &expected), "expected {expected}\n      in {actual}");
}

pub(crate) fn has(actual: &Value, expected: &Value) -> bool {
    match expected.as_object() {
        Some(members) => {
            actual.is_object() && members.iter().all(|(key, value)| has(&actual[key], value))
        }
        None => actual == expected,
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// One text member of each object in a list.
#[track_caller]
pub(crate) fn column(list: &Value, key: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}
