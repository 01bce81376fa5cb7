//! What was typed, the steps that carry it out, and what one process remembers between them.

use std::collections::BTreeSet;

use muster_common::{
    address::Endpoint,
    names::{ClusterId, MemberId},
};
use serde::{Deserialize, Serialize};

use super::survey::{Data, Program};

/// What the person asked for. The journal stores it, so that only the same request can finish a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Recover from this host's own member.
    Recover,
    /// Recover from a snapshot. The size and the time distinguish it from a later file of the same name.
    Restore {
        place: String,
        size: u64,
        modified: u64,
        /// The revision that the log takes the snapshot to, if it is a base.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<i64>,
    },
    Rejoin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Read every page of the snapshot.
    ReadSnapshot,
    /// Find out from this cluster's coordinator which members it has at this host's peer URL.
    AskCoordinator(ClusterId),
    /// This host's member has quorum, so there is nothing to recover.
    Leave,
    /// Show the plan, ask, and write a new journal. Before this, a run changes nothing but to undo a swap.
    Begin,
    /// Like `Begin`, but keep the journal of the run that was cut short.
    Resume,
    /// Park the control plane's manifests, and wait until its processes have gone.
    Stop,
    /// Put back the data that an earlier run had set aside and not yet replaced.
    UndoSwap,
    /// Make the new cluster's data, beside the old.
    Restore,
    SetAside,
    /// Move the new data in, with one rename. A recovery can be undone before this step, but not after it.
    PutInPlace,
    Remove(MemberId),
    AddLearner,
    /// Tell etcd of the other members, and start it.
    StartLearner(MemberId),
    Promote(MemberId),
    Start(Program),
    AwaitEtcd,
    StoreLineage,
    AwaitApi,
    /// Update whatever still depends on the lost hosts, such as their Nodes and the API's address.
    Tidy,
    StartTheRest,
    /// Delete the journal, and move the old data out of etcd's folder.
    Close,
}

/// One process's progress. It is not stored, so the next run repeats any step that only this remembers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub request: Request,
    /// From `--etcd-endpoints`.
    pub named: BTreeSet<Endpoint>,
    /// `rejoin --abandon-recovery`.
    pub abandons_recovery: bool,
    /// What is known of the snapshot. Until it has been read, that is only what its sidecar says.
    pub snapshot: Option<Data>,
    /// The cluster that `rejoin` has chosen.
    pub target: Option<ClusterId>,
    done: BTreeSet<Done>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Done {
    Read,
    Begun,
    Stopped,
    Restored,
    SetAside,
    LineageStored,
    ApiReady,
    Tidied,
}

impl Run {
    pub fn new(request: Request) -> Self {
        let (named, done) = Default::default();
        Self { request, named, abandons_recovery: false, snapshot: None, target: None, done }
    }

    /// Call once a step has succeeded.
    pub fn took(&mut self, step: Step) {
        self.done.extend(match step {
            Step::ReadSnapshot => Some(Done::Read),
            Step::Begin | Step::Resume => Some(Done::Begun),
            Step::Stop => Some(Done::Stopped),
            Step::Restore => Some(Done::Restored),
            Step::SetAside => Some(Done::SetAside),
            Step::StoreLineage => Some(Done::LineageStored),
            Step::AwaitApi => Some(Done::ApiReady),
            Step::Tidy => Some(Done::Tidied),
            _ => None,
        });
        if let Step::AskCoordinator(cluster) = step {
            self.target = Some(cluster);
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has(Done::Begun)
    }

    pub(super) fn has(&self, done: Done) -> bool {
        self.done.contains(&done)
    }
}
