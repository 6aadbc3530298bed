//! A person at a browser that hides nothing of the wire, and the provider that they sign in at.

use std::collections::BTreeMap;

use http::HeaderMap;
use http_body_util::BodyExt;
use url::Url;

use super::peers::{self, Peer};
use super::{Gateway, Value};

/// npm's `oidc-provider`, with a client for the gateway.
pub(crate) struct Login(pub(crate) Peer);

impl Login {
    pub(crate) async fn start(token_seconds: u32) -> Self {
        Self(Peer::start(&format!("node tests/peers/login-provider.mjs {token_seconds}")).await)
    }

    /// It needs `SECRET` to be [`peers::CLIENT_SECRET`].
    pub(crate) fn toml(&self) -> String {
        format!(
            "[issuers.corp]\nurl = '{}'\nlogin.client_id = 'perpro'\nlogin.client_secret.env = 'SECRET'\n",
            self.0.url
        )
    }

    pub(crate) async fn control(&self, changes: Value) -> Value {
        peers::post(&format!("{}/control", self.0.url), changes).await
    }
}

pub(crate) struct Page {
    pub(crate) url: Url,
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Page {
    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into())
    }

    pub(crate) fn form_key(&self) -> &str {
        self.text
            .split(r#"name="form_key" value=""#)
            .nth(1)
            .and_then(|rest| rest.split('"').next())
            .unwrap_or_default()
    }
}

pub(crate) struct Person {
    name: String,
    cookies: BTreeMap<String, String>,
    /// Redirects to a URL that holds this are not followed.
    pub(crate) stops_at: &'static str,
}

impl Person {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), cookies: BTreeMap::new(), stops_at: "/client-callback" }
    }

    /// Signed in by `perpro console-link`, with the console's first page.
    pub(crate) async fn enter(gateway: &Gateway, subject: &str, options: &[&str]) -> (Self, Page) {
        let mut person = Self::new(subject);
        let home = person.post(&gateway.console_link(subject, options).await, &[]).await;
        assert_eq!(home.status, 200, "{}", home.text);
        (person, home)
    }

    pub(crate) async fn open(&mut self, url: &str) -> Page {
        self.go(url.parse().unwrap(), None).await
    }

    pub(crate) async fn post(&mut self, url: &str, form: &[(&str, &str)]) -> Page {
        self.go(
            url.parse().unwrap(),
            Some(form.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()),
        )
        .await
    }

    pub(crate) async fn submit(&mut self, page: &Page, form: &[(&str, &str)]) -> Page {
        self.post(page.url.as_str(), &[form, &[("form_key", page.form_key())]].concat()).await
    }

    /// Follows redirects, and fills in the provider's pages.
    async fn go(&mut self, mut url: Url, mut form: Option<Vec<(String, String)>>) -> Page {
        loop {
            let mut request = match form.take() {
                Some(form) => perpro_http::form(
                    &form.iter().map(|(key, value)| (&**key, Some(&**value))).collect::<Vec<_>>(),
                ),
                None => http::Request::default(),
            };
            *request.uri_mut() = url.as_str().parse().unwrap();
            let cookies = self.cookies.values().cloned().collect::<Vec<_>>().join("; ");
            request.headers_mut().insert("cookie", cookies.parse().unwrap());
            let (head, body) =
                perpro_http::Client::default().send(request).await.unwrap().into_parts();
            let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            for cookie in head.headers.get_all("set-cookie") {
                let pair = cookie.to_str().unwrap().split(';').next().unwrap();
                self.cookies.insert(pair.split('=').next().unwrap().into(), pair.into());
            }
            let page = |url| Page {
                url,
                status: head.status.as_u16(),
                headers: head.headers.clone(),
                text: text.clone(),
            };
            match head
                .headers
                .get("location")
                .map(|location| url.join(location.to_str().unwrap()).unwrap())
            {
                Some(next)
                    if next.path().contains(self.stops_at)
                        || next.host_str() != Some("127.0.0.1") =>
                {
                    return page(next);
                }
                Some(next) => url = next,
                None if url.path().starts_with("/interaction/") && head.status == 200 => {
                    let prompt =
                        if text.contains(r#"name="password""#) { "login" } else { "consent" };
                    form = Some(
                        [("prompt", prompt), ("login", &self.name), ("password", "any")]
                            .map(|(key, value)| (key.into(), value.into()))
                            .into(),
                    );
                }
                None => return page(url),
            }
        }
    }
}
