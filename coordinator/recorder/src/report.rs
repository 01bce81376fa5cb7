//! How good the backup is, for the coordinator to show.

use std::{path::PathBuf, time::Duration};

use muster_backup::{Moment, Proof, Sidecar, room::Disk};
use muster_common::{
    clock::unix_millis,
    names::{ClusterId, MemberId},
};

use crate::state::{Job, Shared, State};

pub struct Report {
    /// `None` until there is a base.
    pub cluster: Option<ClusterId>,
    pub folder: Copy,
    pub bucket: Option<Copy>,
    /// The member that is recorded from, and the bytes that are free on the disk with its data.
    pub free_disk: Option<(MemberId, u64)>,
}

pub struct Copy {
    pub place: String,
    /// The last revision that this recorder has stored there, or zero.
    pub revision: i64,
    /// How long ago it was last up to date. If it never was, how long the recorder has been running.
    pub behind: Duration,
    /// The newest base there, and its place.
    pub base: Option<(String, Sidecar)>,
    /// The verdict on the folder's newest base, and that base's time. The bucket's copy is made from the folder's.
    pub proof: Option<(Proof, u64)>,
    pub problem: Option<String>,
}

impl Report {
    pub(crate) fn of(shared: &Shared) -> Self {
        // An empty folder is not where etcd keeps its data, and may be on another disk. One that cannot be entered is.
        let has_data = |folder: &&PathBuf| folder.join("member").try_exists().unwrap_or(true);
        let disk = shared.settings.etcd_data_dir.as_ref().filter(has_data).and_then(|folder| Disk::of(folder).ok());
        let free_disk = disk.map(|disk| disk.free_with_reserve);
        let state: &State = &shared.state.borrow();
        let has_bucket = shared.settings.bucket.is_some();
        let is_of_bucket = |job: Job| has_bucket && job >= Job::TakeTurn;
        let copy = |place: String, last: Option<Moment>, base: Option<(String, Sidecar)>, is_bucket: bool| Copy {
            place,
            revision: last.map_or(0, |last| last.revision),
            behind: Duration::from_millis(
                unix_millis().saturating_sub(last.map_or(state.started_at, |last| last.time)),
            ),
            base,
            proof: state.base.as_ref().and_then(|base| Some((base.proof?, base.unix_time()))),
            problem: (state.problems.iter().find(|(job, _)| is_of_bucket(**job) == is_bucket))
                .map(|(job, why)| format!("cannot {job}: {why}")),
        };
        let head = state.base.as_ref().and(state.head).map(|head| Moment { revision: head.revision, time: head.time });
        let base = state.base.clone().map(|base| (shared.storage.locate(&base.file_name()), base));
        Self {
            free_disk: state.source.as_ref().map(|source| source.position.member).zip(free_disk),
            cluster: state.base.as_ref().map(|base| base.cluster_id),
            folder: copy(shared.settings.folder.display().to_string(), head, base, false),
            bucket: shared.settings.bucket.as_ref().map(|bucket| {
                let base = state.copied_base.clone().and_then(|base| Some((bucket.locate(&base.name), base.sidecar?)));
                copy(bucket.locate("").trim_end_matches('/').to_owned(), state.copied, base, true)
            }),
        }
    }
}
