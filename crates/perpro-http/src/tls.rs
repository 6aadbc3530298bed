//! What every outbound TLS connection starts from.

use std::sync::{Arc, LazyLock};

use rustls::client::WantsClientCert;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// Loading them costs time and memory, so it waits for the first use.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        tracing::error!("the system has no CA certificates, so no TLS server can be trusted");
    }
    Arc::new(roots)
});

pub(crate) fn roots(more: &[rustls::pki_types::CertificateDer<'static>]) -> Arc<RootCertStore> {
    let mut roots = SYSTEM_ROOTS.clone();
    if !more.is_empty() {
        Arc::make_mut(&mut roots).add_parsable_certificates(more.iter().cloned());
    }
    roots
}

pub fn tls_client(roots: Arc<RootCertStore>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    #[expect(clippy::expect_used, reason = "the default provider has the default versions")]
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("TLS versions");
    config.with_root_certificates(roots)
}
