//! Credentials, names, addresses, settings and records. The first line says which.
#![no_main]

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use perpro_core::{Digest, Name, Printable, Qualified, clip};
use perpro_fuzz::{Tree, lines, pick};
use perpro_http::Address;
use perpro_settings::{Document, Field, Notes, Value};
use serde_json::json;

#[allow(dead_code)]
#[path = "../../crates/perpro-identity/src/bearer.rs"]
mod bearer;
#[allow(dead_code)]
#[path = "../../crates/perpro-identity/src/claims.rs"]
mod claims;
#[allow(dead_code)]
#[path = "../../crates/perpro-evidence/src/filter.rs"]
mod filter;
#[allow(dead_code)]
#[path = "../../crates/perpro-identity/src/jwt.rs"]
mod jwt;
#[allow(dead_code)]
#[path = "../../crates/perpro-identity/src/rejection.rs"]
mod rejection;

// What those files name, without the network and the store behind it.
use issuer::{Profile, Workspace};
use rejection::{Cause, Rejection};

#[allow(dead_code)]
mod issuer {
    use jsonwebtoken::{Algorithm, DecodingKey};
    use perpro_core::{Digest, Name};

    use crate::Rejection;
    use crate::claims::{ClaimNames, Claims};

    pub enum Workspace {
        Fixed(Name),
        Claim(String),
        Asserted,
    }

    pub struct Profile {
        pub name: String,
        pub claims: ClaimNames,
        pub workspace: Workspace,
        pub require: Vec<(String, Vec<serde_json::Value>)>,
    }

    /// It is its own key set and key.
    pub struct Issuer {
        pub settings: Profile,
        pub issuer: String,
        pub decoding: DecodingKey,
        pub fingerprint: Digest,
    }

    impl Issuer {
        pub async fn keys_for(&self, _: Option<&str>) -> Result<&Self, Rejection> {
            Ok(self)
        }

        pub fn named(&self, _: Option<&str>) -> [&Self; 0] {
            []
        }

        pub fn signs_with(&self, _: Algorithm) -> bool {
            false
        }
    }

    pub fn is_issued_by(_: &Claims, _: &str) -> bool {
        false
    }
}

struct Digests;

impl Digests {
    fn value(&self, value: &[u8]) -> Digest {
        Digest::of(value)
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = match pick(data) {
        Some((b'j', text)) => token(lines(text)),
        Some((b'b', text)) => authorization(text),
        Some((b'n', text)) => name(text),
        Some((b'a', text)) => address(lines(text)),
        Some((b's', text)) => settings(text),
        Some((b'm', text)) => moment(text),
        Some((b'r', text)) => record(text),
        _ => None,
    }
});

fn token([header, payload]: [&str; 2]) -> Option<()> {
    if let Some(raw) = jwt::Jwt::split(header) {
        assert!(header.strip_prefix(raw.signed).unwrap().starts_with('.'));
        _ = (raw.algorithm(), raw.claims());
    }
    let signed = [header, payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let (token, unsigned) = (format!("{signed}.c2ln"), format!("{signed}."));
    let jwt = jwt::Jwt::split(&token)?;
    assert_eq!(jwt.signed, signed);
    assert!(jwt::Jwt::split(&unsigned).unwrap().algorithm().is_err());
    let algorithm = format!("{:?}", jwt.algorithm().ok()?);
    assert!(["RS", "PS", "ES", "Ed"].iter().any(|family| algorithm.starts_with(family)));
    if let Some(header @ Tree::Members(_)) = Tree::read(header.as_bytes()) {
        assert_eq!(header.given("alg"), Some(&Tree::Text(algorithm)));
        assert_eq!(header.given("crit"), None);
    }

    let claims = jwt.claims().ok()?;
    let sent: serde_json::Value = serde_json::from_str(payload).ok()?;
    let audience = sent["aud"].as_array().map_or(std::slice::from_ref(&sent["aud"]), |all| all);
    assert_eq!(claims.check_audience(&["perpro"]).is_ok(), audience.contains(&json!("perpro")));
    _ = claims.time("exp");
    let issuer = Profile {
        name: "corp".into(),
        claims: claims::ClaimNames {
            groups: vec!["groups".into(), "realm.access.roles".into()],
            context: Some("ctx".into()),
            ..Default::default()
        },
        workspace: Workspace::Fixed(Name::default_workspace()),
        require: Vec::new(),
    };
    let identity = claims.identify(&issuer, 3).ok()?;
    let subject = identity.subject().unwrap();
    assert_eq!(subject.id(), sent["sub"].as_str().map_or(sent["sub"].to_string(), String::from));
    let names = identity.groups.iter().chain(&identity.actors).chain(&identity.client);
    assert!(names.chain([subject]).all(|name| name.issuer() == "corp"));
    assert!(identity.actors.len() <= 3 && sent["cnf"].is_null());
    assert_eq!(identity.actors.is_empty(), sent["act"].is_null());
    assert_eq!(identity.context.is_some(), sent.get("ctx").is_some());
    assert!(identity.groups.len() >= sent["groups"].as_array().map_or(0, Vec::len));
    Some(())
}

/// A URI, then one header a line.
fn authorization(text: &str) -> Option<()> {
    let (uri, headers) = text.split_once('\n')?;
    let request = http::Request::get(uri);
    let request = headers.split('\n').fold(request, |all, one| all.header("authorization", one));
    let (parts, ()) = request.body(()).ok()?.into_parts();
    let token = bearer::bearer_token(&parts).ok()?;
    let words: Vec<_> = headers.split_ascii_whitespace().collect();
    assert!(
        matches!(words[..], [scheme, only] if scheme.eq_ignore_ascii_case("bearer") && only == token)
    );
    assert!(!headers.contains([',', '\n']));
    let query = parts.uri.query().unwrap_or_default();
    assert!(!query.split('&').any(|pair| pair.starts_with("access_token=")));
    Some(())
}

fn name(text: &str) -> Option<()> {
    assert!(!Printable(text).to_string().contains(char::is_control));
    assert!(text.starts_with(clip(text, 7)) && clip(text, 7).len() <= 7);
    if let Ok(digest) = text.parse::<Digest>() {
        assert!(text.to_ascii_lowercase().ends_with(&digest.to_string()));
    }
    assert_eq!(Name::new(text).ok(), serde_json::from_value(json!(text)).ok());
    assert_eq!(Qualified::parse(text).ok(), serde_json::from_value(json!(text)).ok());
    let [issuer, id] = lines(text);
    let name = Qualified::new(issuer, id).ok()?;
    assert_eq!((name.issuer(), name.id()), (issuer, id));
    assert_eq!(Qualified::parse(name.as_str()).as_ref(), Ok(&name));
    assert!(!name.as_str().contains(char::is_control));
    Some(())
}

/// Addresses are only parsed. Nothing is sent.
fn address([text, reference]: [&str; 2]) -> Option<()> {
    // By the host that the HTTP client would see.
    let is_local = |address: &Address| {
        let uri = address.uri();
        let host = uri.host().unwrap().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    };
    let check = |address: &Address| {
        let uri = address.uri();
        assert!(uri.scheme_str() == Some("https") || is_local(address));
        let origin = format!("{}://{}", uri.scheme_str().unwrap(), uri.authority().unwrap());
        assert_eq!(format!("{address:?}"), origin);
        assert_eq!(Address::parse(address.expose(), false).unwrap().expose(), address.expose());
    };
    let address = Address::parse(text, false).ok()?;
    check(&address);
    let joined = address.join(reference).ok()?;
    check(&joined);
    assert!(is_local(&address) || !is_local(&joined));
    Some(())
}

fn settings(text: &str) -> Option<()> {
    let document = || Document { name: "file".into(), base: Path::new(".").into() };
    let variable = Value::variable(text.into(), document());
    assert!(text.starts_with(['[', '{']) || variable.content() == text);
    let (parsed, expected) = (Value::parse(text, document()), text.parse::<toml::Table>());
    let mut value = match parsed {
        Ok(value) => value,
        Err(problem) => {
            assert!(expected.is_err());
            assert_eq!(problem.to_string().matches(char::is_control).count(), 1);
            return None;
        }
    };
    if let (Ok(table), false) = (expected, text.contains("$__toml")) {
        assert_eq!(value.content(), content(table.into()));
    }
    let notes = Notes::default();
    let root = Field::root(&value, &notes);
    for (key, field) in root.only(&["listen", "upstreams"]).entries() {
        assert!((1..=text.split('\n').count()).contains(&field.value.origin.line.unwrap()));
        // A setting is read, or its mistake is noted.
        let before = notes.problems.borrow().len();
        let (number, duration) = (root.number(key, 1..=100), root.duration(key, Duration::ZERO));
        let unread = [number.is_none(), duration.is_none(), field.text().is_none()];
        assert_eq!(notes.problems.borrow().len() - before, unread.iter().filter(|no| **no).count());
    }
    value.overlay(&["a", "b"], Value::variable("set".into(), document()));
    assert!(value.content().to_string().contains(r#":"set""#));
    Some(())
}

fn content(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Array(items) => items.into_iter().map(content).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(k, v)| (k, content(v))).collect(),
        toml::Value::Float(_) | toml::Value::Datetime(_) => serde_json::Value::Null,
    }
}

fn moment(text: &str) -> Option<()> {
    let (first, last) = filter::moment(text).ok()?;
    assert!((0..24 * 3600).contains(&last.duration_since(first).as_secs()) && first <= last);
    assert_eq!(filter::moment(&first.to_string()), Ok((first, first)));
    Some(())
}

fn record(text: &str) -> Option<()> {
    let terms = |line: &str| {
        let mut terms = BTreeSet::new();
        let fields = filter::Fields::read(line.as_bytes())?;
        fields.terms(|facet, text| {
            // What the index holds, a search finds.
            assert!(filter::Filter::default().and_any([(facet, text)]).admits(&fields));
            terms.insert((facet as u8, text.to_owned()));
        });
        Some(terms)
    };
    assert!(text.ends_with('\n') || terms(text).is_none(), "a torn line is read");
    let own = terms(&format!("{text}\n"))?;
    assert_eq!(terms(&(Tree::read(text.as_bytes())?.respelt() + "\n")), Some(own));
    Some(())
}
