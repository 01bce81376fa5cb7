//! A member's metrics page, which has figures that etcd's API lacks. etcd serves it on the client port.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::DATE;
use http_body_util::{BodyExt, Limited};
use muster_common::calls;
use tokio::time::timeout;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::client::Client;

const DEADLINE: Duration = Duration::from_secs(5);
/// The page is about 160 KB.
const MOST_BYTES: usize = 4 << 20;
const STARTED: &str = "process_start_time_seconds ";
const QUOTA: &str = "etcd_server_quota_backend_bytes ";

pub async fn fetch(client: &Client) -> Option<String> {
    Some(fetch_dated(client).await?.0)
}

/// How long the member has been running. Both times are by its own clock, which may be wrong after a loss of power.
pub async fn uptime(client: &Client) -> Option<Duration> {
    let (page, date) = fetch_dated(client).await?;
    let started = Duration::try_from_secs_f64(figure(&page, STARTED)?).ok()?;
    Some(date?.duration_since(UNIX_EPOCH).ok()?.saturating_sub(started))
}

async fn fetch_dated(client: &Client) -> Option<(String, Option<SystemTime>)> {
    let fetch = async {
        let response = client.channel.clone().oneshot(http::Request::get("/metrics").body(Body::empty())?).await?;
        let date = response.headers().get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        Ok::<_, BoxError>((Limited::new(response.into_body(), MOST_BYTES).collect().await?.to_bytes(), date))
    };
    let (page, date) = calls::timed("etcd", "metrics", async { timeout(DEADLINE, fetch).await? }).await.ok()?;
    Some((String::from_utf8_lossy(&page).into_owned(), date))
}

fn figure(page: &str, name: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(name))?.parse().ok()
}

/// The member's quota in bytes. A member with no quota reports a negative number, which gives `None`.
pub fn quota(page: &str) -> Option<u64> {
    let bytes = figure(page, QUOTA)?;
    (bytes >= 1.0).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_positive_quota_counts() {
        let with = |value: &str| quota(&format!("# TYPE {QUOTA}gauge\n{QUOTA}{value}\n"));
        assert_eq!([with("2.147483648e+09"), with("-1"), with("0"), with("NaN")], [Some(2 << 30), None, None, None]);
        assert_eq!(quota("404 page not found"), None);
    }
}
