//! `private_key_jwt`.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaKeyPair,
};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use perpro_core::{Digest, Id, Secret};
use perpro_settings::Field;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::{Cause, Failure};

const LIFETIME_SECONDS: i64 = 120;

enum Key {
    Es256(EcdsaKeyPair),
    Rs256(RsaKeyPair),
    Ps256(RsaKeyPair),
}

pub struct ClientKey {
    key: Key,
    /// Encoded.
    header: String,
}

impl ClientKey {
    pub(super) fn read(client: &Field<'_>, given: &Field<'_>) -> Option<Self> {
        let thumbprint = client.get("client_cert").and_then(|cert| {
            Some(BASE64.encode(Digest::of(cert.certificates()?.first()?).as_bytes()))
        });
        let der = PrivateKeyDer::from_pem_slice(given.secret()?.expose().as_bytes()).ok();
        let der = der.as_ref().map(PrivateKeyDer::secret_der).unwrap_or_default();
        let rsa = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der));
        let (algorithm, key) = match (
            rsa,
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der),
        ) {
            // Entra, which names a key by its certificate, asks for this algorithm.
            (Ok(key), _) if thumbprint.is_some() => ("PS256", Key::Ps256(key)),
            (Ok(key), _) => ("RS256", Key::Rs256(key)),
            (_, Ok(key)) => ("ES256", Key::Es256(key)),
            _ => {
                return given.reject(
                    "it holds no usable private key",
                    "give an RSA or P-256 key in PEM, without a passphrase",
                );
            }
        };
        let members = [
            ("alg", Some(algorithm.to_owned())),
            ("typ", Some("JWT".into())),
            ("kid", client.optional("client_key_id")),
            ("x5t#S256", thumbprint),
        ];
        let header: Value =
            members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Some(Self { key, header: BASE64.encode(header.to_string()) })
    }

    pub(super) fn assertion(&self, client: &str, audience: &str) -> Result<Secret, Failure> {
        let now = Timestamp::now().as_second();
        let claims = json!({ "iss": client, "sub": client, "aud": audience, "jti": Id::generate(), "iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS });
        let (signed, random) =
            (format!("{}.{}", self.header, BASE64.encode(claims.to_string())), SystemRandom::new());
        let rsa = |key: &RsaKeyPair, padding| {
            let mut signature = vec![0; key.public_modulus_len()];
            key.sign(padding, &random, signed.as_bytes(), &mut signature)
                .map(|()| BASE64.encode(signature))
        };
        let signature = match &self.key {
            Key::Es256(key) => {
                key.sign(&random, signed.as_bytes()).map(|signature| BASE64.encode(signature))
            }
            Key::Rs256(key) => rsa(key, &RSA_PKCS1_SHA256),
            Key::Ps256(key) => rsa(key, &RSA_PSS_SHA256),
        };
        let signature =
            signature.map_err(|_| Cause::NoCredential.because("client_key could not sign"))?;
        Ok(Secret::new(format!("{signed}.{signature}")))
    }
}
