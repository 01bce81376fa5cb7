//! A person's request for a defragmentation. It is not recorded while it is held.

use muster_common::{names::MemberId, time::Now};

use super::{known_faults, new_defragmentation};
use crate::{
    gate::{self, Accepted, Draft},
    model::{
        Effects, Kind, Member, Mode, Policy, Preview, Refusal, Removability, Subject, Sweep, Target, Trigger, View,
        World,
    },
    nodes::resolve,
    safety::{self, api_servers},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Defrag {
    /// `None` means every voter.
    pub subject: Option<Subject>,
    pub requester: String,
    pub is_dry_run: bool,
}

impl Defrag {
    /// The preview of a sweep, which needs neither the Kubernetes API nor a write to etcd.
    pub fn preview(&self, world: &World, policy: &Policy, now: Now) -> Result<Preview, Refusal> {
        if policy.mode != Mode::Enforce {
            return Err(Refusal::Mode(policy.mode));
        }
        let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
        if !view.cluster.has_quorum(now) {
            return Err(Refusal::NoQuorum);
        }
        let mut preview = look(&view, self.named(&view)?, |_| true);
        // While this replica's own sweep is defragmenting a member, that member's silence is no reason to hold.
        if world.sweep.as_ref().is_some_and(Sweep::is_calling) {
            preview.targets.iter_mut().for_each(|it| (it.holds, it.removability) = (Vec::new(), Removability::Safe));
        }
        Ok(preview)
    }

    /// The member that was named, if this request is not for every voter.
    pub fn only(&self, preview: &Preview) -> Option<MemberId> {
        self.subject.as_ref().and(preview.member_ids().next())
    }

    pub(crate) fn decide(&self, view: &View) -> Result<Accepted, Refusal> {
        let other_change = |id: MemberId| view.stored.ledger().get(id).filter(|it| it.kind != Kind::Defragmentation);
        let only = self.named(view)?;
        if let Some((id, change)) = only.and_then(|id| Some((id, other_change(id)?))) {
            return Err(if change.kind.removes() { Refusal::Leaving(id) } else { Refusal::Busy(id) });
        }
        let preview = look(view, only, |member| other_change(member.id).is_none());
        // NOSPACE was raised after the server looked. When it asks again, it will start a sweep instead.
        if preview.is_sweep {
            return Err(Refusal::NotCurrent);
        }
        if self.is_dry_run || !preview.holds().is_empty() {
            return Ok(Accepted { preview, ..Accepted::default() });
        }
        let mut draft = Draft::new(view.stored);
        for member in preview.targets.iter().flat_map(|target| &target.member) {
            let change = new_defragmentation(view, view.stored, member, Trigger::Request);
            gate::record(view, &mut draft, member.id, change, &self.requester)?;
        }
        Ok(Accepted { preview, ..Accepted::storing(view, draft) })
    }

    fn named(&self, view: &View) -> Result<Option<MemberId>, Refusal> {
        self.subject.as_ref().map(|subject| voter(view, subject)).transpose()
    }
}

fn look(view: &View, only: Option<MemberId>, is_free: impl Fn(&Member) -> bool) -> Preview {
    let named = view.cluster.leader_last().filter(|voter| only.is_none_or(|id| id == voter.id));
    let (members, busy): (Vec<&Member>, Vec<&Member>) = named.partition(|voter| is_free(voter));
    let target = |member: &&Member| {
        let holds = safety::holds(view, view.stored, (member.id, &Kind::Defragmentation), &Effects::new());
        Target {
            change: Some(Kind::Defragmentation),
            ..Target::new(view, &Subject::Member(member.id), Some(member), holds)
        }
    };
    let (targets, mut warnings) = (members.iter().map(target).collect(), warnings(view, &members));
    warnings
        .extend(busy.iter().map(|it| format!("member {} is left out, because it has another change pending", it.id)));
    Preview { targets, warnings, is_sweep: view.cluster.is_full(), ..Preview::default() }
}

fn warnings(view: &View, members: &[&Member]) -> Vec<String> {
    let compacts = "etcd is out of space, so its history is compacted first, which may free more";
    let stalls = match view.cluster.voters().count() {
        1 => "with one voter, the whole cluster waits until it is done",
        _ => "two voters can spare none, so the whole cluster may wait for each",
    };
    let of_cluster = [view.cluster.is_full().then_some(compacts), (!view.cluster.has_margin()).then_some(stalls)];
    let mut all: Vec<String> = of_cluster.into_iter().flatten().map(str::to_owned).collect();
    let low_learners = view.members().values().filter(|member| member.learner && member.details.space.is_low());
    all.extend(
        low_learners.map(|it| format!("the learner {} stays low on space, as etcd defragments only voters", it.id)),
    );
    for member in members {
        let version = &member.details.version;
        let may_corrupt = member.is_healthy(view.now) && !known_faults::is_safe_to_defragment(version);
        let last_address = api_servers::last_address(view, view.stored, member.id, [].into_iter());
        let own = [
            may_corrupt
                .then(|| format!("on etcd {version} defragmenting can, rarely, corrupt a member; choose a quiet time")),
            last_address.map(|address| format!("the only ready API address, {address}, stalls meanwhile")),
        ];
        for warning in own.into_iter().flatten() {
            all.extend((!all.contains(&warning)).then_some(warning));
        }
    }
    all
}

fn voter(view: &View, subject: &Subject) -> Result<MemberId, Refusal> {
    let member = match (resolve::member(view, subject), subject) {
        // Accept a guess, because a host without muster has no bindings. A wrong guess only pauses another member, and
        // that pause still passes the safety check.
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
