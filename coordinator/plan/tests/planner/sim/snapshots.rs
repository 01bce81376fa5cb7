//! Snapshots of the simulated cluster, taken as the plugin takes them, and the reports of its recorders.

use std::time::Duration;

use muster_common::names::ClusterId;
use muster_plan::{BackupCopy, Recording, Request, Saved, backup};

use super::Sim;

impl Sim {
    /// A recorder reports. Its folder is up to date, unless the words say `behind SECONDS`. The others are `bucket
    /// SECONDS`, `standby`, `base REVISION`, `problem`, `failed-proof` and `of-another-cluster`.
    pub(super) fn report_backup(&mut self, machine: &str, words: &[&str]) {
        let has = |word: &str| words.contains(&word);
        let number =
            |word: &str| words.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1].parse::<u64>().unwrap());
        let folder = BackupCopy {
            place: "/here".to_owned(),
            machine: machine.to_owned(),
            revision: 1,
            behind: Duration::from_secs(number("behind").unwrap_or(0)),
            has_failed_proof: has("failed-proof"),
            problem: has("problem").then(|| "cannot save a base: no room".to_owned()),
            ..BackupCopy::default()
        };
        let bucket = number("bucket").map(|behind| BackupCopy {
            place: "s3://there".to_owned(),
            is_in_bucket: true,
            revision: (!has("standby")).into(),
            behind: Duration::from_secs(behind),
            ..BackupCopy::default()
        });
        let base = number("base").map(|revision| Saved {
            saved_at: self.now().unix,
            revision: revision as i64,
            size: 1,
            place: format!("/here/{revision}"),
            node: Some(machine.parse().unwrap()),
            node_uid: None,
            host: None,
        });
        let cluster = Some(if has("of-another-cluster") { ClusterId(0xff) } else { self.cluster().id });
        let copies = [folder].into_iter().chain(bucket).collect();
        self.world.recordings.retain(|earlier| earlier.copies[0].machine != machine);
        self.world.recordings.push(Recording { heard_at: self.time, cluster, copies, base });
    }

    pub(super) fn last_snapshot(&self) -> String {
        let last = self.store().records.cluster.snapshots.last.as_ref();
        last.map_or("none".to_owned(), |last| format!("{} on {}", last.place, last.node.as_ref().unwrap()))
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
