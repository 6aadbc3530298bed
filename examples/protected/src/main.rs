//! An rmcp server that takes calls only from the gateway, and decides about each note itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::http::request::Parts;
use perpro_identity::{Caller, Name, Principal, Protect};
use rmcp::handler::server::tool::Extension;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{schemars, tool, tool_router};

/// A subject in a workspace.
type Author = (Principal, Name);

#[derive(Clone, Default)]
struct Notes(Arc<Mutex<HashMap<String, (Author, String)>>>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    title: String,
    text: Option<String>,
}

#[tool_router(server_handler)]
impl Notes {
    #[tool(description = "Reads one of your notes. With `text`, writes it first.")]
    fn note(
        &self,
        Extension(request): Extension<Parts>,
        Parameters(Note { title, text }): Parameters<Note>,
    ) -> Result<String, String> {
        let caller = Caller::of(&request).ok_or("There is no caller.")?.identity();
        let me = (caller.principal.clone(), caller.workspace.clone());
        let mut notes = self.0.lock().map_err(|error| error.to_string())?;
        // The gateway's rules cannot know whose note this is.
        if notes.get(&title).is_some_and(|(author, _)| *author != me) {
            return Err("That note is not yours.".into());
        }
        notes.extend(text.map(|text| (title.clone(), (me, text))));
        notes.get(&title).map(|(_, text)| text.clone()).ok_or("There is no such note.".into())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let port = std::env::var("PORT").unwrap_or("9400".into());
    let socket = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    let url = format!("http://{}/mcp", socket.local_addr()?);

    let notes = Notes::default();
    let sessions = Arc::new(LocalSessionManager::default());
    let service =
        StreamableHttpService::new(move || Ok(notes.clone()), sessions, Default::default());
    let protect = Protect::behind_gateway(&std::env::var("GATEWAY_URL")?, &url)?;
    let app = axum::Router::new().nest_service("/mcp", service).layer(protect);

    println!(r#"{{"url": "{url}"}}"#);
    Ok(axum::serve(socket, app).await?)
}
