//! A set of CAs, a certificate and its key, validated whole.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::WebPkiServerVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::sync::watch;

use super::{certificate::Certificate, verify};
use crate::clock::unix_now;

/// The latest good credentials.
pub type Source = watch::Receiver<Arc<Credentials>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no complete PEM certificate")]
    Ca,
    #[error("it holds no complete PEM certificate")]
    Certificate,
    #[error("it holds no unencrypted RSA, ECDSA or Ed25519 key in PEM")]
    Key,
    #[error("the key does not belong to the certificate; use the pair that was issued together")]
    Mismatch,
    #[error("the certificate has expired; renew it")]
    Expired,
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

/// The CAs to trust and, optionally, a certificate to present.
pub struct Credentials {
    /// The CA bundle in PEM.
    pub ca: String,
    /// When the last of those CAs expires, in seconds since the Unix epoch.
    pub ca_not_after: u64,
    roots: Vec<CertificateDer<'static>>,
    pub certificate: Option<Certificate>,
    /// The TLS server configuration. `None` if there is no certificate to present.
    pub server: Option<Arc<ServerConfig>>,
    pub(super) to_coordinator: Arc<ClientConfig>,
    pub(super) to_etcd: Arc<ClientConfig>,
    pub(super) by_host: Arc<WebPkiServerVerifier>,
}

impl Credentials {
    /// Takes PEM: a CA bundle, and a certificate chain with its key.
    pub fn new(ca: &str, own: Option<(&str, &str)>) -> Result<Self, Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        let bundle = certificates(ca).ok_or(Error::Ca)?;
        for root in &bundle {
            roots.add(root.clone()).map_err(|_| Error::Ca)?;
        }
        let roots = Arc::new(roots);
        let (certificate, key) = own.map(|(chain, key)| pair(chain, key, &provider)).transpose()?.unzip();

        let by_host = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|_| Error::Ca)?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_webpki_verifier(by_host.clone());
        let mut to_etcd = match &key {
            Some(key) => builder.with_client_cert_resolver(key.clone()),
            None => builder.with_no_client_auth(),
        };
        to_etcd.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check against today's CAs.
        to_etcd.resumption = rustls::client::Resumption::disabled();
        let mut to_coordinator = to_etcd.clone();
        to_coordinator.dangerous().set_certificate_verifier(Arc::new(verify::Coordinator(by_host.clone())));

        Ok(Self {
            ca: ca.to_owned(),
            ca_not_after: bundle.iter().filter_map(|root| Some(Certificate::parse(root)?.not_after)).max().unwrap_or(0),
            roots: bundle,
            certificate,
            server: key.map(|key| server(roots, key, provider)).transpose()?,
            to_coordinator: Arc::new(to_coordinator),
            to_etcd: Arc::new(to_etcd),
            by_host,
        })
    }

    pub fn trusts_all_of(&self, other: &Self) -> bool {
        other.roots.iter().all(|root| self.roots.contains(root))
    }

    /// A source that never changes.
    pub fn fixed(self) -> Source {
        watch::channel(Arc::new(self)).1
    }
}

fn server(
    roots: Arc<RootCertStore>,
    key: Arc<SingleCertAndKey>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<ServerConfig>, Error> {
    // A caller that enrols has no certificate yet. The authorization layer refuses it every other call.
    let clients = WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
        .allow_unauthenticated()
        .build()
        .map_err(|_| Error::Ca)?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(key);
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

fn pair(chain: &str, key: &str, provider: &CryptoProvider) -> Result<(Certificate, Arc<SingleCertAndKey>), Error> {
    let chain = certificates(chain).ok_or(Error::Certificate)?;
    let leaf = chain.first().and_then(|der| Certificate::parse(der)).ok_or(Error::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(unindent(key).as_bytes()).map_err(|_| Error::Key)?;
    let certified = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).map_err(|_| Error::Key)?);
    certified.keys_match().map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => Error::Mismatch,
        other => Error::Rustls(other),
    })?;
    if leaf.not_after < unix_now() {
        return Err(Error::Expired);
    }
    Ok((leaf, Arc::new(certified.into())))
}

/// Every certificate in the text. `None` if there are none, or if any is truncated.
fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(unindent(pem).as_bytes()).collect::<Result<_, _>>().ok()?;
    (!all.is_empty()).then_some(all)
}

/// Strips the indentation that PEM keeps when it is pasted out of YAML.
fn unindent(pem: &str) -> String {
    pem.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}
