//! The commands that are printed for pasting. Each must reach the same backup and the same cluster as the one that was
//! typed.

use std::path::PathBuf;

use muster_history::Key;

use crate::flags::{Global, Reach, as_typed};

pub struct Paste(String);

impl Paste {
    pub fn new(global: &Global, reach: &Reach) -> Self {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let endpoints = Vec::from_iter(reach.etcd_endpoints.iter().map(ToString::to_string)).join(",");
        let flags = [
            ("--from", reach.from.as_ref().map(ToString::to_string)),
            ("--identity", path(&reach.identity)),
            ("--etcd-endpoints", Some(endpoints).filter(|list| !list.is_empty())),
            ("--etcd-ca", path(&reach.tls.etcd_ca)),
            ("--etcd-cert", path(&reach.tls.etcd_cert)),
            ("--etcd-key", path(&reach.tls.etcd_key)),
            ("--kubeconfig", path(&global.kubeconfig)),
            ("--context", global.context.clone()),
            ("--cluster", global.cluster.clone()),
            ("--user", global.user.clone()),
            ("--as", global.as_user.clone()),
        ];
        let groups = global.as_group.iter().map(|group| ("--as-group", Some(group.clone())));
        Self(as_typed(flags.into_iter().chain(groups)) + if reach.direct { " --direct" } else { "" })
    }

    /// A line for [`crate::print::prose`].
    pub fn command(&self, words: &str) -> String {
        format!("$ kubectl muster {words}{}", self.0)
    }

    pub fn undelete(&self, key: &str, at: Option<i64>) -> String {
        let at = at.map(|revision| format!(" --at {revision}")).unwrap_or_default();
        self.command(&format!("undelete {}{at}", Key::of(key).arguments()))
    }
}
