//! Everything that can happen next, and the checks on it.

use std::sync::Arc;

use muster_plan::{Action, Fault, Kind, Outcome, Quorum, RecordWrite, Records, Subject, command::Request};

use super::{
    state::{Budget, Guard, Leader, MACHINES, Set, State, Violation},
    view::{NOW, POLICY, edit_changes, id, machine},
};

/// How a write or a call turns out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Refused,
    /// The caller gives up. It may land later, or never.
    Unanswered,
}

/// The first number of a leader's step is 0 for the one with the fence, and 1 for a deposed one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Delete(usize),
    Annotate(usize),
    AskToRemove(usize),
    AskToKeep(usize, usize, Fate),
    Fail(usize),
    Recover(usize),
    Probe,
    /// Carries out the action at this place in the plan.
    Act(usize, usize, Fate),
    Reply(Fate),
    LateRemoval(usize),
    LateWrite,
    Crash,
    Takeover,
}

impl State {
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = vec![Step::Probe, Step::LateWrite, Step::Crash, Step::Takeover];
        steps.extend(self.late_removals.iter().copied().map(Step::LateRemoval));
        for &m in self.etcd.members.iter().filter(|&&m| m <= self.untouched) {
            steps.extend([Step::Delete(m), Step::Annotate(m), Step::AskToRemove(m), Step::Fail(m), Step::Recover(m)]);
            steps.extend(
                (0..self.leaders.len())
                    .flat_map(|by| [Fate::Answered, Fate::Unanswered].map(|fate| Step::AskToKeep(by, m, fate))),
            );
        }
        steps.extend([Fate::Answered, Fate::Refused, Fate::Unanswered].map(Step::Reply));
        for by in 0..self.leaders.len() {
            let actions = self.plan(by).actions;
            // A patch that is due goes first, which spares the orders in which it could be late.
            let patch = actions.iter().position(|action| matches!(action, Action::Patch { .. }));
            if let Some(at) = patch.filter(|_| by == 0 && self.etcd.has_quorum()) {
                return vec![Step::Act(0, at, Fate::Answered)];
            }
            for (at, action) in actions.iter().enumerate() {
                steps.extend((!matches!(action, Action::Probe { .. })).then_some(Step::Act(by, at, Fate::Answered)));
                steps.extend(matches!(action, Action::Record(_)).then_some(Step::Act(by, at, Fate::Unanswered)));
            }
        }
        // `take` would refuse these too, but only after a costly copy.
        steps.retain(|step| match step {
            Step::Delete(_) | Step::Annotate(_) | Step::AskToRemove(_) | Step::AskToKeep(..) => {
                self.budget.requests > 0
            }
            Step::Crash | Step::Takeover | Step::Act(.., Fate::Unanswered) => self.budget.mishaps > 0,
            Step::Fail(_) => self.budget.failures > 0,
            Step::Recover(m) => self.etcd.down.contains(m),
            Step::Reply(_) => self.leaders[0].call.is_some(),
            _ => true,
        });
        steps
    }

    /// Nothing if the step is impossible, or changes nothing.
    pub fn after(&self, step: &Step) -> Option<Self> {
        let mut next = self.clone();
        next.take(step)?;
        // Whatever a deposed leader does next makes it look at etcd, and so stop.
        if matches!(step, Step::Act(1, ..) | Step::AskToKeep(1, ..)) {
            next.late_removals.extend(next.leaders.pop().and_then(|deposed| deposed.call));
        }
        next.forget_what_cannot_matter();
        Some(next).filter(|next| next != self && self.violation.is_none())
    }

    /// The same state, once faults stop.
    pub fn undisturbed(&self) -> Self {
        Self { leaders: self.leaders[..1].to_vec(), budget: Budget::default(), late_write: None, ..self.clone() }
    }

    pub fn progress(&self) -> Option<Self> {
        [Step::Reply(Fate::Answered), Step::Probe, Step::Act(0, 0, Fate::Answered)]
            .iter()
            .find_map(|step| self.after(step))
    }

    pub fn has_answered_every_request(&self) -> bool {
        let removals = self.plan(0).pending;
        // Waiting behind a removal that is itself held is a stated reason too.
        let blocks_all = removals.iter().any(|other| other.may_have_been_sent && !other.holds.is_empty());
        let is_held = |&m: &usize| {
            removals.iter().any(|pending| pending.member == id(m) && (blocks_all || !pending.holds.is_empty()))
        };
        let is_done = |m: &usize| {
            !self.etcd.members.contains(m) && self.nodes[*m].as_ref().is_none_or(|node| !node.marks.finalizer)
        };
        // An explicit request for the last voter is refused and dropped, with an Event.
        let is_refused =
            |m: &usize| self.etcd.members.iter().eq([m]) && self.approved.contains(m) && removals.is_empty();
        !self.etcd.has_quorum()
            || self.asked.difference(&self.pleaded).all(|m| is_done(m) || is_held(m) || is_refused(m))
    }

    fn take(&mut self, step: &Step) -> Option<()> {
        match *step {
            Step::Delete(m) => {
                self.nodes[m].as_mut().filter(|node| !node.is_deleted && node.marks.finalizer)?.is_deleted = true;
                self.leaders.iter_mut().for_each(|leader| _ = leader.unprobed.insert(m));
                self.request(m, false)?;
            }
            Step::Annotate(m) => {
                // muster cannot tell a second annotation from the first until it has taken that one off.
                let node =
                    self.nodes[m].as_mut().filter(|node| node.marks.remove.is_none() && !self.pleaded.contains(&m))?;
                Arc::make_mut(&mut node.marks).remove = Some("true".to_owned());
                self.request(m, true)?;
            }
            Step::AskToRemove(m) => {
                self.request(m, true)?;
                let request = Request::Remove { subject: Subject::Member(id(m)), requester: "tess".to_owned() };
                let write = request.decide(&self.world(0), &POLICY, NOW).ok()?.write?;
                self.write(0, &write, Fate::Answered)?.then_some(())?;
            }
            Step::AskToKeep(by, m, fate) => {
                spend(&mut self.budget.requests).filter(|()| self.asked.contains(&m))?;
                let write = Request::Keep { subject: Subject::Member(id(m)) }
                    .decide(&self.world(by), &POLICY, NOW)
                    .ok()?
                    .write?;
                self.pleaded.insert(m);
                if self.write(by, &write, fate)? {
                    self.asked.remove(&m);
                    self.approved.remove(&m);
                }
            }
            Step::Fail(m) => {
                spend(&mut self.budget.failures).filter(|()| self.etcd.down.insert(m))?;
                (self.is_only_deletions, self.untouched) = (false, self.untouched.max(m + 1));
                self.elect();
            }
            Step::Recover(m) => self.etcd.down.remove(&m).then(|| self.elect())?,
            Step::Probe => {
                let leader = &mut self.leaders[0];
                if self.etcd.has_quorum() {
                    (leader.seen, leader.is_in_step) = (self.etcd.clone(), true);
                } else {
                    leader.seen.down = leader.seen.members.clone();
                }
                (leader.is_fresh, leader.unprobed, leader.probed_for) = (true, Set::new(), leader.seen.intents());
            }
            Step::Act(by, at, fate) => self.act(by, self.plan(by).actions.get(at)?, fate)?,
            Step::Reply(fate) => self.reply(fate)?,
            Step::LateRemoval(m) => self.etcd.has_quorum().then(|| self.commit_removal(m))?,
            Step::LateWrite => {
                self.late_write.take().filter(|_| self.etcd.has_quorum()).map(|records| self.commit_write(records))?
            }
            Step::Crash | Step::Takeover => {
                spend(&mut self.budget.mishaps).filter(|()| self.etcd.has_quorum())?;
                self.late_removals.extend(self.leaders.iter().filter_map(|leader| leader.call));
                // One that is idle, or waiting on a call, can do no more than one that has crashed.
                let is_poised =
                    self.leaders[0].call.is_none() && self.leaders[0].is_fresh && !self.plan(0).actions.is_empty();
                (*step == Step::Crash || is_poised).then_some(())?;
                self.leaders.truncate(usize::from(*step == Step::Takeover));
                self.leaders.insert(0, Leader::new(&self.etcd));
                self.late_write.take_if(|_| self.without != Some(Guard::AssumedFence));
            }
        }
        Some(())
    }

    fn request(&mut self, m: usize, is_explicit: bool) -> Option<()> {
        self.asked.insert(m);
        self.is_only_deletions &= !is_explicit;
        self.approved.extend(is_explicit.then_some(m));
        self.untouched = self.untouched.max(m + 1);
        spend(&mut self.budget.requests)
    }

    fn act(&mut self, by: usize, action: &Action, fate: Fate) -> Option<()> {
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
            Action::Send { member, .. } => {
                self.judge_sending(by, machine(*member));
                let leader = &mut self.leaders[by];
                leader.outbox.begin(action, NOW.time);
                leader.call = Some(machine(*member));
            }
            Action::ConfirmGone { node } => {
                let m = MACHINES.iter().position(|name| *name == node.name.as_str()).unwrap();
                self.etcd.has_quorum().then(|| self.leaders[by].confirmed_gone.insert(m))?;
            }
            // `Step::Probe` is always possible, whether or not the plan asks.
            Action::Probe { .. } => return None,
            Action::Put { .. } | Action::ConfirmNodes(_) => panic!("nothing in the model calls for this: {action}"),
        }
        Some(())
    }

    /// Returns whether the writer learns that it landed.
    fn write(&mut self, by: usize, write: &RecordWrite, fate: Fate) -> Option<bool> {
        let action = &Action::Record(write.clone());
        let may_land = (by == 0 || self.lacks(Guard::AssumedFence))
            && (self.leaders[by].is_in_step || self.lacks(Guard::AssumedCompareAndSwap));
        // The history and an intent's figures are only for display, and would tell equal states apart.
        let records = edit_changes(&write.to, |change| change.intent = change.intent.and(Some(Quorum::default())));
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

    fn reply(&mut self, fate: Fate) -> Option<()> {
        let m = self.leaders[0].call.take()?;
        if fate != Fate::Answered {
            spend(&mut self.budget.mishaps)?;
        }
        let outcome = match fate {
            Fate::Answered if self.etcd.has_quorum() => {
                self.commit_removal(m);
                Outcome::Done
            }
            Fate::Refused => Outcome::OVERTAKEN,
            _ if self.lacks(Guard::AssumedCallDeadline) => return Some(()),
            _ => {
                self.late_removals.insert(m);
                Outcome::Unknown(Fault::Outside(String::new()))
            }
        };
        self.finish(0, &Action::Send { kind: Kind::Removal, member: id(m), through: id(m) }, &outcome);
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

    fn commit_write(&mut self, records: Arc<Records>) {
        let has_hold = |m: &usize| records.ledger().get(id(*m)).is_some_and(|removal| !removal.holds.is_empty());
        if self.held.iter().any(|m| !has_hold(m) && self.etcd.members.contains(m) && !self.pleaded.contains(m)) {
            self.violation = Some(Violation::HoldEnded);
        }
        self.held = self.etcd.members.iter().copied().filter(has_hold).collect();
        self.etcd.records = records;
        self.leaders.iter_mut().for_each(|leader| leader.is_in_step = false);
        self.late_write.take_if(|_| self.without != Some(Guard::AssumedCompareAndSwap));
    }

    fn commit_removal(&mut self, m: usize) {
        if self.etcd.members.remove(&m) && !self.asked.contains(&m) {
            self.violation = Some(Violation::Unasked);
        }
        self.late_removals.remove(&m);
        self.etcd.down.remove(&m);
        self.elect();
    }

    fn elect(&mut self) {
        let mut up = self.etcd.members.difference(&self.etcd.down).copied();
        self.etcd.leader = up.clone().find(|&m| m == self.etcd.leader).or(up.next()).unwrap_or(0);
    }

    fn judge_sending(&mut self, by: usize, m: usize) {
        let leader = &self.leaders[by];
        // A member that fails after the probe is one of the two stated races. One that failed before is not.
        let known = if leader.probed_for.contains(&m) { &leader.seen } else { &self.etcd };
        let mut others: Set = self.late_removals.clone();
        if by == 0 && self.leaders.len() > 1 {
            others.extend(self.plan(1).actions.iter().find_map(|action| match action {
                Action::Send { member, .. } => Some(machine(*member)),
                _ => None,
            }));
        }
        // A deposed leader answers only for what it could have known.
        let others: Vec<usize> = others.into_iter().filter(|_| by == 0).collect();
        let survives = |committed: u32| {
            let stays = |voter: &&usize| {
                **voter != m
                    && !others.iter().enumerate().any(|(at, other)| other == *voter && committed >> at & 1 == 1)
            };
            let (down, up): (Vec<usize>, Vec<usize>) =
                known.members.iter().filter(stays).partition(|voter| known.down.contains(voter));
            up.len() > down.len()
        };
        if !(0..1 << others.len()).all(survives) {
            self.violation = Some(Violation::Quorum);
        } else if self.held.contains(&m) && !self.approved.contains(&m) {
            self.violation = Some(Violation::HoldEnded);
        } else if self.is_only_deletions && (known.members.len() - 1) * 2 < self.nodes.len() {
            self.violation = Some(Violation::MassDeletion);
        }
    }
}

fn spend(budget: &mut u8) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    Some(())
}
