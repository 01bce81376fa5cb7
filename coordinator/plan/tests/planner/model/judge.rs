//! The verdict on a call, at the moment that it is sent.

use muster_plan::Action;

use super::{
    state::{Call, State, Violation},
    view::{id, machine},
};

impl State {
    pub(super) fn next_call(&self, by: usize) -> Option<Call> {
        self.plan(by).actions.iter().find_map(|action| match action {
            Action::Send { kind, member, .. } => Some(Call::new(kind, machine(*member))),
            _ => None,
        })
    }

    pub(super) fn judge_sending(&mut self, by: usize, call: Call) {
        let (leader, m) = (&self.leaders[by], call.machine());
        // A member that fails after the probe is one of the stated races. One that failed before is not.
        let known = if leader.probed_for.contains(&m) { &leader.seen } else { &self.etcd };
        let mut others = self.late_calls.clone();
        if by == 0 && self.leaders.len() > 1 {
            others.extend(self.next_call(1));
        }
        // A deposed leader answers only for what it could have known.
        let others: Vec<Call> = others.into_iter().filter(|_| by == 0).collect();
        let survives = |committed: u32| {
            let mut after = known.clone();
            let landed = others.iter().enumerate().filter(|(at, _)| committed >> at & 1 == 1).map(|(_, &other)| other);
            for call in landed.chain([call]) {
                let may_cut_off =
                    matches!(call, Call::Update(m) if after.astray.contains(&m)) && known.voters().len() > 1;
                after.down.extend(may_cut_off.then_some(call.machine()));
                after.commit(call);
                after.paused.extend(matches!(call, Call::Defragment(_)).then_some(call.machine()));
            }
            after.has_quorum()
        };
        let votes_or_has = self.etcd.voters().contains(&m) || (by == 0 && self.seen_to_vote.contains(&m));
        let pauses_another =
            |other: &Call| matches!(other, Call::Defragment(n) if *n != m && known.members.contains(n));
        let is_asked_for = known.records.ledger().get(id(m)).is_some_and(|change| change.requester.is_some());
        // A person is warned that so few voters can spare none.
        let may_stall = call == Call::Defragment(m) && is_asked_for && known.voters().len() < 3;
        if call == Call::Defragment(m) && others.iter().any(pauses_another) {
            self.violation = Some(Violation::TwoPaused);
        } else if !may_stall && !(0..1 << others.len()).all(survives) {
            self.violation = Some(Violation::Quorum);
        } else if call == Call::RemoveLearner(m) && votes_or_has {
            self.violation = Some(Violation::TimerOnAVoter);
        } else if call == Call::Remove(m) && self.held.contains(&m) && !self.approved.contains(&m) {
            self.violation = Some(Violation::HoldEnded);
        } else if self.is_only_deletions && (known.members.len() - 1) * 2 < self.nodes.len() {
            self.violation = Some(Violation::MassDeletion);
        }
    }
}
