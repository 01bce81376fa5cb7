//! gRPC channels that take the latest credentials for each connection.

use std::{
    error::Error,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::transport::Channel;

use super::{certificate::Certificate, credentials::Source, verify::Witness};
use crate::{
    address::{Endpoint, Host},
    text,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What is at the other end.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    /// etcd is never pinged: it disconnects clients that ping, and the probes notice a dead connection anyway.
    Etcd,
    /// A coordinator is pinged every `ping` while a call is open, and has the same time to answer.
    Coordinator { ping: Duration },
}

/// A channel that connects on first use. `source` may be absent for a plain `http` endpoint.
pub fn channel(endpoint: &Endpoint, source: Option<Source>, server: Server) -> io::Result<Channel> {
    counted_channel(endpoint, source, server, Arc::default())
}

/// The same, adding one to `connections` for each that it makes. A channel reconnects without a word to its user.
pub fn counted_channel(
    endpoint: &Endpoint,
    source: Option<Source>,
    server: Server,
    connections: Arc<AtomicU64>,
) -> io::Result<Channel> {
    // tonic would insist on its own TLS for an https URI, so the real scheme goes in the origin.
    let mut builder = Channel::from_shared(format!("http://{}", endpoint.authority()))
        .map_err(io::Error::other)?
        .origin(endpoint.to_string().parse().map_err(io::Error::other)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .buffer_size(64);
    if let Server::Coordinator { ping } = server {
        builder = builder.http2_keep_alive_interval(ping).keep_alive_timeout(ping);
    }
    let endpoint = Arc::new(endpoint.clone());
    Ok(builder.connect_with_connector_lazy(tower::service_fn(move |_: http::Uri| {
        let (endpoint, source, connections) = (endpoint.clone(), source.clone(), connections.clone());
        async move {
            let tcp = TcpStream::connect(endpoint.authority()).await?;
            tcp.set_nodelay(true)?;
            let stream = match source {
                _ if !endpoint.tls => Either::Left(tcp),
                Some(source) => Either::Right(handshake(tcp, &endpoint.host, &source, server).await?),
                None => return Err(io::Error::other("an https endpoint needs a CA file")),
            };
            connections.fetch_add(1, Ordering::Relaxed);
            Ok(TokioIo::new(stream))
        }
    })))
}

/// Starts TLS as the client on any stream.
pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    source: &Source,
    server: Server,
) -> io::Result<TlsStream<S>> {
    let config = match server {
        Server::Etcd => source.borrow().to_etcd.clone(),
        Server::Coordinator { .. } => source.borrow().to_coordinator.clone(),
    };
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, stream).await
}

/// The certificate that etcd presents, whether or not it is accepted. An expired one is not.
pub async fn presented(endpoint: &Endpoint, source: &Source) -> Option<Certificate> {
    let (mut config, verifier) = {
        let credentials = source.borrow();
        (ClientConfig::clone(&credentials.to_etcd), credentials.by_host.clone())
    };
    let witness = Arc::new(Witness { verifier, seen: OnceLock::new() });
    config.dangerous().set_certificate_verifier(witness.clone());
    let name = ServerName::try_from(endpoint.host.to_string()).ok()?;
    let tcp = TcpStream::connect(endpoint.authority()).await.ok()?;
    let _ = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
    witness.seen.get().cloned().flatten()
}

/// Describes a failed call. For a transport failure, gives only the root cause, without the wrapping errors.
pub fn describe(status: &tonic::Status) -> String {
    match std::iter::successors(status.source(), |&cause| cause.source()).last() {
        Some(root) => text::excerpt(&root.to_string(), 400),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => text::excerpt(status.message(), 400),
    }
}
