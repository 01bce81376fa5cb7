//! The layers that every gRPC call passes through: metrics, authorization, limits and a deadline.

use std::{convert::Infallible, net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};
use hyper::body::Incoming;
use muster_common::{calls, identity::Identity, names::NodeUid, tls::Certificate};
use tokio::time::{Instant, interval};
use tonic::{Status, body::Body, service::Routes};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::open_calls::OpenCalls;

/// The header that names the caller whose request a standby forwards. Trusted only from a coordinator.
pub const ON_BEHALF_OF: &str = "muster-on-behalf-of";
/// The deadline for a response to begin. A stream may then run for longer.
const DEADLINE: Duration = Duration::from_secs(10);

type Request = http::Request<Incoming>;
type Response = http::Response<Body>;
pub type Layered = BoxCloneSyncService<Request, Response, Infallible>;

/// The other end of a connection.
pub struct Peer {
    pub ip: IpAddr,
    pub certificate: Option<Certificate>,
    pub over_limit: Option<String>,
}

/// Who a call is from. Every call but enrolment has one.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    pub node_uid: Option<NodeUid>,
    pub forwarded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Anyone,
    Node,
    Read,
    Write,
    Backup,
}

const METHODS: [(&str, &str, Access); 13] = [
    ("/muster.v1.Enrolment/", "Enrol", Access::Anyone),
    ("/muster.v1.Agent/", "Report", Access::Node),
    ("/muster.v1.Cluster/", "GetStatus", Access::Read),
    ("/muster.v1.Cluster/", "WatchStatus", Access::Read),
    ("/muster.v1.Cluster/", "CheckRemoval", Access::Read),
    ("/muster.v1.Cluster/", "CheckStop", Access::Read),
    ("/muster.v1.Snapshots/", "TakeSnapshot", Access::Backup),
    ("/muster.v1.Snapshots/", "RecordSnapshot", Access::Backup),
    ("/muster.v1.Snapshots/", "ReportBackup", Access::Backup),
    ("/grpc.health.v1.Health/", "Check", Access::Read),
    ("/grpc.health.v1.Health/", "Watch", Access::Read),
    ("/grpc.reflection.v1.ServerReflection/", "ServerReflectionInfo", Access::Read),
    ("/grpc.reflection.v1alpha.ServerReflection/", "ServerReflectionInfo", Access::Read),
];

const WRITES: [&str; 9] = [
    "RemoveMember",
    "KeepMember",
    "AddLearner",
    "PromoteMember",
    "UpdateAddress",
    "Defragment",
    "Disarm",
    "Compact",
    "SetFence",
];

pub fn around(routes: Routes) -> Layered {
    let limits = Arc::new(Limits::new());
    tokio::spawn(limits.clone().forget_idle_callers());
    let service = ServiceBuilder::new()
        .layer_fn(measured)
        .filter(|request: Request| authorize(request).map_err(BoxError::from))
        .filter(move |request: Request| limits.check(&request).map(|()| request).map_err(BoxError::from))
        .layer_fn(counted)
        .timeout(DEADLINE)
        .service(routes);
    BoxCloneSyncService::new(service)
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call has no identity"))
    }
}

/// A method that is not listed needs an operator.
fn method(request: &Request) -> (&'static str, Access) {
    let path = request.uri().path();
    let listed = METHODS.iter().find(|(service, name, _)| path.strip_prefix(service) == Some(name));
    let write = WRITES.into_iter().find(|name| path.ends_with(name)).unwrap_or("other");
    listed.map_or((write, Access::Write), |&(_, name, access)| (name, access))
}

/// Counts each call, and turns the inner layers' errors into answers.
fn measured<S>(inner: S) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone
where
    S: Service<Request, Response = Response, Error = BoxError, Future: Send> + Clone + Send,
{
    service_fn(move |request: Request| {
        let (name, started) = (method(&request).0, Instant::now());
        let call = inner.clone().oneshot(request);
        async move {
            let response = call.await.unwrap_or_else(refusal);
            let failed = response.headers().get("grpc-status").is_some_and(|code| code != "0");
            calls::count("grpc", name, started, failed);
            Ok(response)
        }
    })
}

fn counted<S>(inner: S) -> impl Service<Request, Response = Response, Error = BoxError, Future: Send> + Clone
where
    S: Service<Request, Response = Response, Error = BoxError, Future: Send> + Clone + Send,
{
    let open = Arc::new(OpenCalls::new());
    service_fn(move |request: Request| {
        let caller = request.extensions().get::<Caller>().map(|caller| caller.identity.clone());
        // Box the future, so that a long-lived stream does not keep its memory.
        Box::pin(open.clone().run(caller, inner.clone().oneshot(request)))
    })
}

fn refusal(error: BoxError) -> Response {
    let late = || Status::deadline_exceeded("the coordinator did not finish in 10s; see `kubectl muster status`");
    error.downcast::<Status>().map_or_else(|_| late(), |status| *status).into_http()
}

fn authorize(mut request: Request) -> Result<Request, Status> {
    let (name, access) = method(&request);
    if access == Access::Anyone {
        return Ok(request);
    }
    let caller = caller(&request)?;
    let is_allowed = match caller.identity {
        Identity::Node(_) => access == Access::Node,
        Identity::Viewer(_) => access == Access::Read,
        // A snapshot holds every Secret, which is more than an operator is trusted with.
        Identity::Operator(_) => matches!(access, Access::Read | Access::Write),
        // No standby forwards snapshots. Refusing here means that a coordinator's key cannot fetch one.
        Identity::Backup(_) if caller.forwarded && name == "TakeSnapshot" => false,
        Identity::Backup(_) => matches!(access, Access::Read | Access::Backup),
        Identity::Coordinator(_) => false,
    };
    if !is_allowed {
        let needed = match access {
            Access::Node => "a node's",
            Access::Read => "an operator's or a viewer's",
            Access::Backup => "a backup identity's",
            _ => "an operator's",
        };
        return Err(Status::permission_denied(format!(
            "{name} needs {needed} certificate, and this is {}",
            caller.identity
        )));
    }
    request.extensions_mut().insert(caller);
    Ok(request)
}

fn caller(request: &Request) -> Result<Caller, Status> {
    let certificate = peer(request).and_then(|peer| peer.certificate.as_ref());
    let certificate = certificate.ok_or_else(|| {
        Status::unauthenticated("this call needs a client certificate; get one with `kubectl muster credentials`")
    })?;
    let identity = certificate.identity.clone().ok_or_else(|| {
        Status::permission_denied("the client certificate needs one URI SAN such as spiffe://muster/operator/NAME")
    })?;
    let principal = request.headers().get(ON_BEHALF_OF).and_then(|value| value.to_str().ok()?.parse().ok());
    Ok(match (identity, principal) {
        (
            Identity::Coordinator(_),
            Some(identity @ (Identity::Operator(_) | Identity::Viewer(_) | Identity::Backup(_))),
        ) => Caller { identity, node_uid: None, forwarded: true },
        (identity, _) => Caller { identity, node_uid: certificate.node_uid.clone(), forwarded: false },
    })
}

fn peer(request: &Request) -> Option<&Peer> {
    request.extensions().get::<Arc<Peer>>().map(AsRef::as_ref)
}

struct Limits {
    nodes: DefaultKeyedRateLimiter<Identity>,
    people: DefaultKeyedRateLimiter<Identity>,
    enrolments: DefaultKeyedRateLimiter<IpAddr>,
    all_enrolments: DefaultDirectRateLimiter,
}

impl Limits {
    fn new() -> Self {
        let quota = |each_second: u32, burst: u32| {
            let positive = |number: u32| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
            Quota::per_second(positive(each_second)).allow_burst(positive(burst))
        };
        Self {
            nodes: RateLimiter::keyed(quota(20, 200)),
            people: RateLimiter::keyed(quota(200, 400)),
            enrolments: RateLimiter::keyed(quota(10, 30)),
            all_enrolments: RateLimiter::direct(quota(100, 200)),
        }
    }

    fn check(&self, request: &Request) -> Result<(), Status> {
        let peer = peer(request).ok_or_else(|| Status::internal("the call has no peer"))?;
        let refusal = match request.extensions().get::<Caller>().map(|caller| &caller.identity) {
            _ if peer.over_limit.is_some() => peer.over_limit.as_deref(),
            Some(node @ Identity::Node(_)) => {
                self.nodes.check_key(node).err().map(|_| "a node may report 20 times a second; slow down")
            }
            Some(person) => {
                self.people.check_key(person).err().map(|_| "one identity may make 200 calls a second; slow down")
            }
            // Check the address's limit first, so that one address cannot use up the shared allowance.
            None if self.enrolments.check_key(&peer.ip).is_err() => {
                Some("one address may enrol 10 times a second; slow down")
            }
            None => {
                self.all_enrolments.check().err().map(|_| "100 enrolments a second is the limit; try again shortly")
            }
        };
        refusal.map_or(Ok(()), |message| Err(Status::resource_exhausted(message)))
    }

    async fn forget_idle_callers(self: Arc<Self>) {
        let mut ticks = interval(Duration::from_secs(30));
        loop {
            ticks.tick().await;
            self.nodes.retain_recent();
            self.people.retain_recent();
            self.enrolments.retain_recent();
        }
    }
}
