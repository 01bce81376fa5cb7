//! Snapshots of the simulated cluster, taken as the plugin takes them.

use muster_common::names::ClusterId;
use muster_plan::{Request, Saved, backup};

use super::Sim;

impl Sim {
    /// `after-a-success` is for a CronJob that has succeeded before.
    pub(super) fn snapshot_job(&self, words: &[&str]) -> String {
        let since = backup::job_needed_since(&self.world, &self.policy, self.now(), words == ["after-a-success"]);
        since.map_or("no".to_owned(), |since| format!("yes, since {since}"))
    }

    /// `on NODE` is for a node's own disk, and `of-another-cluster` and `one-off` say what they do.
    pub(super) fn save_snapshot(&mut self, words: &[&str]) -> String {
        self.probe();
        let source = match backup::snapshot_source(&self.world, self.now(), &[]) {
            Ok(member) => member.id,
            Err(refusal) => return format!("refused: {refusal}"),
        };
        let node = words.strip_prefix(&["on"]).map(|node| node[0].parse().unwrap());
        let cluster = if words == ["of-another-cluster"] { ClusterId(0xff) } else { self.cluster().id };
        let saved = Saved {
            saved_at: self.now().unix,
            revision: 1,
            size: 1,
            place: "/here".to_owned(),
            node,
            node_uid: None,
            host: None,
        };
        let noted = Request::NoteSnapshot { cluster, saved, is_one_off: words == ["one-off"] }.decide(
            &self.world,
            &self.policy,
            self.now(),
        );
        let verdict = noted.as_ref().map_or_else(|refusal| format!("refused: {refusal}"), |_| "noted".to_owned());
        self.answer(noted);
        format!("taken from {source}, and {verdict}")
    }
}
