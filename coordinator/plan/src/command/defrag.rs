//! Asking for a defragmentation. As with an order, nothing is recorded under a hold.

use std::net::IpAddr;

use muster_common::{
    names::{MemberId, NodeName},
    time::Now,
};

use super::{refusal::Refusal, resolve};
use crate::{
    action::RecordWrite,
    api_servers,
    change::{Kind, Subject, Trigger},
    cluster::Member,
    flaws,
    hold::Safety,
    policy::{Mode, Policy},
    quorum::Effects,
    safety,
    sweep::Sweep,
    view::{Draft, View},
    world::World,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Defrag {
    /// Absent for every voter.
    pub subject: Option<Subject>,
    pub requester: String,
    pub is_dry_run: bool,
}

/// What a defragmentation would come to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// In the order that they would go, each with its Node.
    pub members: Vec<(Member, Option<NodeName>)>,
    /// The member that was named.
    pub only: Option<MemberId>,
    pub holds: Vec<Safety>,
    pub warnings: Vec<Warning>,
    /// etcd is out of space, so it takes a sweep.
    pub is_recovery: bool,
    /// The earliest that any of the members was asked for, by the clock that the history will go by.
    pub asked_at: u64,
}

/// What a person should know first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    Compacts,
    NoMargin {
        voters: usize,
    },
    LastApiServer(IpAddr),
    Flawed {
        version: String,
    },
    /// It has another change pending.
    LeftOut(MemberId),
}

impl Defrag {
    /// For a sweep, which needs neither the API nor a write.
    pub fn outlook(&self, world: &World, policy: &Policy, now: Now) -> Result<Outlook, Refusal> {
        if policy.mode != Mode::Enforce {
            return Err(Refusal::Mode(policy.mode));
        }
        let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
        if !view.cluster.has_quorum(now) {
            return Err(Refusal::NoQuorum);
        }
        let mut outlook = self.look(&view, |_| true)?;
        // The member that does not answer is the one that is being worked on.
        if world.sweep.as_ref().is_some_and(Sweep::is_calling) {
            outlook.holds.clear();
        }
        Ok(outlook)
    }

    pub(super) fn decide(&self, view: &View) -> Result<(Outlook, Option<RecordWrite>), Refusal> {
        let other_change = |id: MemberId| view.stored.ledger().get(id).filter(|it| it.kind != Kind::Defragmentation);
        let mut outlook = self.look(view, |member| other_change(member.id).is_none())?;
        if let Some((id, change)) = outlook.only.and_then(|id| Some((id, other_change(id)?))) {
            return Err(if change.kind.removes() { Refusal::Leaving(id) } else { Refusal::Busy(id) });
        }
        // The alarm came since the server looked, and it will take the other way when asked again.
        if outlook.is_recovery {
            return Err(Refusal::NotCurrent);
        }
        let mut draft = Draft::new(view.stored);
        for (member, _) in &outlook.members {
            let ledger = &mut draft.records.cluster.ledger;
            ledger.open(member.id, view.new_defragmentation(view.stored, member, Trigger::Request));
            ledger.approve(member.id, &self.requester);
        }
        let asked = outlook.members.iter().filter_map(|(member, _)| draft.records.ledger().get(member.id));
        outlook.asked_at = asked.map(|change| change.asked_at).min().unwrap_or_default();
        let may_record = outlook.holds.is_empty() && !self.is_dry_run;
        Ok((outlook, may_record.then(|| draft.into_write(view.store, view.raft_index()))))
    }

    fn look(&self, view: &View, is_free: impl Fn(&Member) -> bool) -> Result<Outlook, Refusal> {
        let only = self.subject.as_ref().map(|subject| voter(view, subject)).transpose()?;
        let named = view.cluster.leader_last().filter(|voter| only.is_none_or(|id| id == voter.id));
        let (members, busy): (Vec<&Member>, Vec<&Member>) = named.partition(|voter| is_free(voter));
        let mut outlook = Outlook { only, is_recovery: view.cluster.is_full(), ..Outlook::default() };
        outlook.warn(outlook.is_recovery.then_some(Warning::Compacts));
        outlook.warn((!view.cluster.has_margin()).then(|| Warning::NoMargin { voters: view.cluster.voters().count() }));
        for member in members {
            let (id, version) = (member.id, &member.details.version);
            // One member's holds are enough to say why nothing can begin.
            if outlook.holds.is_empty() {
                outlook.holds = safety::holds(view, view.stored, (id, &Kind::Defragmentation), &Effects::new());
            }
            let is_flawed = member.is_healthy(view.now) && !flaws::is_safe_to_defragment(version);
            outlook.warn(is_flawed.then(|| Warning::Flawed { version: version.clone() }));
            outlook.warn(api_servers::last_address(view, view.stored, id, [].into_iter()).map(Warning::LastApiServer));
            outlook.members.push((member.clone(), view.stored.holder(id).map(|(_, record)| record.node.clone())));
        }
        outlook.warnings.extend(busy.iter().map(|member| Warning::LeftOut(member.id)));
        Ok(outlook)
    }
}

impl Outlook {
    fn warn(&mut self, warning: Option<Warning>) {
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
    }
}

fn voter(view: &View, subject: &Subject) -> Result<MemberId, Refusal> {
    let member = match (resolve::member(view, subject), subject) {
        // A wrong guess costs only a pause that was checked, and a host without muster has no bindings to go by.
        (Err(Refusal::Unbound { likely, .. }), _) => view.members().get(&likely),
        (Err(Refusal::NotCurrent), Subject::Node(name)) if !view.world.nodes_listed => {
            let namesake = view.members().values().find(|member| member.name == name.as_str());
            Some(namesake.ok_or_else(|| Refusal::UnknownNode(name.clone()))?)
        }
        (found, _) => found?,
    };
    let member = member.ok_or_else(|| Refusal::NoMember(subject.clone()))?;
    if member.learner { Err(Refusal::NotAVoter(member.id)) } else { Ok(member.id) }
}
