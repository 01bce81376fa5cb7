//! A member's metrics page, which has figures that etcd's API lacks. etcd serves it on the client port.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::DATE;
use http_body_util::{BodyExt, Limited};
use muster_common::calls;
use muster_plan::belief::{Histogram, Page};
use tokio::time::timeout;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::client::Client;

const DEADLINE: Duration = Duration::from_secs(5);
/// The page is about 160 KB.
const MOST_BYTES: usize = 4 << 20;
/// Of peers, and of a histogram's buckets.
const MOST_ENTRIES: usize = 256;

pub async fn fetch(client: &Client) -> Option<String> {
    Some(fetch_dated(client).await?.0)
}

pub async fn read(client: &Client) -> Option<Page> {
    let (text, date) = fetch_dated(client).await?;
    let served_at = date.and_then(|date| Some(date.duration_since(UNIX_EPOCH).ok()?.as_secs()));
    Some(Page { served_at, ..parse(&text) })
}

/// How long the member has been running. Both times are by its own clock, which may be wrong after a loss of power.
pub async fn uptime(client: &Client) -> Option<Duration> {
    let page = read(client).await?;
    Some(Duration::from_secs(page.served_at?.saturating_sub(page.started_at?)))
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

/// Takes what it knows from Prometheus's text format, and passes over the rest.
pub fn parse(text: &str) -> Page {
    let (mut page, mut ended_snapshots) = (Page::default(), 0_u64);
    for (series, value) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let label = |wanted: &str| labels.split_once(wanted)?.1.strip_prefix("=\"")?.split('"').next();
        // A negative number gives zero.
        let number = || value.parse::<f64>().map_or(0, |number| number as u64);
        let add_bucket = |histogram: &mut Histogram| {
            let bound = label("le").and_then(|bound| bound.parse().ok());
            let bound = bound.map(|seconds: f64| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
            histogram.0.extend(bound.filter(|_| histogram.0.len() < MOST_ENTRIES).map(|bound| (bound, number())));
        };
        match name {
            // A member with no quota reports a negative one.
            "etcd_server_quota_backend_bytes" => page.quota = Some(number()).filter(|&bytes| bytes > 0),
            "process_start_time_seconds" => page.started_at = Some(number()),
            "etcd_debugging_mvcc_compact_revision" => page.compacted_to = number().try_into().ok(),
            "etcd_server_leader_changes_seen_total" => page.leader_changes = number(),
            "etcd_disk_wal_fsync_duration_seconds_bucket" => add_bucket(&mut page.fsync),
            "etcd_disk_backend_commit_duration_seconds_bucket" => add_bucket(&mut page.commit),
            "etcd_network_active_peers" if page.active_peers.len() < MOST_ENTRIES => {
                page.active_peers.extend(label("Remote").and_then(|id| id.parse().ok()).map(|id| (id, number() > 0)));
            }
            "grpc_server_started_total" if label("grpc_method") == Some("Snapshot") => page.open_snapshots = number(),
            "grpc_server_handled_total" if label("grpc_method") == Some("Snapshot") => {
                ended_snapshots = ended_snapshots.saturating_add(number());
            }
            _ => {}
        }
    }
    Page { open_snapshots: page.open_snapshots.saturating_sub(ended_snapshots), ..page }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_positive_quota_counts() {
        let with = |value: &str| parse(&format!("etcd_server_quota_backend_bytes {value}\n")).quota;
        assert_eq!([with("2.147483648e+09"), with("-1"), with("0"), with("NaN")], [Some(2 << 30), None, None, None]);
        assert_eq!(parse("404 page not found"), Page::default());
    }
}
