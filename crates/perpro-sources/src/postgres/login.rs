//! Opens a connection as one role.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;

use perpro_core::{Certificate, Credential, Material};
use perpro_upstream::{Fault, Reach};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::{Complaint, Connection};

const PATIENCE: Duration = Duration::from_secs(10);

const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// Grants and row security bind nobody who can become one of these.
const UNBOUND: &str = "SELECT session_user::text FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) session_user AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_roles r WHERE pg_catalog.pg_has_role(r.oid, 'MEMBER') AND (r.rolsuper OR r.rolbypassrls OR r.rolreplication OR r.rolcreaterole
    OR r.rolname OPERATOR(pg_catalog.~) '^pg_(execute_server_program|(read|write)_server_files)$'))";

pub(super) struct Server {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: String,
    pub(super) tls: Option<(ServerName<'static>, Arc<RootCertStore>)>,
    pub(super) statement_timeout: Duration,
}

pub(super) fn no_login() -> Fault {
    Fault::new(Reach::Unauthorized, "no_credential", "there is no role to log in as")
}

impl Server {
    async fn dial(&self, certificate: Option<&Certificate>) -> io::Result<Connection> {
        let mut tcp = TcpStream::connect((&*self.host, self.port)).await?;
        tcp.set_nodelay(true)?;
        let Some((name, roots)) = self.tls.clone() else {
            return Ok(Connection::new(Box::new(tcp)));
        };
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        tcp.write_all(&request).await?;
        if tcp.read_u8().await? != b'S' {
            return Err(io::Error::other("it offers no TLS"));
        }
        let config = match certificate {
            None => perpro_http::tls_client(roots).with_no_client_auth(),
            Some(Certificate { chain, key, .. }) => {
                let chain = chain.iter().cloned().map(CertificateDer::from).collect();
                let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
                    .map_err(|_| io::ErrorKind::InvalidData)?;
                perpro_http::tls_client(roots)
                    .with_client_auth_cert(chain, key)
                    .map_err(io::Error::other)?
            }
        };
        Ok(Connection::new(Box::new(
            TlsConnector::from(Arc::new(config)).connect(name, tcp).await?,
        )))
    }

    /// `person` is for the server's log.
    pub(super) async fn log_in(
        &self,
        credential: &Credential,
        person: &str,
    ) -> Result<Connection, Fault> {
        let role = credential.role.as_deref().ok_or_else(no_login)?;
        let tried = timeout(PATIENCE, self.try_log_in(role, &credential.material, person)).await;
        tried.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Fault::not_run("unreachable", format_args!("cannot log in as {role}: {error}"))
        })?
    }

    async fn try_log_in(
        &self,
        role: &str,
        proof: &Material,
        person: &str,
    ) -> io::Result<Result<Connection, Fault>> {
        let (certificate, password) = match proof {
            Material::Certificate(certificate) => (Some(&**certificate), None),
            Material::Token(password) => (None, Some(password.expose().as_bytes())),
            Material::Aws(_) => return Ok(Err(no_login())),
        };
        let mut connection = self.dial(certificate).await?;
        let (name, millis) =
            (format!("perpro {person}"), self.statement_timeout.as_millis().to_string());
        // These outrank the role's own settings, and a reset returns to them.
        let settings = [
            ("user", role),
            ("database", &self.database),
            ("application_name", &name),
            ("client_encoding", "UTF8"),
            ("DateStyle", "ISO"),
            ("TimeZone", "UTC"),
            ("IntervalStyle", "iso_8601"),
            ("bytea_output", "hex"),
            ("extra_float_digits", "3"),
            ("statement_timeout", &millis),
            ("client_connection_check_interval", "1000"),
        ];
        frontend::startup_message(settings, &mut connection.output)?;
        let refused = |cause, why: &str| {
            Ok(Err(Fault::new(
                Reach::Unauthorized,
                cause,
                format_args!("cannot log in as {role}: {why}"),
            )))
        };
        let mut scram = None;
        loop {
            connection.send().await?;
            match (connection.next().await?, password) {
                (Message::AuthenticationSasl(_), Some(password)) => {
                    let scram =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(
                        SCRAM_SHA_256,
                        scram.message(),
                        &mut connection.output,
                    )?;
                }
                (Message::AuthenticationSaslContinue(body), _) if let Some(scram) = &mut scram => {
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), &mut connection.output)?;
                }
                (Message::AuthenticationSaslFinal(body), _) if let Some(scram) = &mut scram => {
                    scram.finish(body.data())?
                }
                // As LDAP and PAM need it.
                (Message::AuthenticationCleartextPassword, Some(password)) => {
                    frontend::password_message(password, &mut connection.output)?
                }
                (Message::AuthenticationOk, _) => {}
                (Message::BackendKeyData(body), _) => {
                    connection.backend = (body.process_id(), body.secret_key())
                }
                (Message::ReadyForQuery(_), _) => break,
                (Message::ErrorResponse(body), _) => {
                    let Complaint { code, text, .. } = Complaint::read(&body)?;
                    return match &*code {
                        "28P01" => refused(Fault::REJECTED, &text),
                        "28000" | "42501" => refused("forbidden", &text),
                        _ => Err(io::Error::other(text)),
                    };
                }
                _ => return refused("forbidden", "pg_hba.conf asks for another way of logging in"),
            }
        }
        let bound = connection.value(UNBOUND).await?.as_deref() == Some(role);
        connection.reusable = true;
        if bound {
            Ok(Ok(connection))
        } else {
            refused(
                "superuser",
                "it is or can become a role that grants and row security do not bind",
            )
        }
    }

    pub(super) async fn cancel(&self, (process, key): (i32, i32)) {
        let cancel = async {
            let mut other = self.dial(None).await?;
            frontend::cancel_request(process, key, &mut other.output);
            other.send().await?;
            // It hangs up once it has acted.
            other.next().await
        };
        let _ = timeout(PATIENCE, cancel).await;
    }

    /// Stops what it is running, if anything, and closes it.
    pub(super) async fn end(self: Arc<Self>, connection: Connection, credential: Credential) {
        let (backend, busy) = (connection.backend, connection.busy);
        if busy {
            self.cancel(backend).await;
        }
        // A statement can catch a cancellation, but its own role can end its process.
        if timeout(CLOSE_PATIENCE, connection.close()).await.is_err()
            && busy
            && let Ok(mut other) = self.log_in(&credential, "cancelling").await
        {
            let terminate = async {
                let _ = other
                    .value(&format!("SELECT pg_catalog.pg_terminate_backend({}, 5000)", backend.0))
                    .await;
                other.close().await;
            };
            let _ = timeout(PATIENCE, terminate).await;
        }
    }
}
