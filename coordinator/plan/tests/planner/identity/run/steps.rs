//! What people and faults can do in a history, and what each does to the truth.

use std::time::Duration;

use muster_common::names::{ClusterId, MemberId};
use muster_plan::{EnforcePeriod, Mode, Request, Subject};

use super::Run;
use crate::identity::{
    replica::Replica,
    truth::{B, C, Etcd, NAMES},
};

/// Most are about machine c. Those that switch something on switch it off the next time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Step {
    DeleteNode,
    Annotate,
    Approve,
    Keep,
    /// All three Nodes, and the watch stalls after the first.
    DeleteAllWithALateWatch,
    /// The watch stalls for 5 s.
    LateWatch,
    /// The same machine registers under another name, with no role label and so no agent.
    Rename,
    /// The kubelet registers its Node again.
    Register,
    Power,
    PowerB,
    Agent,
    Cut,
    /// It becomes etcd's leader, and is cut from muster.
    LeadAndCut,
    /// It has no agent meanwhile.
    Defragment,
    Wipe,
    /// Its member is removed by hand, and it joins again under the same name.
    Rejoin,
    Snapshot,
    /// A removal is asked for, caught in a snapshot, and cancelled.
    SnapshotOfACancelledRequest,
    Restore,
    RestoreWithNewIds,
    RestartMuster,
    /// No replica runs through it.
    RestoreUnseen,
    /// While muster only observes, the Node gets `keep-member` and is forced away, and the machine is switched off.
    Reinstall,
}

impl Step {
    /// Machine c gets a new Node or a new member, or muster's records of them go back.
    pub(super) fn pairs_anew(self) -> bool {
        use Step::*;
        matches!(self, Rename | Register | Rejoin | Restore | RestoreWithNewIds | RestoreUnseen)
    }
}

impl Run {
    pub(super) fn take(&mut self, step: Step) -> Option<()> {
        let truth = &mut self.truth;
        let member = truth.machines[C].member;
        let (api_is_up, is_listed) = (truth.has_quorum(), truth.etcd.members.contains_key(&member));
        let c = &mut truth.machines[C];
        match step {
            Step::DeleteNode => self.delete(C)?,
            Step::Annotate => {
                let node = truth
                    .etcd
                    .nodes
                    .get_mut(&c.node)
                    .filter(|node| api_is_up && is_listed && node.marks.remove.is_none())?;
                node.marks.remove = Some("true".to_owned());
                self.judge.meant.insert(member);
                self.judge.approved.insert(member);
            }
            Step::Approve => {
                self.ask(&Request::Remove { subject: Subject::Member(member), requester: "tess".to_owned() })?;
                self.judge.meant.insert(member);
                self.judge.approved.insert(member);
            }
            Step::Keep => {
                self.judge.meant.get(&member)?;
                self.ask(&Request::Keep { subject: Subject::Member(member) })?;
                self.judge.forget(member);
            }
            Step::DeleteAllWithALateWatch => {
                (truth.etcd.members.len() == 3).then_some(())?;
                self.delete(C)?;
                self.replica.watch(&self.truth, self.now);
                self.watch_stalled_until = self.now + Duration::from_secs(5);
                self.delete(B).and_then(|()| self.delete(0))?;
                self.judge.doubtful.extend(self.truth.etcd.members.keys());
            }
            Step::LateWatch => self.watch_stalled_until = self.now + Duration::from_secs(5),
            Step::Rename => {
                (api_is_up && c.is_on && c.node.as_str() == "c" && !self.judge.meant.contains(&member)).then_some(())?;
                c.has_agent = false;
                truth.register(C, "renamed", false);
            }
            Step::Register => {
                let name =
                    Some(c.node.clone()).filter(|name| api_is_up && c.is_on && !truth.etcd.nodes.contains_key(name))?;
                truth.register(C, name.as_str(), true);
            }
            Step::Power => c.is_on ^= true,
            Step::PowerB => truth.machines[B].is_on ^= true,
            Step::Agent => c.has_agent ^= true,
            Step::Cut => c.is_cut ^= true,
            Step::LeadAndCut => (truth.leader, c.is_cut, c.has_agent) = (C, true, false),
            Step::Defragment => (c.is_defragmenting, c.has_agent) = (!c.is_defragmenting, c.is_defragmenting),
            Step::Wipe => c.is_wiped = (!c.is_wiped).then_some(true)?,
            Step::Rejoin => {
                (api_is_up && truth.lives(0) && truth.lives(B)).then_some(())?;
                let new = MemberId(truth.new_id());
                truth.etcd.members.retain(|_, machine| *machine != C);
                truth.etcd.members.insert(new, C);
                let c = &mut truth.machines[C];
                (c.member, c.is_on, c.is_wiped) = (new, true, false);
            }
            Step::Snapshot => self.snapshot = Some(truth.etcd.clone()),
            Step::SnapshotOfACancelledRequest => {
                std::mem::replace(&mut truth.machines[B].is_on, false).then_some(())?;
                for step in [Step::Annotate, Step::Snapshot, Step::Keep, Step::PowerB] {
                    self.take(step)?;
                    self.pass(1);
                }
            }
            Step::Restore | Step::RestoreWithNewIds => self.restore(step == Step::RestoreWithNewIds)?,
            Step::RestartMuster => self.restart(),
            Step::RestoreUnseen => {
                // A log that had hardly begun cannot be seen to begin again. That is a stated limit.
                self.snapshot.as_ref().filter(|snapshot| snapshot.raft_index > 1_000)?;
                self.restore(false)?;
                self.restart();
            }
            Step::Reinstall => {
                let is_any_going = truth.etcd.nodes.values().any(muster_plan::Node::is_terminating);
                (api_is_up && !is_any_going && !self.judge.meant.contains(&member)).then_some(())?;
                truth.etcd.nodes.remove(&c.node)?;
                c.is_on = false;
                truth.etcd.enforce_period =
                    EnforcePeriod { name: truth.new_id().to_string(), follows: Some(Mode::Observe) };
                self.restart();
            }
        }
        Some(())
    }

    /// Deletes the Node that a machine first had. If it has another by now, that is only tidying up.
    fn delete(&mut self, machine: usize) -> Option<()> {
        let (api_is_up, name) = (self.truth.has_quorum(), NAMES[machine].parse().unwrap());
        let node = self.truth.etcd.nodes.get_mut(&name).filter(|node| api_is_up && !node.is_terminating())?;
        node.deleted_at = Some(self.now);
        let machine = &self.truth.machines[machine];
        let has_another_node = machine.node != name && self.truth.etcd.nodes.contains_key(&machine.node);
        self.judge.meant.extend((!has_another_node).then_some(machine.member));
        Some(())
    }

    fn restore(&mut self, with_new_ids: bool) -> Option<()> {
        let mut etcd = Etcd { raft_index: 3, ..self.snapshot.take()? };
        if with_new_ids {
            etcd.id = ClusterId(self.truth.new_id());
            etcd.members = etcd.members.values().map(|&machine| (MemberId(self.truth.new_id()), machine)).collect();
        }
        for (&member, &at) in &etcd.members {
            let machine = &mut self.truth.machines[at];
            (machine.member, machine.is_on, machine.is_wiped) = (member, true, false);
        }
        // A kubelet registers its Node again if the snapshot lacks it.
        let renamed = Some(self.truth.machines[C].node.clone())
            .filter(|name| name.as_str() != "c" && !etcd.nodes.contains_key(name));
        self.truth.etcd = etcd;
        renamed.iter().for_each(|name| self.truth.register(C, name.as_str(), false));
        self.judge.down_at.clear();
        self.judge.doubtful.clear();
        Some(())
    }

    fn restart(&mut self) {
        self.replica = Replica::new(self.truth.new_id().to_string(), self.replica.without);
        self.judge.down_at.clear();
    }
}
