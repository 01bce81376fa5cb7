//! Snapshots of the simulated cluster, taken as the plugin takes them.

use muster_common::names::ClusterId;
use muster_plan::{
    Saved,
    command::{self, Request},
};

use super::Sim;

impl Sim {
    /// `on NODE` is for a node's own disk, and `of-another-cluster` says what it does.
    pub(super) fn save_snapshot(&mut self, words: &[&str]) -> String {
        self.probe();
        let source = match command::snapshot_source(&self.world, self.now()) {
            Ok(member) => member.id,
            Err(refusal) => return format!("refused: {refusal}"),
        };
        let node = words.strip_prefix(&["on"]).map(|node| node[0].parse().unwrap());
        let cluster = if words == ["of-another-cluster"] { ClusterId(0xff) } else { self.cluster().id };
        let saved = Saved { saved_at: self.now().unix, revision: 1, size: 1, place: "/here".to_owned(), node };
        let noted = Request::NoteSnapshot { cluster, saved }.decide(&self.world, &self.policy, self.now());
        let verdict = noted.as_ref().map_or_else(|refusal| format!("refused: {refusal}"), |_| "noted".to_owned());
        self.answer(noted);
        format!("taken from {source}, and {verdict}")
    }
}
