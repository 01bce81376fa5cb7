//! Everything that can happen next, and the checks on it.

use std::sync::Arc;

use muster_plan::{Action, Defrag, Kind, Order, Request, Subject, Wanted};

use super::{
    effects::{Fate, spend},
    state::{Budget, Call, Extra, Guard, Leader, MACHINES, Set, State, UNLISTED},
    view::{LONG_BEFORE, NOW, id, machine},
};

/// The first number of a leader's step is 0 for the one with the token, and 1 for a deposed one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Delete(usize),
    Annotate(usize),
    AskToRemove(usize),
    AskToKeep(usize, usize, Fate),
    /// To add it, to promote it, to update its address or to defragment it, whichever the run is about.
    Order(usize),
    PromoteOutside(usize),
    /// As an upgrade of etcd can.
    Demote(usize),
    Fail(usize),
    Recover(usize),
    /// A defragmentation that was sent begins. It ends as any call commits.
    Pause(usize),
    Probe,
    /// Carries out the action at this place in the plan.
    Act(usize, usize, Fate),
    Reply(Fate),
    LateCall(Call),
    /// So long passes with a quorum that any late call has been lost, unless it is a removal that a person asked for.
    Outlast,
    LateWrite,
    Crash,
    Takeover,
}

impl State {
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = vec![Step::Probe, Step::LateWrite, Step::Crash, Step::Takeover];
        steps.extend(self.late_calls.iter().copied().map(Step::LateCall));
        steps.extend(self.late_calls.iter().chain(&self.leaders[0].call).filter_map(|call| match call {
            Call::Defragment(m) => Some(Step::Pause(*m)),
            _ => None,
        }));
        if self.extra != Extra::Nothing {
            let last = self.nodes.len() - 1;
            steps.extend([Step::Order(last), Step::PromoteOutside(last), Step::Demote(last), Step::Outlast]);
        }
        for &m in self.etcd.members.iter().filter(|&&m| m <= self.untouched) {
            steps.extend([Step::Delete(m), Step::Annotate(m), Step::AskToRemove(m), Step::Fail(m), Step::Recover(m)]);
            steps.extend(
                (0..self.leaders.len())
                    .flat_map(|by| [Fate::Answered, Fate::Unanswered].map(|fate| Step::AskToKeep(by, m, fate))),
            );
        }
        if self.etcd.outsider.is_some() {
            steps.extend([Fate::Answered, Fate::Unanswered].map(|fate| Step::AskToKeep(0, UNLISTED, fate)));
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
            Step::Delete(_) | Step::Annotate(_) | Step::AskToRemove(_) | Step::AskToKeep(..) | Step::Order(_) => {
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
            next.late_calls.extend(next.leaders.pop().and_then(|deposed| deposed.call));
        }
        next.lose_defragmentations_of_the_down();
        next.forget_what_cannot_matter();
        Some(next).filter(|next| next != self && self.violation.is_none())
    }

    /// The same state, once faults stop.
    pub fn undisturbed(&self) -> Self {
        Self { leaders: self.leaders[..1].to_vec(), budget: Budget::default(), late_write: None, ..self.clone() }
    }

    pub fn progress(&self) -> Option<Self> {
        let ends = self.etcd.paused.iter().map(|&m| Step::LateCall(Call::Defragment(m)));
        let rest = [Step::Probe, Step::Act(0, 0, Fate::Answered), Step::Outlast];
        [Step::Reply(Fate::Answered)].into_iter().chain(ends).chain(rest).find_map(|step| self.after(&step))
    }

    pub fn has_answered_every_request(&self) -> bool {
        let removals = self.plan(0).pending;
        // Waiting behind a removal that is itself held is a stated reason too.
        let blocks_all = removals.iter().any(|other| other.may_have_been_sent && !other.holds.is_empty());
        let is_held = |&m: &usize| {
            removals.iter().any(|pending| pending.member == id(m) && (blocks_all || !pending.holds.is_empty()))
        };
        let is_done = |m: &usize| {
            !self.etcd.members.contains(m)
                && self.nodes.get(*m).and_then(Option::as_ref).is_none_or(|node| !node.marks.finalizer)
        };
        // An explicit request for the last voter is refused and dropped, with an Event.
        let is_refused = |m: &usize| {
            self.etcd.voters().iter().eq([m])
                && self.approved.contains(m)
                && removals.iter().all(|one| one.member != id(*m))
        };
        let others_are_held =
            removals.iter().all(|one| one.change.kind == Kind::Removal || is_held(&machine(one.member)));
        !self.etcd.has_quorum()
            || (others_are_held
                && self.asked.difference(&self.pleaded).all(|m| is_done(m) || is_held(m) || is_refused(m)))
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
                let write = request.decide(&self.world(0), &self.policy(), NOW).ok()?.write?;
                self.write(0, &write, Fate::Answered)?.then_some(())?;
            }
            Step::Order(m) => {
                spend(&mut self.budget.requests)?;
                let write = self.order(m).decide(&self.world(0), &self.policy(), NOW).ok()?.write?;
                self.asked.extend(self.etcd.outsider.map(|_| UNLISTED));
                self.write(0, &write, Fate::Answered)?.then_some(())?;
            }
            // etcd promotes a learner that has died, too.
            Step::PromoteOutside(m) => {
                spend(&mut self.budget.requests).filter(|()| self.etcd.has_quorum() && self.etcd.learners.remove(&m))?
            }
            Step::Demote(m) => {
                let is_voter = self.etcd.voters().contains(&m) && self.etcd.voters().len() > 1 && self.etcd.leader != m;
                // A member is restarted for it, which no call outlives. A deposed leader that sleeps through both
                // its successor's promotion and this is one of the stated races.
                let is_quiet = self.late_calls.is_empty() && self.leaders.len() == 1 && self.leaders[0].call.is_none();
                spend(&mut self.budget.requests)
                    .filter(|()| self.extra == Extra::ManagedLearner && is_voter && is_quiet)?;
                self.etcd.learners.insert(m);
            }
            Step::Outlast => {
                let leader = &self.leaders[0];
                (self.leaders.len() == 1 && leader.call.is_none() && leader.is_fresh && self.etcd.has_quorum())
                    .then_some(())?;
                self.etcd.paused.is_subset(&leader.seen.paused).then_some(())?;
                let pending = self.plan(0).pending;
                let other = pending.iter().find(|one| one.may_have_been_sent && one.change.kind != Kind::Removal)?;
                let outbox = &mut self.leaders[0].outbox;
                outbox.since = LONG_BEFORE;
                outbox.attempts.entry(other.member).or_default().sent_at = LONG_BEFORE;
                let is_under_way = |call: &Call| matches!(call, Call::Defragment(m) if self.etcd.paused.contains(m));
                self.late_calls.retain(|call| matches!(call, Call::Remove(_)) || is_under_way(call));
            }
            Step::AskToKeep(by, m, fate) => {
                spend(&mut self.budget.requests).filter(|()| self.asked.contains(&m))?;
                let write = Request::Keep { subject: Subject::Member(id(m)) }
                    .decide(&self.world(by), &self.policy(), NOW)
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
                // A defragmentation ends with the process.
                self.etcd.paused.remove(&m);
                self.elect();
            }
            Step::Pause(m) => {
                let is_up = self.etcd.members.contains(&m) && !self.etcd.down.contains(&m);
                is_up.then(|| self.etcd.paused.insert(m))?;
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
            Step::LateCall(call) => self.can_commit(call).then(|| self.commit(call))?,
            Step::LateWrite => {
                self.late_write.take().filter(|_| self.etcd.has_quorum()).map(|records| self.commit_write(records))?
            }
            Step::Crash | Step::Takeover => {
                spend(&mut self.budget.mishaps).filter(|()| self.etcd.has_quorum())?;
                self.late_calls.extend(self.leaders.iter().filter_map(|leader| leader.call));
                // One that is idle, or waiting on a call, can do no more than one that has crashed.
                let is_poised =
                    self.leaders[0].call.is_none() && self.leaders[0].is_fresh && !self.plan(0).actions.is_empty();
                (*step == Step::Crash || is_poised).then_some(())?;
                self.leaders.truncate(usize::from(*step == Step::Takeover));
                self.leaders.insert(0, Leader::new(&self.etcd));
                self.late_write.take_if(|_| self.without != Some(Guard::AssumedToken));
            }
        }
        Some(())
    }

    fn order(&self, m: usize) -> Request {
        let (subject, requester, is_dry_run) = (Subject::Node(MACHINES[m].parse().unwrap()), "tess".to_owned(), false);
        let wanted = match self.extra {
            Extra::Fragmented => return Request::Defrag(Defrag { subject: Some(subject), requester, is_dry_run }),
            Extra::Moved => Wanted::AddressUpdate { expected: None },
            Extra::Outsider if self.etcd.outsider.is_some() => {
                Wanted::Learner { peer_url: crate::fixtures::member(MACHINES[m]).peer_urls[0].parse().unwrap() }
            }
            _ => Wanted::Promotion,
        };
        let subject = if self.extra == Extra::Outsider { Subject::Member(id(m)) } else { subject };
        Request::Order(Order { wanted, subject, requester, is_dry_run })
    }

    fn request(&mut self, m: usize, is_explicit: bool) -> Option<()> {
        self.asked.insert(m);
        self.is_only_deletions &= !is_explicit;
        self.approved.extend(is_explicit.then_some(m));
        self.untouched = self.untouched.max(m + 1);
        spend(&mut self.budget.requests)
    }
}
