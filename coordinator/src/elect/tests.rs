//! The elector under paused time, against a Lease in memory. The end-to-end tests use a real kube-apiserver.

use std::{convert::Infallible, future::pending, sync::Arc};

use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use kube::{ResourceExt, client::Body};
use muster_kube::lease::DURATION;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

type Stored = watch::Sender<Option<Lease>>;

/// A replica's path to the API.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    Open,
    /// Calls hang.
    Cut,
    /// Writes land, and are never answered.
    LosesReplies,
}

struct Candidate {
    observer: Observer,
    holder: watch::Receiver<LeaseHolder>,
    path: Arc<watch::Sender<Path>>,
    stop: CancellationToken,
}

impl Candidate {
    fn start(name: &str, mode: Mode, stored: &Stored) -> Self {
        let (path, stop) = (Arc::new(watch::Sender::new(Path::Open)), CancellationToken::new());
        let (stored, own_path) = (stored.clone(), path.clone());
        let api = tower::service_fn(move |request| serve(stored.clone(), own_path.subscribe(), request));
        let observer = Observer::new(&"k3s".parse().unwrap(), Vec::new(), Duration::ZERO);
        let me = Replica { identity: name.to_owned(), url: None, version: String::new(), mode: Some(mode) };
        let lease = lease::Handle::new(
            Kubernetes::in_memory(kube::Client::new(api, "ns")),
            observer.clone(),
            "ns".to_owned(),
            me,
        );
        let (publish, holder) = watch::channel(LeaseHolder::Nobody);
        let (mut elector, stopped) = (Elector::new(lease, observer.clone(), mode, publish), stop.clone());
        tokio::spawn(async move {
            stopped.run_until_cancelled(elector.run()).await;
            elector.resign().await;
        });
        Self { observer, holder, path, stop }
    }

    fn may_work(&self) -> bool {
        self.observer.facts.borrow().leadership().is_some()
    }

    /// Waits until this replica leads, or stops leading, as `does` says. Returns how long that took.
    async fn leads(&mut self, does: bool) -> Duration {
        let began = Instant::now();
        let change = self.holder.wait_for(|holder| (*holder == LeaseHolder::Me) == does);
        timeout(60 * SECOND, change).await.unwrap().unwrap();
        began.elapsed()
    }
}

async fn serve(
    stored: Stored,
    path: watch::Receiver<Path>,
    request: Request<Body>,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, Infallible> {
    if *path.borrow() == Path::Cut {
        pending::<()>().await;
    }
    let refusal = |code: u16, reason: &str| {
        (code, json!({"status": "Failure", "code": code, "reason": reason, "message": reason}))
    };
    let frame = |value: Value| Ok(Frame::data(Bytes::from(format!("{value}\n"))));
    let (head, body) = request.into_parts();
    let current = stored.borrow().clone();
    let (code, answer) = match (head.method, head.uri.query().unwrap_or_default()) {
        (Method::GET, query) if query.contains("watch=true") => {
            let events = stream::unfold((stored.subscribe(), path), move |(mut changes, path)| async move {
                changes.changed().await.ok().filter(|()| *path.borrow() != Path::Cut)?;
                let event = json!({"type": "MODIFIED", "object": *changes.borrow()});
                Some((frame(event), (changes, path)))
            });
            return Ok(Response::new(StreamBody::new(events.chain(stream::pending())).boxed_unsync()));
        }
        (Method::GET, query) if query.contains("fieldSelector") => {
            (200, json!({"metadata": {"resourceVersion": "1"}, "items": Vec::from_iter(current)}))
        }
        (Method::GET, _) => current.map_or(refusal(404, "NotFound"), |lease| (200, json!(lease))),
        _ => {
            let mut lease: Lease = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
            let version = current.and_then(|lease| lease.resource_version());
            if lease.resource_version() == version {
                lease.metadata.resource_version = Some((version.map_or(0, |v| v.parse().unwrap()) + 1).to_string());
                stored.send_replace(Some(lease.clone()));
                if *path.borrow() == Path::LosesReplies {
                    pending::<()>().await;
                }
                (200, json!(lease))
            } else {
                refusal(409, "Conflict")
            }
        }
    };
    Ok(Response::builder().status(code).body(StreamBody::new(stream::iter([frame(answer)])).boxed_unsync()).unwrap())
}

/// A leader and a standby.
async fn pair(stored: &Stored) -> (Candidate, Candidate) {
    sleep(SECOND).await;
    let mut one = Candidate::start("one", Mode::Observe, stored);
    assert_eq!(one.leads(true).await, Duration::ZERO);
    let two = Candidate::start("two", Mode::Observe, stored);
    sleep(10 * SECOND).await;
    (one, two)
}

fn writes(stored: &Stored) -> u64 {
    stored.borrow().as_ref().unwrap().resource_version().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_leader_renews_every_two_seconds_and_is_left_alone() {
    let stored = Stored::default();
    let (one, two) = pair(&stored).await;
    let before = writes(&stored);
    for _ in 0..600 {
        sleep(SECOND / 10).await;
        assert!(one.may_work() && !two.may_work());
    }
    assert!((29..=31).contains(&(writes(&stored) - before)));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_well_before_its_successor_starts() {
    for cut_after in (0..2000).step_by(250) {
        let (mut one, mut two) = pair(&Stored::default()).await;
        sleep(Duration::from_millis(cut_after)).await;
        one.path.send_replace(Path::Cut);
        let stopped_after = one.leads(false).await;
        assert!(stopped_after <= RENEW_DEADLINE && !one.may_work() && !two.may_work());
        let gap = two.leads(true).await;
        assert!(gap >= SECOND && stopped_after + gap <= DURATION + SECOND / 10, "{stopped_after:?} {gap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_lost_renewal_does_not_cost_the_lease() {
    let stored = Stored::default();
    let (one, _two) = pair(&stored).await;
    stored.subscribe().changed().await.unwrap();
    one.path.send_replace(Path::Cut);
    sleep(RENEW_EVERY + SECOND).await;
    one.path.send_replace(Path::Open);
    for _ in 0..100 {
        sleep(SECOND / 10).await;
        assert!(one.may_work());
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_resigns_is_followed_at_once() {
    let (one, mut two) = pair(&Stored::default()).await;
    one.stop.cancel();
    assert_eq!(two.leads(true).await, Duration::ZERO);
    assert!(!one.may_work());
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_is_stopped_as_it_takes_over_leaves_the_lease_free() {
    let stored = Stored::default();
    let (one, two) = pair(&stored).await;
    let holder = || Replica::holding(stored.borrow().as_ref().unwrap()).map(|holder| holder.identity);
    two.path.send_replace(Path::LosesReplies);
    one.stop.cancel();
    sleep(SECOND / 10).await;
    assert_eq!((holder().as_deref(), two.may_work()), (Some("two"), false));
    two.path.send_replace(Path::Open);
    two.stop.cancel();
    sleep(SECOND / 10).await;
    assert_eq!(holder(), None);
}

#[tokio::test(start_paused = true)]
async fn the_times_in_a_lease_count_for_nothing() {
    for renewed in ["1999-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"] {
        sleep(SECOND).await;
        let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 6, "renewTime": renewed});
        let lease = serde_json::from_value(json!({"metadata": {"name": NAME, "resourceVersion": "1"}, "spec": spec}));
        let waited = Candidate::start("one", Mode::Observe, &Stored::new(Some(lease.unwrap()))).leads(true).await;
        assert!((DURATION..DURATION + SECOND / 10).contains(&waited), "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_enforcer_that_cannot_reach_etcd_waits_its_turn_and_then_gives_way() {
    sleep(SECOND).await;
    let mut one = Candidate::start("one", Mode::Enforce, &Stored::default());
    assert!(one.leads(true).await >= HEAD_START);
    let led = one.leads(false).await;
    assert!((MOST_BLIND..MOST_BLIND + 2 * RENEW_EVERY).contains(&led), "{led:?}");
}
