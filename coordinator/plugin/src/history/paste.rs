//! The commands that are printed for pasting. Each must reach the same backup and the same cluster as the one that was
//! typed.

use muster_history::Key;

use crate::flags::{Global, Reach, as_typed, etcd_flags, path_as_text};

pub struct Paste(String);

impl Paste {
    pub fn new(global: &Global, reach: &Reach) -> Self {
        let backup =
            [("--from", reach.from.as_ref().map(ToString::to_string)), ("--identity", path_as_text(&reach.identity))];
        let cluster = [
            ("--kubeconfig", path_as_text(&global.kubeconfig)),
            ("--context", global.context.clone()),
            ("--cluster", global.cluster.clone()),
            ("--user", global.user.clone()),
            ("--as", global.as_user.clone()),
        ];
        let groups = global.as_group.iter().map(|group| ("--as-group", Some(group.clone())));
        let flags =
            backup.into_iter().chain(etcd_flags(&reach.etcd_endpoints, &reach.tls)).chain(cluster).chain(groups);
        Self(as_typed(flags) + if reach.direct { " --direct" } else { "" })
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
