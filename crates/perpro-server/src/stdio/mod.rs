//! MCP on standard input and output, for the one user who started the process.

mod browser;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, SelectAll};
use perpro_core::Identity;
use perpro_gateway::config::{Config, Listener};
use perpro_gateway::{Engine, Gateway, Session, Step, Steps, Via, Visit};
use perpro_http::BodyError;
use perpro_identity::Caller;
use perpro_upstream::{Line, next_line};
use perpro_wire::{RpcError, sse};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::ServeError;

const SOURCE: &str = "stdio";

struct Conversation {
    gateway: Arc<Engine>,
    visit: Visit,
    underway: SelectAll<Steps>,
}

/// `name` is an upstream or a view, to be served as at `/mcp/NAME`. It ends with its input, once
/// all is answered, or at `stop`.
pub async fn serve_stdio(
    mut config: Config,
    user: Identity,
    name: Option<&str>,
    console_port: u16,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    config.upstreams.iter_mut().for_each(|upstream| upstream.belong_to_this_user());
    (config.running.issuer, config.running.evidence_to_stdout) =
        (Some(config.listener.public_url()), false);
    config.listener = Listener::on_loopback(console_port);
    let socket = crate::server::bind(&mut config.listener.address)?;
    let drain = config.running.drain;
    let gateway = Gateway::start_with(config).await?;
    let (engine, (pages, to_open)) = (gateway.engine(), mpsc::channel(16));
    let converse = async {
        let caller: Caller =
            engine.verifier().launcher(user.clone()).map_err(std::io::Error::other)?;
        let (endpoint, session, times) =
            (engine.endpoint(name), engine.bare_session(&caller), [Instant::now(); 2]);
        let visit = Visit {
            caller,
            endpoint,
            source: SOURCE.into(),
            session,
            streams: true,
            via: Via::Stdio(pages),
            times,
        };
        Conversation { gateway: engine.clone(), visit, underway: SelectAll::new() }.run().await
    };
    let console = tokio::spawn(browser::serve(socket, gateway.clone(), user.clone(), to_open));
    let result = tokio::select! { result = converse => result, () = stop => Ok(()) };
    console.abort();
    // A write that has been sent gets to say what became of it.
    engine.drain();
    let _ = tokio::time::timeout(drain, engine.settled()).await;
    gateway.close().await;
    Ok(result?)
}

impl Conversation {
    async fn run(mut self) -> std::io::Result<()> {
        let limit = self.gateway.limits().request_bytes;
        let lines = stream::unfold(
            BufReader::with_capacity(64 << 10, tokio::io::stdin()),
            async |mut input| Some((next_line(&mut input, limit).await?, input)),
        );
        let (mut lines, mut output) = (std::pin::pin!(lines.fuse()), tokio::io::stdout());
        loop {
            // Requests come first, so that one has begun before the line that cancels it is read.
            let step = tokio::select! {
                biased;
                Some(step) = self.underway.next() => Some(step),
                line = lines.next(), if !lines.is_done() => match line {
                    Some(Line::Whole(line)) => self.take(Ok(line)).await,
                    Some(Line::TooLong { .. }) => self.take(Err(BodyError::TooLarge(limit))).await,
                    None => {
                        self.visit.session.iter().for_each(|session| session.stop_asking());
                        self.gateway.drain(); None }
                },
                else => return Ok(()),
            };
            let mut line = match step {
                Some(Step::Interim(message)) => message.into(),
                Some(Step::Final(last)) => last.parts.concat(),
                _ => continue,
            };
            sse::unfold(&mut line);
            line.push(b'\n');
            output.write_all(&line).await?;
            output.flush().await?;
        }
    }

    /// Answers `initialize` at once, since what follows it belongs to its session.
    async fn take(&mut self, line: Result<Bytes, BodyError>) -> Option<Step> {
        if line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()) {
            return None;
        }
        let (gateway, arrived) = (&self.gateway, Instant::now());
        if gateway.confirm(&self.visit.caller, SOURCE).await.is_err() {
            let id = perpro_wire::Object::parse(&line.ok()?)?.remove("id")?;
            let error = RpcError::new(
                RpcError::REFUSED,
                "This user is revoked, or that cannot be checked now. Start the server again.",
            );
            return Some(Step::Final(perpro_gateway::Final::new(
                http::StatusCode::UNAUTHORIZED,
                Some(id),
                Err(error.into()),
            )));
        }
        let mut steps = gateway.receive(
            Arc::new(Visit { times: [arrived, Instant::now()], ..self.visit.clone() }),
            line,
        )?;
        if !steps.opens_session {
            self.underway.push(steps);
            return None;
        }
        let answer = steps.next().await;
        if let Some(Step::Final(last)) = &answer
            && let Some(session) =
                last.session.as_ref().and_then(|id| gateway.session(&self.visit.caller, id))
        {
            self.visit.session.replace(session).as_deref().map(Session::end);
            self.underway.push(gateway.standing_stream(Arc::new(self.visit.clone())));
        }
        answer
    }
}
