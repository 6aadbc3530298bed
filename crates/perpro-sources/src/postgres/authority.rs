//! The CA with which the gateway vouches for a role.

use jiff::Timestamp;
use perpro_broker::Authority;
use perpro_core::{Certificate, Secret};
use perpro_settings::Field;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

/// For a database whose clock is behind.
const LEEWAY_SECONDS: i64 = 60;

pub(super) fn read(credential: &Field<'_>) -> Option<Authority> {
    let cert = credential.need("ca_cert", "give the certificate of a CA that the database trusts");
    let key = credential.need("ca_key", r#"write ca_key = { file = "ca.key" }"#)?;
    let (cert, secret) = (cert?, key.secret()?);
    let authorities = cert.certificates()?;
    let der = authorities.first()?.clone();
    let issuer = || {
        let key = PrivateKeyDer::from_pem_slice(secret.expose().as_bytes()).ok()?;
        let pair = KeyPair::try_from(&key).ok()?;
        CertifiedKey::from_der(
            vec![der.clone()],
            key,
            &rustls::crypto::aws_lc_rs::default_provider(),
        )
        .ok()?;
        Issuer::from_ca_cert_der(&der, pair).ok()
    };
    let issuer = issuer().or_else(|| {
        key.reject("it is not the key of ca_cert", "give that key in PEM, without a passphrase")
    })?;
    Some(Box::new(move |role, expires| {
        let time = |second: i64| {
            Some(
                rcgen::date_time_ymd(1970, 1, 1)
                    + std::time::Duration::from_secs(second.try_into().ok()?),
            )
        };
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().ok()?);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, role);
        params.not_before = time(Timestamp::now().as_second() - LEEWAY_SECONDS)?;
        params.not_after = time(expires.as_second() + 1)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        // The CA's own file follows, since it may be an intermediate.
        let own = params.signed_by(&key, &issuer).ok()?;
        let chain = [own.der()].into_iter().chain(&authorities).map(|der| der.to_vec()).collect();
        Some(Certificate { chain, key: Secret::new(key.serialize_pem()), expires })
    }))
}
