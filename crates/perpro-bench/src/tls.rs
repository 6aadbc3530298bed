//! One self-signed certificate for loopback, which the gateway and the upstream both serve.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(crate) const CONFIG: &str =
    "tls = { cert = 'cert.pem', key = { file = 'key.pem' } }\nca_file = 'cert.pem'\n";

pub(crate) fn protocol(http2: bool) -> &'static str {
    if http2 { "h2" } else { "http/1.1" }
}

/// Writes the certificate and its key, and returns a client that trusts it.
pub(crate) fn generate(dir: &Path, http2: bool) -> Result<TlsConnector> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(dir.join("cert.pem"), made.cert.pem())?;
    fs::write(dir.join("key.pem"), made.signing_key.serialize_pem())?;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol(http2).into()];
    Ok(Arc::new(config).into())
}

pub(crate) fn acceptor(dir: &Path, protocol: &str) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_file(dir.join("cert.pem"))?];
    let key = PrivateKeyDer::from_pem_file(dir.join("key.pem"))?;
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}
