//! Asks etcd's leader which followers it hears from. Only its metrics page has that information.

use std::collections::BTreeMap;

use muster_common::{clock, names::MemberId};
use muster_plan::belief::TrafficSample;

use crate::{client::Client, page};

const RECEIVED: &str = "etcd_network_peer_received_bytes_total{From=\"";
const LEADS: &str = "etcd_server_is_leader 1";

pub async fn ask(client: &Client, leader: MemberId) -> TrafficSample {
    let started = clock::time();
    let received = page::fetch(client).await.and_then(|page| received(&page));
    TrafficSample { leader, started, finished: clock::time(), received }
}

/// Bytes received from each peer, or `None` unless this is a leader's page. Followers hear nothing from each other, and
/// an error page lists nobody.
fn received(page: &str) -> Option<BTreeMap<MemberId, u64>> {
    let count = |line: &str| {
        let (member, bytes) = line.strip_prefix(RECEIVED)?.split_once("\"} ")?;
        Some((member.parse().ok()?, bytes.parse::<f64>().ok()? as u64))
    };
    page.lines().any(|line| line == LEADS).then(|| page.lines().filter_map(count).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leaders_page_counts() {
        let counts = "etcd_network_peer_received_bytes_total{From=\"8e9e05c52164694d\"} 1.234567e+06\n\
                      etcd_network_peer_sent_bytes_total{To=\"a\"} 7\n";
        let expected = BTreeMap::from([(MemberId(0x8e9e_05c5_2164_694d), 1_234_567)]);
        assert_eq!(received(&format!("{counts}etcd_server_is_leader 1\n")), Some(expected));
        assert_eq!(received(&format!("{counts}etcd_server_is_leader 0\n")), None);
        assert_eq!(received("404 page not found"), None);
    }
}
