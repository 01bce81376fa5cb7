//! The copies of the continuous backup, put together from what each recorder has said.

use std::time::Duration;

use muster_common::time::Now;

use crate::model::{BackupCopy, Recording, World};

/// A recorder reports every 5 seconds. After this long its last report no longer describes the present.
const REPORT_LASTS: Duration = Duration::from_secs(20);
/// A recorder that has been silent for this long is taken to have gone with its machine.
pub const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);

/// Each recorder's folder, and then each bucket once, as the recorder that is furthest with it describes it.
pub fn copies(world: &World, now: Now) -> Vec<BackupCopy> {
    let remembered = world.recordings.iter().filter(|recording| now.time < recording.heard_at + FORGOTTEN_AFTER);
    let as_of_now = |recording: &Recording, copy: &BackupCopy| match now.time.saturating_sub(recording.heard_at) {
        _ if is_of_another_cluster(world, recording) => {
            let problem = Some("it records another etcd cluster than this one".to_owned());
            BackupCopy { behind: Duration::MAX, revision: 0, proven_at: None, problem, ..copy.clone() }
        }
        silence if silence > REPORT_LASTS => {
            let problem = Some("its recorder no longer reports".to_owned());
            BackupCopy { behind: copy.behind.saturating_add(silence), problem, ..copy.clone() }
        }
        _ => copy.clone(),
    };
    let mut all: Vec<BackupCopy> =
        remembered.flat_map(|one| one.copies.iter().map(|copy| as_of_now(one, copy))).collect();
    // A standby has stored nothing in the bucket, so its report says only that one is expected.
    all.sort_by_key(|copy| match copy.is_in_bucket {
        false => (false, copy.machine.clone(), Default::default()),
        true => (true, copy.place.clone(), (copy.revision == 0, copy.behind, copy.problem.is_none())),
    });
    all.dedup_by(|later, first| later.is_in_bucket && first.is_in_bucket && later.place == first.place);
    all
}

/// Whether a recorder has just reported on this cluster.
pub(super) fn is_current(world: &World, recording: &Recording, now: Now) -> bool {
    now.time <= recording.heard_at + REPORT_LASTS && !is_of_another_cluster(world, recording)
}

fn is_of_another_cluster(world: &World, recording: &Recording) -> bool {
    recording.cluster.zip(world.cluster.as_ref()).is_some_and(|(recorded, own)| recorded != own.id)
}
