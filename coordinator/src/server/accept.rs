//! TLS connections. tonic's own server cannot reload certificates.

use std::{net::IpAddr, sync::Arc, time::Duration};

use hyper::{body::Incoming, server::conn::http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_common::{
    clock::unix_now,
    identity::Identity,
    retry::Retry,
    tls::{self, Certificate},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::{
    admission::{Admission, Ticket},
    layers::{Layered, Peer},
    meter::{MOST_HEAVY, Metered},
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// How long a connection without a proven identity may last: long enough to enrol, or to be told why it cannot.
const UNPROVEN_LIFETIME: Duration = Duration::from_secs(15);
const PING_EVERY: Duration = Duration::from_secs(20);
/// A token travels in the request, so no caller needs long headers.
const HEADER_BYTES: u32 = 2 * 1024;
/// HTTP/2's initial connection window, which cannot be made smaller.
const CONNECTION_WINDOW: u32 = 65_535;
const STREAM_WINDOW: u32 = 16 * 1024;

/// What one connection may hold.
struct Allowance {
    streams: u32,
    unsent_bytes: usize,
}

/// An agent needs two streams while it replaces its report, and its answers are short.
const NARROW: Allowance = Allowance { streams: 2, unsent_bytes: 2 * 1024 };
/// A standby forwards all its callers on one connection.
const WIDE: Allowance = Allowance { streams: 64, unsent_bytes: 32 * 1024 };

/// Never returns.
pub async fn serve(listener: TcpListener, credentials: tls::Source, service: Layered) {
    let (admission, heavy) = (Admission::default(), Arc::new(Semaphore::new(MOST_HEAVY)));
    let mut retry = Retry::new("accept a connection", Duration::from_millis(10), Duration::from_millis(200));
    loop {
        match listener.accept().await {
            Ok((tcp, from)) => {
                retry.succeeded();
                let (ticket, evicted) = admission.arrive();
                let connection = connection(
                    tcp,
                    from.ip().to_canonical(),
                    ticket,
                    heavy.clone(),
                    credentials.clone(),
                    service.clone(),
                );
                tokio::spawn(async move { evicted.run_until_cancelled(connection).await });
            }
            Err(error) => {
                admission.evict_oldest();
                sleep(retry.failed(error).pause()).await;
            }
        }
    }
}

async fn connection(
    tcp: TcpStream,
    ip: IpAddr,
    mut ticket: Ticket,
    heavy: Arc<Semaphore>,
    mut credentials: tls::Source,
    service: Layered,
) {
    let began_with = credentials.borrow_and_update().clone();
    let Some(config) = began_with.server.clone() else { return };
    let _ = tcp.set_nodelay(true);
    // Box the handshake, so that the task does not keep its memory for the life of the connection.
    let mut stream =
        match timeout(HANDSHAKE_DEADLINE, Box::pin(TlsAcceptor::from(config).accept(Metered::new(tcp)))).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return tracing::debug!(%ip, %error, "handshake failed"),
            Err(_) => return tracing::debug!(%ip, "handshake timed out"),
        };

    let leaf = stream.get_ref().1.peer_certificates().and_then(|chain| Certificate::parse(chain.first()?));
    let admitted = leaf.as_ref().and_then(|leaf| leaf.identity.as_ref()).map(|identity| ticket.prove(identity));
    let lifetime = match (&leaf, &admitted) {
        (Some(leaf), Some(Ok(()))) => {
            Duration::from_secs(leaf.not_after.saturating_sub(unix_now()).min(u32::MAX.into()) + 1)
        }
        _ => UNPROVEN_LIFETIME,
    };
    let allowance = match (leaf.as_ref().and_then(|leaf| leaf.identity.as_ref()), &admitted) {
        (
            Some(Identity::Operator(_) | Identity::Viewer(_) | Identity::Backup(_) | Identity::Coordinator(_)),
            Some(Ok(())),
        ) => WIDE,
        _ => {
            stream.get_mut().0.start(heavy);
            NARROW
        }
    };
    stream.get_mut().1.set_buffer_limit(Some(allowance.unsent_bytes));
    let peer = Arc::new(Peer { ip, certificate: leaf, over_limit: admitted.and_then(Result::err) });
    let service = service.map_request(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request
    });
    let served = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY)
        .max_concurrent_streams(allowance.streams)
        .max_header_list_size(HEADER_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .max_send_buf_size(allowance.unsent_bytes)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    // A connection must not outlast its certificate, or the trust that let it in.
    let distrusted = async {
        if credentials.wait_for(|now| !now.trusts_all_of(&began_with)).await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        _ = timeout(lifetime, served) => {}
        () = distrusted => {}
    }
}
