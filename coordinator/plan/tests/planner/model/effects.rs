//! What a leader's writes and calls do.

use std::sync::Arc;

use muster_plan::{Action, Fault, Kind, Notice, Outcome, Quorum, RecordWrite, Records};

use super::{
    state::{Call, Extra, Guard, Leader, MACHINES, State, UNLISTED, Violation},
    view::{NOW, edit_changes, id, machine},
};

/// How a write or a call turns out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Refused,
    /// The caller gives up. It may land later, or never.
    Unanswered,
}

impl State {
    pub(super) fn act(&mut self, by: usize, action: &Action, fate: Fate) -> Option<()> {
        match action {
            Action::Record(write) => drop(self.write(by, write, fate)?),
            Action::Patch { node, to, .. } => {
                let slot = &mut self.nodes[MACHINES.iter().position(|name| *name == node.name.as_str()).unwrap()];
                slot.as_mut().filter(|_| self.etcd.has_quorum())?.marks = Arc::new((**to).clone());
                slot.take_if(|node| node.is_deleted && !node.marks.finalizer);
            }
            Action::MoveLeader { to, .. } => {
                let is_up = !self.etcd.down.contains(&machine(*to)) && self.etcd.members.contains(&machine(*to));
                self.etcd.leader = if is_up { machine(*to) } else { self.etcd.leader };
                self.finish(by, action, &Outcome::Done);
            }
            Action::Send { kind, member, .. } => {
                let call = Call::new(kind, machine(*member));
                self.leaders[by].outbox.begin(action, NOW.time);
                let is_called_off = *kind == Kind::LearnerRemoval && self.etcd.voters().contains(&call.machine());
                if is_called_off && !self.lacks(Guard::AssumedLastLook) {
                    self.finish(by, action, &Outcome::OVERTAKEN);
                } else {
                    self.judge_sending(by, call);
                    self.leaders[by].call = Some(call);
                }
            }
            Action::ConfirmGone { node } => {
                let m = MACHINES.iter().position(|name| *name == node.name.as_str()).unwrap();
                self.etcd.has_quorum().then(|| self.leaders[by].confirmed_gone.insert(m))?;
            }
            // `Step::Probe` is always possible, whether or not the plan asks.
            Action::Probe { .. } => return None,
            Action::Put { .. } | Action::ConfirmNodes(_) | Action::Guard(_) => {
                panic!("nothing in the model calls for this: {action}")
            }
        }
        Some(())
    }

    /// Returns whether the writer learns that it landed.
    pub(super) fn write(&mut self, by: usize, write: &RecordWrite, fate: Fate) -> Option<bool> {
        let action = &Action::Record(write.clone());
        let may_land = (by == 0 || self.lacks(Guard::AssumedToken))
            && (self.leaders[by].is_in_step || self.lacks(Guard::AssumedCompareAndSwap));
        // The history and an intent's figures are only for display, and would tell equal states apart.
        let records = edit_changes(&write.to, |change| change.intent = change.intent.and(Some(Quorum::default())));
        // A promotion can follow, and then nothing else would show that it was the last voter.
        self.pleaded.extend(write.notices.iter().filter_map(|notice| match notice {
            Notice::LastVoterRefused { member, .. } if self.extra != Extra::Nothing => Some(machine(*member)),
            _ => None,
        }));
        let leader = &mut self.leaders[by];
        leader.outbox.begin(action, NOW.time);
        let outcome = match fate {
            _ if !self.etcd.has_quorum() => return None,
            _ if !may_land => Outcome::OVERTAKEN,
            Fate::Answered => {
                self.commit_write(records.clone());
                (self.leaders[by].seen.records, self.leaders[by].is_in_step) = (records, true);
                Outcome::Done
            }
            _ => {
                spend(&mut self.budget.mishaps)?;
                self.late_write = Some(records);
                Outcome::Unknown(Fault::Outside(String::new()))
            }
        };
        self.finish(by, action, &outcome);
        Some(outcome == Outcome::Done)
    }

    pub(super) fn reply(&mut self, fate: Fate) -> Option<()> {
        let call = self.leaders[0].call.take()?;
        if fate != Fate::Answered {
            spend(&mut self.budget.mishaps)?;
        }
        let outcome = match fate {
            Fate::Answered if self.can_commit(call) => {
                self.commit(call);
                Outcome::Done
            }
            Fate::Refused if self.etcd.paused.contains(&call.machine()) => return None,
            Fate::Refused => Outcome::OVERTAKEN,
            _ if self.lacks(Guard::AssumedCallDeadline) => return Some(()),
            _ => {
                self.late_calls.insert(call);
                Outcome::Unknown(Fault::Outside(String::new()))
            }
        };
        // The outbox tells no other kinds apart.
        let kind = if matches!(call, Call::Defragment(_)) { Kind::Defragmentation } else { Kind::Removal };
        let member = id(call.machine());
        self.finish(0, &Action::Send { kind, member, through: member }, &outcome);
        Some(())
    }

    fn finish(&mut self, by: usize, action: &Action, outcome: &Outcome) {
        let leader = &mut self.leaders[by];
        leader.outbox.finish(action, outcome, NOW.time);
        // The pause after a failure is over at once.
        leader.outbox.attempts.values_mut().for_each(|attempt| (attempt.after, attempt.fault) = (NOW.time, None));
        leader.is_fresh = false;
        leader.probed_for = &leader.probed_for & &leader.seen.intents();
    }

    pub(super) fn commit_write(&mut self, records: Arc<Records>) {
        let has_hold = |m: &usize| records.ledger().get(id(*m)).is_some_and(|removal| !removal.holds.is_empty());
        if self.held.iter().any(|m| !has_hold(m) && self.etcd.members.contains(m) && !self.pleaded.contains(m)) {
            self.violation = Some(Violation::HoldEnded);
        }
        self.held = self.etcd.members.iter().copied().filter(has_hold).collect();
        self.seen_to_vote.extend(records.cluster.voters.iter().copied().map(machine));
        self.etcd.records = records;
        self.leaders.iter_mut().for_each(|leader| leader.is_in_step = false);
        self.late_write.take_if(|_| self.without != Some(Guard::AssumedCompareAndSwap));
    }

    /// Nothing waits at a member that is down for it to come back. A deposed leader that sleeps through that, between
    /// its last look at the Lease and its call, is one of the stated races.
    pub(super) fn lose_defragmentations_of_the_down(&mut self) {
        let is_lost = |call: &Call| matches!(call, Call::Defragment(m) if self.etcd.down.contains(m));
        self.late_calls.retain(|call| !is_lost(call));
        // By its intent, since a change to a Node can make the call its next step later.
        let may_call = |deposed: &Leader, m: usize| {
            let change = deposed.seen.records.ledger().get(id(m));
            change.is_some_and(|change| change.kind == Kind::Defragmentation && change.intent.is_some())
        };
        if self.leaders.get(1).is_some_and(|deposed| self.etcd.down.iter().any(|&m| may_call(deposed, m))) {
            self.leaders.pop();
        }
    }

    pub(super) fn can_commit(&self, call: Call) -> bool {
        if let Call::Defragment(m) = call { !self.etcd.down.contains(&m) } else { self.etcd.has_quorum() }
    }

    pub(super) fn commit(&mut self, call: Call) {
        if matches!(call, Call::Remove(m) if self.etcd.members.contains(&m) && !self.asked.contains(&m)) {
            self.violation = Some(Violation::Unasked);
        }
        if call == Call::Add && self.etcd.outsider.is_some() && !self.asked.contains(&UNLISTED) {
            self.violation = Some(Violation::Unasked);
        }
        self.late_calls.remove(&call);
        self.etcd.commit(call);
        self.elect();
    }

    pub(super) fn elect(&mut self) {
        let up = &self.etcd.voters() - &self.etcd.down;
        self.etcd.leader = up.get(&self.etcd.leader).or(up.first()).copied().unwrap_or(0);
    }
}

pub(super) fn spend(budget: &mut u8) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    Some(())
}
