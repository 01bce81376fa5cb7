//! Counts and times the calls that this process makes and serves. Every label value is a constant of ours.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

type Labels = [(&'static str, &'static str); 2];

static DURATIONS: LazyLock<Family<Labels, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 7))));
static ERRORS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);

pub async fn timed<T, E>(
    service: &'static str,
    method: &'static str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let started = Instant::now();
    let result = call.await;
    count(service, method, started, result.is_err());
    result
}

pub fn count(service: &'static str, method: &'static str, started: Instant, failed: bool) {
    let labels = [("service", service), ("method", method)];
    DURATIONS.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
    ERRORS.get_or_create(&labels).inc_by(failed.into());
}

pub fn register(registry: &mut Registry) {
    registry.register("call_duration_seconds", "Calls made and served", DURATIONS.clone());
    registry.register("call_errors", "Calls that failed or were refused", ERRORS.clone());
}
