//! The few facts that muster reads from a certificate.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{
    clock::unix_now,
    identity::{self, Identity},
    names::NodeUid,
};

/// The subject attribute `UID`, which holds the Node's UID in a certificate from the built-in CA.
pub const NODE_UID_OID: [u64; 7] = [0, 9, 2342, 19200300, 100, 1, 1];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The caller's identity. `None` unless the certificate has exactly one well-formed muster URI SAN.
    pub identity: Option<Identity>,
    pub node_uid: Option<NodeUid>,
    /// etcd uses the common name as the user name.
    pub common_name: Option<String>,
    /// The common name of the CA that signed it.
    pub issuer: Option<String>,
    /// Seconds since the Unix epoch.
    pub not_after: u64,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let names = certificate.subject_alternative_name().ok()?;
        let mut uris = names.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match name {
            GeneralName::URI(uri) if uri.starts_with(identity::PREFIX) => Some(*uri),
            _ => None,
        });
        let identity = match (uris.next(), uris.next()) {
            (Some(uri), None) => uri.parse().ok(),
            _ => None,
        };
        let node_uid = certificate
            .subject()
            .iter_attributes()
            .find(|attribute| attribute.attr_type().iter().is_some_and(|arcs| arcs.eq(NODE_UID_OID)))
            .and_then(|attribute| attribute.as_str().ok()?.parse().ok());
        let [common_name, issuer] = [certificate.subject(), certificate.issuer()]
            .map(|name| name.iter_common_name().find_map(|name| name.as_str().ok()).map(str::to_owned));
        let not_after = certificate.validity().not_after.timestamp().try_into().ok()?;
        Some(Self { identity, node_uid, common_name, issuer, not_after })
    }

    /// Parses the first certificate in a PEM text.
    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::parse(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?)
    }

    /// How long until renewal: half the remaining lifetime, which leaves time to ride out an outage.
    pub fn renew_in(&self) -> Duration {
        (Duration::from_secs(self.not_after.saturating_sub(unix_now())) / 2).max(Duration::from_secs(1))
    }
}
