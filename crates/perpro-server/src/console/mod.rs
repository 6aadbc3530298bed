//! The pages that people see. Only a cookie opens them, never a bearer token.

mod approval;
mod authorize;
mod browser;
mod connect;
mod evidence;
mod home;
mod sign_in;

use std::sync::Arc;

use crate::body::Incoming;
use http::request::Parts;
use http::{Method, StatusCode};
use perpro_gateway::Engine;
use perpro_gateway::people::Trouble;

use crate::Page;
use crate::api::small_body;
use crate::body::{Response, not_allowed, typed};
use crate::form::Form;
use browser::{Browser, message};

pub(crate) async fn serve(
    gateway: &Arc<Engine>,
    source: &str,
    page: Page,
    name: &str,
    head: &Parts,
    body: Incoming,
) -> Response {
    let takes_forms =
        matches!(page, Page::Home | Page::Enter | Page::Authorize | Page::Connect | Page::Approval);
    let form = match head.method {
        Method::GET => None,
        Method::POST if takes_forms => {
            Some(Form::parse(&small_body(body).await.unwrap_or_default()))
        }
        _ => return not_allowed(if takes_forms { "GET, POST" } else { "GET" }),
    };
    let browser = Browser { gateway, head };
    let served: Result<Response, Trouble> = match page {
        Page::Style => {
            Ok(typed(StatusCode::OK, "text/css", vec![include_str!("style.css").into()]))
        }
        Page::SignIn => sign_in::begin(&browser).await,
        Page::SignedIn => sign_in::finish(&browser).await,
        Page::Enter => sign_in::enter(&browser, form).await,
        Page::Authorize => authorize::serve(&browser, form).await,
        Page::Home => {
            browser
                .as_visitor(form, async |visitor, form| home::serve(&browser, visitor, form).await)
                .await
        }
        Page::Connect => {
            browser
                .as_visitor(form, async |visitor, form| {
                    connect::serve(&browser, visitor, name, form).await
                })
                .await
        }
        Page::Approval => {
            browser
                .as_visitor(form, async |visitor, form| {
                    approval::serve(&browser, visitor, name, form).await
                })
                .await
        }
        Page::Evidence => {
            browser
                .as_visitor(form, async |visitor, _| evidence::search(&browser, visitor).await)
                .await
        }
        Page::Call => {
            browser
                .as_visitor(form, async |visitor, _| evidence::call(&browser, visitor, name).await)
                .await
        }
        Page::Connected => {
            browser
                .as_visitor(form, async |visitor, _| connect::finish(&browser, visitor, name).await)
                .await
        }
    };
    match served {
        Ok(response) => response,
        Err(trouble) => {
            gateway.record_trouble(&trouble, source).await;
            message(trouble.status, "That did not work", &trouble.text)
        }
    }
}
