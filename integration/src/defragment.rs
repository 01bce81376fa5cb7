//! A defragmentation of any length, as muster meets it through the [`proxy`](crate::proxy): Status and Range block,
//! while TLS and MemberList answer. A real one that lasts seconds needs hundreds of megabytes.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The hosts whose members are in one.
#[derive(Clone, Default)]
pub struct Defragmenting(watch::Sender<BTreeSet<String>>);

impl Defragmenting {
    pub fn begin(&self, host: &str) {
        self.0.send_modify(|hosts| _ = hosts.insert(host.to_owned()));
    }

    pub fn end(&self, host: &str) {
        self.0.send_modify(|hosts| _ = hosts.remove(host));
    }

    /// Returns when a host's member would take this call.
    pub(crate) async fn admits(&self, host: &str, call: &str) {
        if call.starts_with("/etcdserverpb.KV/") || call.ends_with("/Status") {
            let _ = self.0.subscribe().wait_for(|hosts| !hosts.contains(host)).await;
        }
    }
}
