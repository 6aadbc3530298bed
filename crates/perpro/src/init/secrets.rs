//! Tells values that are plainly no secret from the rest.

use perpro_settings::with_home;

const CREDENTIALS: [&str; 5] = ["token", "key", "secret", "password", "authorization"];
const PARTS: [&str; 19] = [
    "key",
    "token",
    "secret",
    "pass",
    "pw",
    "psw",
    "auth",
    "cred",
    "cookie",
    "session",
    "private",
    "signature",
    "bearer",
    "jwt",
    "webhook",
    "conn",
    "mnemonic",
    "phrase",
    "licen",
];
const WORDS: [&str; 6] = ["pat", "pin", "dsn", "sig", "code", "seed"];

pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

pub(super) fn names_credential(name: &str) -> bool {
    CREDENTIALS.iter().any(|end| name.to_ascii_lowercase().ends_with(end))
}

pub(super) fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace("author_", "");
    PARTS.iter().any(|part| name.contains(part)) || runs(&name).any(|word| WORDS.contains(&word))
}

/// Unlike context7, MyProjects or modelcontextprotocol.
fn looks_random(run: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let steps = run.as_bytes().iter().zip(run.as_bytes().iter().skip(1));
    let changes = steps
        .filter(|(a, b)| {
            class(a) != class(b) && !(a.is_ascii_uppercase() && b.is_ascii_lowercase())
        })
        .count();
    let (length, digits) = (run.len(), run.bytes().filter(u8::is_ascii_digit).count());
    let vowels = run.bytes().filter(|byte| b"aeiouy".contains(&byte.to_ascii_lowercase())).count();
    length > 24
        || (changes >= 3 && changes * 4 > length)
        || (length >= 10 && digits > 2)
        || (length >= 16 && (digits > 0 || vowels * 4 < length))
}

/// As in `user:password@host` and `user/password@host`, but not `@scope/package@1.2`.
fn has_login(value: &str) -> bool {
    let is_version = |text: &str| {
        ["latest", "next", "main"].contains(&text)
            || (text.split('.').count() <= 3
                && text.bytes().all(|byte| byte.is_ascii_digit() || b"v.".contains(&byte)))
    };
    value
        .rsplit_once('@')
        .is_some_and(|(before, after)| before.contains([':', '/']) && !is_version(after))
}

/// `name` is the variable, header or flag that it is given as.
pub(super) fn is_harmless(name: &str, value: &str) -> bool {
    let path = with_home(value.as_ref());
    let counts = name.starts_with("MAX_") && value.parse::<u32>().is_ok();
    if ["", "true", "false"].contains(&value) || counts || (path.is_absolute() && path.exists()) {
        return true;
    }
    let named = sounds_secret(name)
        || name == "-p"
        || (["-u", "--user"].contains(&name) && value.contains(':'));
    // It may name its own secret: `--key=…`, `Authorization: …`, or a whole script.
    let names_one = value.contains(['=', ':', ' ']) && sounds_secret(value);
    let odd = value.contains(|c: char| !c.is_alphanumeric() && !" -_./:,=@~+".contains(c));
    !(named || names_one || odd || has_login(value) || runs(value).any(looks_random))
}
