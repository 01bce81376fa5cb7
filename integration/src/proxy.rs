//! Stands between the coordinators and etcd or the API, so that a test can strike at one exact call.
//! The shipped binaries have no switches for this.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use muster_common::{
    address::Endpoint,
    tls::{self, Credentials, Server, Source},
};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tonic::{body::Body, transport::Channel};
use tower::{BoxError, ServiceExt};

use crate::{Lab, api, defragment::Defragmenting, etcd::PROXY_OFFSET, eventually};

/// Longer than muster waits, so that a hung member shows as a timeout.
const HANDSHAKE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Key,
    Node,
    MoveLeader,
    MemberAdd,
    MemberRemove,
    MemberPromote,
    MemberUpdate,
    Compact,
    Defragment,
    Disarm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The write never arrives.
    Before,
    /// It lands, and its reply is lost.
    After,
    /// It gets no reply, and arrives at [`Trap::deliver`], whatever has become of its sender.
    Late,
}

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    /// Only writes of this kind count.
    pub only: Write,
    /// How many to let through first.
    pub skip: usize,
    pub moment: Moment,
    /// Who is killed there and then.
    pub victim: Option<Pid>,
}

#[derive(Clone, Default)]
pub struct Trap(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    armed: Option<Strike>,
    sprung: Option<Write>,
    calls: Vec<Call>,
    late: Option<(Channel, http::Request<Body>)>,
}

/// A change of membership that passed through. With neither flag set it had no answer, or a vague one.
pub struct Call {
    pub write: Write,
    /// It means nothing for an addition.
    pub member: u64,
    pub sent_at: Instant,
    pub was_done: bool,
    pub was_refused: bool,
}

impl Trap {
    pub fn arm(&self, strike: Strike) {
        *self.0.lock() = State { armed: Some(strike), ..State::default() };
    }

    /// Returns false if it is too late: the strike has begun.
    pub fn disarm(&self) -> bool {
        self.0.lock().armed.take().is_some()
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.0.lock().calls)
    }

    /// The members that etcd has agreed to remove since [`Self::take_calls`].
    pub fn removed(&self) -> Vec<u64> {
        let is_removal = |call: &&Call| call.was_done && call.write == Write::MemberRemove;
        self.0.lock().calls.iter().filter(is_removal).map(|call| call.member).collect()
    }

    async fn log(
        &self,
        write: Write,
        upstream: Channel,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        // Five bytes of gRPC framing and one of field tag, then the ID as a varint.
        let last = body[6..].iter().position(|byte| byte & 0x80 == 0).unwrap();
        let member = body[6..=6 + last].iter().rev().fold(0, |id, byte| id << 7 | u64::from(byte & 0x7f));
        let sent_at = Instant::now();
        self.0.lock().calls.push(Call { write, member, sent_at, was_done: false, was_refused: false });
        let response = upstream.oneshot(http::Request::from_parts(head, Body::new(Full::new(body)))).await?;
        let error = tonic::Status::from_header_map(response.headers());
        for call in self.0.lock().calls.iter_mut().filter(|call| call.sent_at == sent_at) {
            call.was_done = error.is_none();
            call.was_refused = error.as_ref().is_some_and(|error| {
                ["unhealthy cluster", "not found", "can only promote"]
                    .iter()
                    .any(|words| error.message().contains(words))
            });
        }
        Ok(response)
    }

    pub fn sprung(&self) -> Option<Write> {
        self.0.lock().sprung
    }

    pub async fn springs(&self) -> Write {
        eventually("the trap springs", async || self.sprung()).await
    }

    /// Lets the transaction that [`Moment::Late`] held back reach etcd. Returns whether its conditions held.
    pub async fn deliver(&self) -> bool {
        let (upstream, request) = self.0.lock().late.take().expect("no write has been held back");
        let response = upstream.oneshot(request).await.unwrap();
        let error = tonic::Status::from_header_map(response.headers());
        assert!(error.is_none(), "etcd did not judge the late write: {error:?}");
        let body = response.into_body().collect().await.unwrap().to_bytes();
        // Five bytes of gRPC framing, the header's tag and length, the header, and then `succeeded` if it is true.
        body[7 + usize::from(body[6])..].starts_with(&[0x10, 1])
    }

    async fn hold_back(&self, upstream: Channel, request: http::Request<Body>) -> Result<(), BoxError> {
        let (head, body) = request.into_parts();
        let body = Body::new(Full::new(body.collect().await?.to_bytes()));
        self.0.lock().late = Some((upstream, http::Request::from_parts(head, body)));
        Ok(())
    }

    fn sees(&self, write: Write) -> Option<Strike> {
        let mut state = self.0.lock();
        let strike = state.armed.as_mut().filter(|strike| strike.only == write)?;
        match strike.skip.checked_sub(1) {
            Some(left) => strike.skip = left,
            None => return state.armed.take(),
        }
        None
    }
}

/// What kind of write a request is, if any.
async fn classify(request: http::Request<Incoming>) -> Result<(Option<Write>, http::Request<Body>), BoxError> {
    let write = match request.uri().path().rsplit('/').next() {
        Some("Txn") => Some(Write::Key),
        Some("MoveLeader") => Some(Write::MoveLeader),
        Some("MemberAdd") => Some(Write::MemberAdd),
        Some("MemberRemove") => Some(Write::MemberRemove),
        Some("MemberPromote") => Some(Write::MemberPromote),
        Some("MemberUpdate") => Some(Write::MemberUpdate),
        Some("Compact") => Some(Write::Compact),
        Some("Defragment") => Some(Write::Defragment),
        Some("Alarm") => {
            let (head, body) = request.into_parts();
            let body = body.collect().await?.to_bytes();
            // Five bytes of gRPC framing, then the action: DEACTIVATE is 2.
            let write = body[5..].starts_with(&[0x08, 2]).then_some(Write::Disarm);
            return Ok((write, http::Request::from_parts(head, Body::new(Full::new(body)))));
        }
        _ => (request.method() == http::Method::PATCH).then_some(Write::Node),
    };
    Ok((write, request.map(Body::new)))
}

impl Lab {
    /// Listens [`PROXY_OFFSET`] above a host's port, and calls the real one with `credentials`.
    pub(crate) async fn proxy(&self, host: &str, port: u16, credentials: Source) -> AbortOnDropHandle<()> {
        let address = self.address(host, port + PROXY_OFFSET);
        let listener = eventually("the last proxy lets go", async || TcpListener::bind(address).await.ok()).await;
        let own = self.cluster_ca.issue("proxy", &[self.ip(host)]).load().borrow().server.clone().unwrap();
        let mut own = (*own).clone();
        own.alpn_protocols.push(b"http/1.1".to_vec());
        let front = Front {
            host: host.to_owned(),
            acceptor: TlsAcceptor::from(Arc::new(own)),
            upstream: Endpoint::https(self.address(host, port)),
            credentials,
            trap: self.trap.clone(),
            defragmenting: self.defragmenting.clone(),
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections: JoinSet<Option<()>> = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(front.clone().serve(tcp));
            }
        }))
    }

    /// It shows no certificate, so callers stay who their tokens say.
    pub(crate) async fn proxy_api(&self) {
        self.proxy("api", api::PORT, Credentials::new(&self.cluster_ca.pem(), None).unwrap().fixed()).await.detach();
    }
}

/// What one proxy's connections share.
#[derive(Clone)]
struct Front {
    host: String,
    acceptor: TlsAcceptor,
    upstream: Endpoint,
    credentials: Source,
    trap: Trap,
    defragmenting: Defragmenting,
}

impl Front {
    /// As [`tls::channel`], but it returns only once the handshake is done.
    async fn connect(&self) -> Option<Channel> {
        let (upstream, credentials) = (self.upstream.clone(), self.credentials.clone());
        let plain = Channel::from_shared(format!("http://{}", upstream.authority())).unwrap();
        let builder = plain.origin(upstream.to_string().parse().unwrap()).connect_timeout(HANDSHAKE);
        let dial = tower::service_fn(move |_: http::Uri| {
            let (upstream, credentials) = (upstream.clone(), credentials.clone());
            async move {
                let tcp = TcpStream::connect(upstream.authority()).await?;
                tcp.set_nodelay(true)?;
                tls::handshake(tcp, &upstream.host, &credentials, Server::Etcd).await.map(TokioIo::new)
            }
        });
        builder.connect_with_connector(dial).await.ok()
    }

    async fn pass(self, upstream: Channel, request: http::Request<Incoming>) -> Result<http::Response<Body>, BoxError> {
        self.defragmenting.admits(&self.host, request.uri().path()).await;
        let (write, request) = classify(request).await?;
        let forward = async |upstream: Channel, request: http::Request<Body>| match write {
            Some(write @ (Write::MemberAdd | Write::MemberRemove | Write::MemberPromote | Write::MemberUpdate)) => {
                self.trap.log(write, upstream, request).await
            }
            Some(Write::Defragment) => {
                let (head, body) = request.into_parts();
                let request = http::Request::from_parts(head, Body::new(Full::new(body.collect().await?.to_bytes())));
                Ok(self.defragmenting.run(&self.host, upstream.oneshot(request)).await?)
            }
            _ => Ok(upstream.oneshot(request).await?),
        };
        let Some(strike) = write.and_then(|write| self.trap.sees(write)) else {
            return forward(upstream, request).await;
        };
        match strike.moment {
            Moment::Before => {}
            Moment::After => drop(forward(upstream, request).await?),
            Moment::Late => self.trap.hold_back(upstream, request).await?,
        }
        if let Some(victim) = strike.victim {
            kill_process(victim, Signal::KILL).unwrap();
        }
        self.trap.0.lock().sprung = write;
        pending().await
    }

    async fn serve(self, tcp: TcpStream) -> Option<()> {
        tcp.set_nodelay(true).ok()?;
        // muster takes a handshake as a sign of life, so the proxy must not give one for a dead or hung member.
        let upstream = self.connect().await?;
        let stream = self.acceptor.accept(tcp).await.ok()?;
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (front, upstream) = (self.clone(), upstream.clone());
            async move { front.pass(upstream, request).await.map_err(std::io::Error::other) }
        });
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await.ok()
        } else {
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
        }
    }
}
