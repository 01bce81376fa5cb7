//! A member, as etcd stores one in its database and in its log.

use muster_common::text::excerpt;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Member {
    #[serde(default)]
    pub id: u64,
    #[serde(rename = "peerURLs", default)]
    peer_urls: Option<Vec<String>>,
}

impl Member {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn peer_urls(&self) -> impl Iterator<Item = String> {
        self.peer_urls.iter().flatten().map(|url| excerpt(url, 300))
    }
}
