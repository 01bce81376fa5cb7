//! Limits on the calls that are open at once, over all connections. Each can hold a whole request in memory.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use hyper::body::{Bytes, Frame};
use muster_common::identity::Identity;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::BoxError;

const MOST_UNANSWERED: usize = 512;
/// The limit on one role's open calls. It leaves room for other calls when every allowed watch is open.
const MOST_FOR_A_ROLE: usize = 320;

type Answer = Result<http::Response<Body>, BoxError>;

pub struct OpenCalls {
    unanswered: Mutex<Unanswered>,
    /// Counted apart, so that viewers cannot lock the operators out.
    operators: Arc<Semaphore>,
    viewers: Arc<Semaphore>,
}

/// Reports and enrolments not yet answered. At the limit the oldest is dropped, so stalled ones lock nobody out.
#[derive(Default)]
struct Unanswered {
    arrivals: u64,
    calls: BTreeMap<u64, CancellationToken>,
}

struct Place<'a>(&'a Mutex<Unanswered>, u64);

/// A response body that keeps its call counted as open until the body is dropped.
struct Counted {
    body: Body,
    _permit: OwnedSemaphorePermit,
}

impl OpenCalls {
    pub fn new() -> Self {
        let role = || Arc::new(Semaphore::new(MOST_FOR_A_ROLE));
        Self { unanswered: Mutex::default(), operators: role(), viewers: role() }
    }

    pub async fn run(self: Arc<Self>, caller: Option<Identity>, call: impl Future<Output = Answer>) -> Answer {
        let (role, room) = match caller {
            Some(Identity::Operator(_)) => ("operators", &self.operators),
            Some(Identity::Viewer(_) | Identity::Backup(_)) => ("viewers", &self.viewers),
            _ => {
                let (_place, evicted) = self.arrive();
                return evicted.run_until_cancelled(call).await.unwrap_or_else(|| {
                    let why = format!("{MOST_UNANSWERED} newer calls are unanswered, which is the limit; try again");
                    Err(Status::resource_exhausted(why).into())
                });
            }
        };
        let permit = room.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{role} have {MOST_FOR_A_ROLE} calls open, which is the limit; end some"
            ))
        })?;
        Ok(call.await?.map(|body| Body::new(Counted { body, _permit: permit })))
    }

    fn arrive(&self) -> (Place<'_>, CancellationToken) {
        let (mut unanswered, evicted) = (self.unanswered.lock(), CancellationToken::new());
        if unanswered.calls.len() >= MOST_UNANSWERED
            && let Some((_, oldest)) = unanswered.calls.pop_first()
        {
            oldest.cancel();
        }
        unanswered.arrivals += 1;
        let number = unanswered.arrivals;
        unanswered.calls.insert(number, evicted.clone());
        (Place(&self.unanswered, number), evicted)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.lock().calls.remove(&self.1);
    }
}

impl hyper::body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
