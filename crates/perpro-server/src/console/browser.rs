//! Cookies, forms, redirects and the headers of every page.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, COOKIE, LOCATION, REFERRER_POLICY, SET_COOKIE,
    X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use perpro_core::{Digest, Secret, clip};
use perpro_gateway::Engine;
use perpro_gateway::people::{Callback, Departure, SESSION_LIFETIME, Trouble, Visitor};

use crate::body::{Response, empty, typed, with};
use crate::form::Form;

const POLICY: &str = "default-src 'none'; style-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'";
/// Browsers hold the redirects after a form to `form-action` too.
const LEAVING_POLICY: &str =
    "default-src 'none'; style-src 'self'; base-uri 'none'; frame-ancestors 'none'";
const SESSION: &str = "session";

pub(super) type Served = Result<Response, Trouble>;

pub(super) struct Browser<'a> {
    pub(super) gateway: &'a Arc<Engine>,
    pub(super) head: &'a Parts,
}

#[derive(Template)]
#[template(path = "message.html")]
struct Message<'a> {
    title: &'a str,
    text: &'a str,
}

fn guarded(response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| {
        with(response, name, HeaderValue::from_static(value))
    })
}

pub(super) fn page(template: &impl Template) -> Response {
    match template.render() {
        Ok(html) => guarded(typed(StatusCode::OK, "text/html; charset=utf-8", vec![html.into()])),
        Err(_) => empty(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// One whose form leads to another site.
pub(super) fn leaving_page(template: &impl Template) -> Response {
    with(page(template), CONTENT_SECURITY_POLICY, HeaderValue::from_static(LEAVING_POLICY))
}

pub(super) fn message(status: StatusCode, title: &str, text: &str) -> Response {
    let mut response = page(&Message { title, text });
    *response.status_mut() = status;
    response
}

pub(super) fn redirect(url: &str) -> Served {
    let url = HeaderValue::from_str(url)
        .map_err(|_| Trouble::invalid("invalid_request", "That is not an address."))?;
    Ok(guarded(with(empty(StatusCode::SEE_OTHER), LOCATION, url)))
}

fn trip_cookie(state: &str) -> String {
    format!("trip-{}", clip(state, 8))
}

impl Browser<'_> {
    pub(super) fn query(&self) -> Form {
        Form::parse(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    fn is_secure(&self) -> bool {
        self.gateway.public_url().starts_with("https:")
    }

    /// With this prefix, no other host can set it. On loopback, several gateways share one host.
    fn cookie_name(&self, name: &str) -> String {
        match self.is_secure() {
            true => format!("__Host-perpro-{name}"),
            false => format!(
                "perpro-{}-{name}",
                self.gateway.public_url().rsplit([':', '/']).next().unwrap_or_default()
            ),
        }
    }

    /// Of two with one name, either could be somebody else's.
    fn cookie(&self, name: &str) -> Option<&str> {
        let name = self.cookie_name(name);
        let pairs = self
            .head
            .headers
            .get_all(COOKIE)
            .iter()
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
        let mut values = pairs.filter_map(|pair| {
            str::from_utf8(pair).ok()?.trim().strip_prefix(&name)?.strip_prefix('=')
        });
        values.next().filter(|_| values.next().is_none())
    }

    fn set_cookie(
        &self,
        mut response: Response,
        name: &str,
        value: &str,
        lifetime: Duration,
    ) -> Response {
        let (name, secure) =
            (self.cookie_name(name), if self.is_secure() { "; Secure" } else { "" });
        let cookie = format!(
            "{name}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{secure}",
            lifetime.as_secs()
        );
        if let Ok(cookie) = HeaderValue::try_from(cookie) {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        response
    }

    /// To a path of the gateway's own.
    pub(super) fn go(&self, path: &str) -> Served {
        redirect(&format!("{}{path}", self.gateway.public_url()))
    }

    pub(super) fn with_session(&self, response: Response, session: Option<&Secret>) -> Response {
        match session {
            Some(session) => self.set_cookie(response, SESSION, session.expose(), SESSION_LIFETIME),
            None => self.set_cookie(response, SESSION, "", Duration::ZERO),
        }
    }

    pub(super) fn depart(&self, Departure { url, state, cookie }: Departure) -> Served {
        Ok(self.set_cookie(redirect(&url)?, &trip_cookie(&state), &cookie, Departure::LIFETIME))
    }

    pub(super) fn callback(&self) -> Result<Callback, Trouble> {
        let mut query = self.query();
        let state = query.need("state")?;
        let cookie = self.cookie(&trip_cookie(&state)).map(String::from);
        Ok(Callback {
            code: query.one("code")?,
            error: query.one("error")?,
            iss: query.one("iss")?,
            state,
            cookie,
        })
    }

    pub(super) fn end_trip(&self, response: Response, callback: &Callback) -> Response {
        self.set_cookie(response, &trip_cookie(&callback.state), "", Duration::ZERO)
    }

    /// Sends them to sign in, and then back here.
    pub(super) fn to_sign_in(&self) -> Served {
        let here = self.head.uri.path_and_query().map_or("", |here| here.as_str());
        self.go(&format!(
            "/console/sign-in?next={}",
            form_urlencoded::byte_serialize(here.as_bytes()).collect::<String>()
        ))
    }

    /// Serves a page that needs a session, and a form that needs that session's key.
    pub(super) async fn as_visitor(
        &self,
        mut form: Option<Form>,
        serve: impl AsyncFnOnce(&Visitor, Option<Form>) -> Served,
    ) -> Served {
        let Some(visitor) = self.gateway.visitor(self.cookie(SESSION)).await? else {
            return self.to_sign_in();
        };
        if let Some(form) = &mut form {
            let given = form.one("form_key")?.unwrap_or_default();
            // As digests, so that the time taken tells nothing of the key.
            if Digest::of(given.as_bytes()) != Digest::of(visitor.form_key.as_bytes()) {
                let text = "This form did not come from the console, or is out of date. Nothing was changed.";
                return Err(Trouble::forbidden("forged_form", text).of(&visitor.identity));
            }
        }
        serve(&visitor, form).await.map_err(|trouble| trouble.of(&visitor.identity))
    }
}
