//! Two additions to rustls's check of a server's certificate.

use std::sync::{Arc, OnceLock};

use rustls::{
    CertificateError::{ApplicationVerificationFailure, NotValidForName, NotValidForNameContext},
    DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::certificate::Certificate;
use crate::identity::Identity;

/// Leaves the handshake's signatures to the verifier in this field.
macro_rules! signatures_as {
    ($field:tt) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.$field.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.$field.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.$field.supported_verify_schemes()
        }
    };
}

/// Accepts a coordinator's identity at any address, since Service and Pod addresses are not known when
/// a certificate is issued. A certificate without an identity must name the host, and any other is refused.
#[derive(Debug)]
pub(super) struct Coordinator(pub Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Coordinator {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let by_host = self.0.verify_server_cert(leaf, intermediates, host, ocsp, now);
        match (Certificate::parse(leaf).and_then(|leaf| leaf.identity), by_host) {
            // rustls looks at the name last, so this error means that the chain is good.
            (
                Some(Identity::Coordinator(_)),
                Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })),
            ) => Ok(ServerCertVerified::assertion()),
            (Some(Identity::Coordinator(_)) | None, by_host) => by_host,
            (Some(_), _) => Err(ApplicationVerificationFailure.into()),
        }
    }

    signatures_as!(0);
}

/// Notes the certificate, and leaves the verdict as it is.
#[derive(Debug)]
pub(super) struct Witness {
    pub verifier: Arc<WebPkiServerVerifier>,
    pub seen: OnceLock<Option<Certificate>>,
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.seen.get_or_init(|| Certificate::parse(leaf));
        self.verifier.verify_server_cert(leaf, intermediates, host, ocsp, now)
    }

    signatures_as!(verifier);
}
