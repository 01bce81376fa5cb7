//! Stands in front of the lab's bucket, and refuses or stalls requests as other providers and narrower keys do.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

pub enum Treatment {
    Pass,
    Refuse(StatusCode),
    Stall,
}

pub struct Gateway {
    pub endpoint: String,
    /// Each request's method and URI.
    pub seen: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

impl Gateway {
    pub async fn start(bucket: SocketAddr, treat: fn(&Parts) -> Treatment) -> Self {
        let listener = TcpListener::bind((bucket.ip(), 0)).await.unwrap();
        let (endpoint, seen) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<String>>>::default());
        let (mut server, log) = (JoinSet::new(), seen.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let log = log.clone();
                let service = service_fn(move |request: Request<Incoming>| {
                    log.lock().push(format!("{} {}", request.method(), request.uri()));
                    answer(request, bucket, treat)
                });
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { endpoint, seen, _server: server }
    }
}

async fn answer(
    request: Request<Incoming>,
    bucket: SocketAddr,
    treat: fn(&Parts) -> Treatment,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    match treat(&head) {
        Treatment::Stall => std::future::pending().await,
        Treatment::Refuse(status) => Ok(Response::builder().status(status).body(Full::default()).unwrap()),
        Treatment::Pass => {
            // The Host header stays as it is, because the signature covers it.
            head.uri = format!("http://{bucket}{}", head.uri).parse().unwrap();
            let client = Client::builder(TokioExecutor::new()).build_http();
            let (head, body) = client.request(Request::from_parts(head, Full::new(body))).await.unwrap().into_parts();
            Ok(Response::from_parts(head, Full::new(body.collect().await.unwrap().to_bytes())))
        }
    }
}
