//! A small HTTP server for probes and metrics, and the listening sockets of every server.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

const DEADLINE: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 16 * 1024;
const MOST_CONNECTIONS: usize = 128;
/// The listen backlog is large because every agent reconnects at once after a failover.
const BACKLOG: u32 = 4096;
const TEXT: &str = "text/plain; charset=utf-8";
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub enum Answer {
    Well,
    Unwell(&'static str),
    Metrics(String),
    NotFound,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {flag} {address}: {error}; choose a free port on an address of this host")]
pub struct ListenError {
    flag: &'static str,
    address: SocketAddr,
    error: io::Error,
}

/// Binds a listening socket. Returns std's type, so that any runtime can adopt the socket.
pub fn listen(flag: &'static str, address: SocketAddr) -> Result<std::net::TcpListener, ListenError> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    // `[::]` means every address, even on a kernel without IPv6.
    let is_any = address.ip() == Ipv6Addr::UNSPECIFIED && TcpSocket::new_v6().is_err();
    let address = if is_any { SocketAddr::from(([0; 4], address.port())) } else { address };
    bind(address).map_err(|error| ListenError { flag, address, error })
}

/// Serves for ever. `answer` maps a request's path to its response.
pub async fn serve(listener: TcpListener, answer: impl Fn(&str) -> Answer + Clone + Send + 'static) {
    let mut open: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        let Ok((tcp, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // At the limit, drop the oldest connection, so that idle ones cannot lock out the kubelet's probe.
        open.retain(|task| !task.is_finished());
        open.truncate(MOST_CONNECTIONS - 1);
        let answer = answer.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            std::future::ready(Ok::<_, Infallible>(response(answer(request.uri().path()))))
        });
        let served = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(tcp), service);
        open.push_front(AbortOnDropHandle::new(tokio::spawn(async move { drop(timeout(DEADLINE, served).await) })));
    }
}

fn response(answer: Answer) -> Response<String> {
    let (code, kind, body) = match answer {
        Answer::Well => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        Answer::Unwell(why) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{why}\n")),
        Answer::Metrics(text) => (StatusCode::OK, OPENMETRICS, text),
        Answer::NotFound => (StatusCode::NOT_FOUND, TEXT, "no such path\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}
