//! The simulated members' databases, and the sweep of one replica. Sizes are in MiB.

use std::collections::BTreeMap;

use muster_common::names::MemberId;
use muster_plan::{
    Action, Alarm, Contact, Defrag, Fault, Member, Outcome, Preview, Refusal, Request, Space, Subject, Sweep,
    SweepCall, Time,
    sweep::{self, ReplicaState, SweepStep},
};

use super::Sim;
use crate::fixtures::id;

#[derive(Clone, Default)]
pub struct Spaces {
    of: BTreeMap<MemberId, Space>,
    /// What a compaction leaves in use.
    live: Option<u64>,
    /// What becomes of a defragmentation, unless it simply works.
    trouble: Option<Fault>,
    lacks_token: bool,
}

impl Spaces {
    /// Call once the member's contact is up to date.
    pub fn probe(&self, member: &mut Member) {
        let answers = matches!(member.contact, Contact::Healthy { .. } | Contact::Answering { .. });
        member.details.space = self.of.get(&member.id).copied().filter(|_| answers).unwrap_or_default();
        member.vitals.read_at = member.contact.at();
    }

    fn shrink(&mut self, member: MemberId) {
        self.of.entry(member).and_modify(|space| space.size = space.in_use);
    }
}

impl Sim {
    /// Nothing if the line is about something else.
    pub(super) fn space_event(&mut self, words: &[&str]) -> Option<()> {
        let bytes = |mebibytes: &str| mebibytes.parse::<u64>().unwrap() << 20;
        match *words {
            ["size", size, "using", in_use, "on", ref machines @ ..] => {
                let space = Space { size: bytes(size), in_use: bytes(in_use), quota: Some(bytes("1000")) };
                self.spaces.of.extend(machines.iter().map(|machine| (id(machine), space)));
                self.members().values_mut().for_each(|member| member.details.version = "3.5.30".to_owned());
            }
            ["hide-quota", machine] => self.spaces.of.get_mut(&id(machine))?.quota = None,
            ["live-data", size] => {
                self.spaces.live = Some(bytes(size));
                self.world.cluster.as_mut()?.revision += 1;
            }
            ["version", version] => {
                self.members().values_mut().for_each(|one| one.details.version = version.to_owned())
            }
            ["slow-defrag"] => self.spaces.trouble = Some(Fault::StillRunning),
            ["failing-defrag"] => self.spaces.trouble = Some(Fault::Outside("no space left on device".to_owned())),
            ["finish-defrag", machine] => {
                self.cut.remove(&id(machine));
                self.spaces.shrink(id(machine));
            }
            ["uncut", machine] => drop(self.cut.remove(&id(machine))),
            ["lack-token"] => self.spaces.lacks_token = true,
            _ => return None,
        }
        Some(())
    }

    pub(super) fn defragment(&mut self, member: MemberId) -> Outcome {
        match self.spaces.trouble.clone() {
            None => self.spaces.shrink(member),
            Some(Fault::StillRunning) => drop(self.cut.insert(member)),
            Some(_) => {}
        }
        self.spaces.trouble.clone().map_or(Outcome::Done, Outcome::Unknown)
    }

    pub(super) fn ask_to_defragment(&mut self, node: Option<&&str>) -> String {
        self.probe();
        let subject = node.map(|node| Subject::Node(node.parse().unwrap()));
        match self.take_request(Defrag { subject, requester: "tess".into(), is_dry_run: false }) {
            Err(refusal) => format!("refused: {refusal}"),
            Ok(preview) if !preview.holds().is_empty() => format!("held: {}", preview.holds()[0]),
            Ok(preview) => preview.warnings.iter().fold("accepted".to_owned(), |all, next| format!("{all} | {next}")),
        }
    }

    fn take_request(&mut self, defrag: Defrag) -> Result<Preview, Refusal> {
        let (world, policy, now) = (&self.world, &self.policy, self.now());
        if self.is_full() {
            let preview = defrag.preview(world, policy, now)?;
            if preview.holds().is_empty() {
                self.world.sweep = Some(sweep::asked_for(world, policy, now, defrag.only(&preview)));
            }
            return Ok(preview);
        }
        let accepted = Request::Defrag(defrag).decide(world, policy, now)?;
        accepted.write.into_iter().for_each(|write| self.apply(&Action::Record(write)));
        Ok(accepted.preview)
    }

    /// Takes the sweep as far as it goes, and returns its calls.
    pub fn sweep(&mut self) -> Vec<SweepCall> {
        let mut calls: Vec<SweepCall> = Vec::new();
        for _ in 0..100 {
            let (now, is_on) = (self.now(), self.is_full() && !self.spaces.of.is_empty());
            let sweep = self.world.sweep.take().unwrap_or(Sweep::new(None, now.time));
            self.world.sweep = is_on.then_some(sweep);
            self.world.sweep.iter_mut().for_each(|sweep| sweep.watch(self.world.cluster.as_ref().unwrap(), now));
            let replica = ReplicaState { had_token: !self.spaces.lacks_token, is_checked: true, stagger: Time::ZERO };
            let trigger = sweep::trigger(&self.world, &self.policy, now, replica);
            self.world.sweep.iter_mut().for_each(|sweep| sweep.trigger = trigger);
            match trigger.and(sweep::next(&self.world, &self.policy, now)) {
                Some(SweepStep::Call(call)) => {
                    let outcome = self.carry_out(call);
                    self.world.sweep.as_mut().unwrap().finish(call, &outcome, self.time);
                    calls.push(call);
                }
                Some(SweepStep::Probing { since }) if since <= self.time => {}
                _ => return calls,
            }
            self.probe();
        }
        panic!("the sweep never settles: {calls:?}");
    }

    fn carry_out(&mut self, call: SweepCall) -> Outcome {
        match call {
            SweepCall::Defragment(member) => return self.defragment(member),
            SweepCall::Compact { .. } => {
                let live = self.spaces.live.unwrap_or(u64::MAX);
                self.spaces.of.values_mut().for_each(|space| space.in_use = space.in_use.min(live));
            }
            SweepCall::Disarm { owner, .. } => {
                self.world.cluster.as_mut().unwrap().alarms.remove(&(owner, Alarm::NoSpace));
            }
        }
        Outcome::Done
    }

    fn is_full(&self) -> bool {
        self.cluster().alarms.iter().any(|(_, alarm)| *alarm == Alarm::NoSpace)
    }
}
