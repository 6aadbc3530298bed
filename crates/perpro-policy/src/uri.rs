//! The spellings under which rules meet a URI.
//!
//! Servers differ in what they take for the same resource. So an `allow` is held to the exact
//! spelling, and a `deny` also to the loosest.

use percent_encoding::percent_decode_str;

/// Decoded, these would move the borders between a URI's parts.
const DELIMITERS: [&str; 7] = ["%2F", "%3F", "%23", "%40", "%3A", "%5C", "%25"];

struct Parts<'a> {
    /// In lower case, with its colon.
    scheme: String,
    /// The user, without a password, and the host.
    authority: Option<(Option<&'a str>, &'a str)>,
    path: &'a str,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// The query and the fragment are left out.
fn split(uri: &str) -> Parts<'_> {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = uri.split_at(uri.find(':').map_or(0, |colon| colon + 1));
    let scheme = scheme.to_ascii_lowercase();
    let Some(rest) = rest.strip_prefix("//") else {
        return Parts { scheme, authority: None, path: rest };
    };
    let (authority, path) = rest.split_at(rest.find(['/', '\\']).unwrap_or(rest.len()));
    let user = authority.rsplit_once('@').and_then(|(user, _)| user.split(':').next());
    Parts {
        scheme,
        authority: Some((user, authority.rsplit('@').next().unwrap_or_default())),
        path,
    }
}

pub fn exact(uri: &str) -> String {
    let Parts { scheme, authority, path } = split(uri);
    let authority = match authority {
        Some((Some(user), host)) => format!("//{user}@{host}"),
        Some((None, host)) => format!("//{host}"),
        None => String::new(),
    };
    let kept = DELIMITERS.iter().fold([&scheme, &authority, path].concat(), |text, escape| {
        text.replace(&escape.to_ascii_lowercase(), escape)
    });
    let mut pieces = kept.split('%');
    let start = pieces.next().unwrap_or_default().to_owned();
    decode(&pieces.fold(start, |text, piece| {
        let delimits =
            DELIMITERS.iter().any(|escape| piece.starts_with(escape.trim_start_matches('%')));
        text + if delimits { "%25" } else { "%" } + piece
    }))
}

pub fn loose(uri: &str) -> String {
    let Parts { scheme, authority, path } = split(uri);
    let host = authority.map(|(_, host)| decode(host).to_lowercase());
    let start = match (scheme.as_str(), host.as_deref()) {
        ("file:", None | Some("localhost")) => "//".into(),
        ("http:", Some(host)) => {
            format!("//{}", host.trim_end_matches(":80").trim_end_matches('.'))
        }
        ("https:", Some(host)) => {
            format!("//{}", host.trim_end_matches(":443").trim_end_matches('.'))
        }
        (_, Some(host)) => format!("//{host}"),
        (_, None) => String::new(),
    };
    let path = decode(path).replace('\\', "/");
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    [scheme.as_str(), &start, if path.starts_with('/') { "/" } else { "" }, &segments.join("/")]
        .concat()
}

/// Whether a server could resolve it to somewhere other than it seems to point.
pub(crate) fn misleads(uri: &str) -> bool {
    let text = decode(uri);
    let climbs =
        |text: &str| text.split(['?', '#', '/', '\\']).any(|segment| matches!(segment, "." | ".."));
    // In `file:../a`, the first segment starts at the colon.
    climbs(&text)
        || climbs(&decode(split(uri).path))
        || text.trim() != text
        || text.chars().any(char::is_control)
}
