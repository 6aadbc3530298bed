//! An application with the gateway inside: its own verifier, hop, tool and router.

use axum::extract::{Request as HttpRequest, State};
use axum::middleware::map_request_with_state;
use jiff::{SignedDuration, Timestamp};
use perpro_gateway::{
    Cause, Gateway, Hop, HopError, Identity, Invocation, Outcome, Rejection, Request, Secret,
    Source, Token, ToolCall, Tools, Verify,
};
use serde_json::{Value, json};

const CONFIG: &str = r#"
issuers.app = { embedded = true }
rules = [{ name = "staff", effect = "allow", groups = ["app:staff"] }]

[upstreams.office]
builtin = "office"
read_only = ["open_door"]
credential = { from = "assertion", hops = [{ kind = "badge", building = "north" }] }
"#;

fn in_an_hour() -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(1)
}

/// Stands in for the application's table of sessions.
struct Sessions;

impl Verify for Sessions {
    type Proof = str;

    fn issuer(&self) -> &str {
        "app"
    }

    async fn claims(&self, cookie: &str) -> Result<Value, Rejection> {
        match cookie {
            "session=example" => {
                Ok(json!({ "sub": "alice", "groups": ["staff"], "exp": in_an_hour().as_second() }))
            }
            _ => Err(Cause::UnknownToken.into()),
        }
    }
}

/// Stands in for a service that issues credentials in a way of its own.
struct Badges {
    building: String,
}

impl Hop for Badges {
    fn audience(&self) -> &str {
        &self.building
    }

    async fn exchange(&self, _assertion: &Secret, caller: &Identity) -> Result<Token, HopError> {
        let person = caller.subject().ok_or(HopError::Refused("a badge needs a person"))?;
        Ok(Token {
            token: Secret::new(format!("{}/{person}", self.building)),
            expires: Some(in_an_hour()),
        })
    }
}

struct Office;

impl Tools for Office {
    fn list(&self) -> Vec<Value> {
        vec![json!({ "name": "open_door", "inputSchema": { "type": "object" } })]
    }

    async fn call(&self, call: ToolCall) -> Result<Value, String> {
        let badge = call.token.ok_or("You have no badge.")?;
        let (building, holder) = badge.expose().split_once('/').ok_or("That is no badge.")?;
        Ok(format!("The {building} door opens for {holder}.").into())
    }
}

/// A request without a good cookie goes on without a caller, and gets the gateway's 401.
async fn sign_in(State(gateway): State<Gateway>, mut request: HttpRequest) -> HttpRequest {
    let cookie =
        request.headers().get("cookie").and_then(|cookie| cookie.to_str().ok()).map(String::from);
    if let Some(cookie) = cookie
        && let Ok(caller) = gateway.verify(&Sessions, &cookie).await
    {
        request.extensions_mut().insert(caller);
    }
    request
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (state, socket) =
        (tempfile::tempdir()?, tokio::net::TcpListener::bind("127.0.0.1:0").await?);
    let address = socket.local_addr()?;
    let config = format!("listen = '{address}'\nstate_dir = {}\n{CONFIG}", json!(state.path()));
    let source = Source::text("the example", &config)?.with_tools("office", Office).with_hop(
        "badge",
        |settings| {
            let building = settings["building"].as_str().ok_or("`building` is missing")?;
            Ok(Badges { building: building.into() })
        },
    );
    let gateway = Gateway::start(source).await?;

    let alice = gateway.verify(&Sessions, "session=example").await?;
    let request = Request::call_tool("office__open_door", &json!({}))?;
    match gateway.invoke(&alice, request, Invocation::default()).await? {
        Outcome::Answered(answer) => eprintln!("{}", answer.text().unwrap_or_default()),
        other => anyhow::bail!("{other:?}"),
    }

    let app = axum::Router::new()
        .route("/", axum::routing::get("The application's own page."))
        .fallback_service(perpro_server::Surface::new(&gateway))
        .layer(map_request_with_state(gateway.clone(), sign_in));
    println!(r#"{{"url": "http://{address}/mcp"}}"#);
    tokio::select! {
        served = axum::serve(socket, app) => served?,
        signal = tokio::signal::ctrl_c() => signal?,
    }
    gateway.close().await;
    Ok(())
}
