//! Whether a set of members could be removed. It asks the same code that a removal would, and writes nothing.

use std::{collections::BTreeSet, time::Duration};

use muster_common::{names::MemberId, time::Now};

use super::approval;
use crate::{
    model::{
        Approval, Contact, Effect, Effects, Hold, Kind, Member, Policy, Preview, Quorum, Refusal, Removability, Safety,
        Subject, Target, View, World,
    },
    nodes::resolve,
    safety,
};

const CONNECTIONS_LINGER: Duration = Duration::from_mins(2);

pub fn check_removal(world: &World, policy: &Policy, now: Now, subjects: &[Subject]) -> Result<Preview, Refusal> {
    let view = View::new(world, policy, now).ok_or(Refusal::NotCurrent)?;
    let named = resolve::targets(&view, subjects)?;
    let asked_about = named.iter().filter_map(|(_, member)| Some((*member)?.id));
    let pending = view.stored.ledger().pending().iter().filter(|(_, change)| change.kind.removes());
    let leaving: BTreeSet<MemberId> = asked_about.chain(pending.map(|(&id, _)| id)).collect();
    let (mut gone, mut targets) = (Effects::new(), Vec::<Target>::new());
    for (subject, member) in named {
        targets.push(match (member, view.cluster.outage(now)) {
            (Some(member), _) => check_one(&view, (subject, member), &leaving, &gone),
            (None, Some(outage)) => Target::new(&view, subject, None, vec![Safety::NoQuorum(outage)]),
            (None, None) => {
                Target { removability: Removability::NoMember, ..Target::new(&view, subject, None, Vec::new()) }
            }
        });
        gone.extend(member.map(|member| (member.id, Effect::Leaves)));
    }
    let remaining = Quorum::after(view.cluster, &gone, &Effects::new(), |voter| voter.is_healthy(now));
    let warnings =
        targets.iter().flat_map(|target| &target.member).filter_map(|member| stall_warning(member, now)).collect();
    Ok(Preview { targets, remaining, warnings, ..Preview::default() })
}

/// etcd's leader stops applying changes while it closes its connections to a member that it removes. If the member's
/// machine has vanished without closing them, a write to it can block until it times out.
fn stall_warning(member: &Member, now: Now) -> Option<String> {
    let is_fresh =
        matches!(member.contact(now), Contact::Silent { since, .. } if now.time < since + CONNECTIONS_LINGER);
    (is_fresh && member.has_started()).then(|| {
        format!(
            "member {} fell silent less than 2 minutes ago. If its machine lost power, removing it this soon can stall \
             etcd for about 10 seconds",
            member.id
        )
    })
}

/// The approval holds that deleting the member's Node would get. k3s and RKE2 remove the member by themselves, so their
/// users rely on this check alone. There it omits the hold for merely being alive, since a check that objects to every
/// live member cannot tell a safe removal from a doubtful one.
fn approvals_if_deleted(view: &View, member: &Member, leaving: &BTreeSet<MemberId>) -> Vec<Approval> {
    let node = view.stored.holder(member.id).and_then(|(uid, record)| view.node(&record.node, uid));
    let mut holds = approval::holds(view, view.stored, member, leaving);
    if node.is_some_and(|node| node.managed_by_distribution) {
        holds.retain(|hold| *hold != Approval::MemberAlive { came_back: false });
    }
    holds
}

fn check_one(
    view: &View,
    (subject, member): (&Subject, &Member),
    leaving: &BTreeSet<MemberId>,
    gone: &Effects,
) -> Target {
    // Without an alarm these are the usual holds. Under one, a removal is made unrecorded.
    let safety = safety::holds_unrecorded(view, (member.id, &Kind::Removal), gone);
    let approvals = match view.stored.ledger().removal(member.id) {
        Some(change) if !change.holds.is_empty() => change.holds.clone(),
        _ => approvals_if_deleted(view, member, leaving),
    };
    let is_last = view.cluster.voters().all(|voter| voter.id == member.id || gone.contains_key(&voter.id));
    let mut target = Target::new(view, subject, Some(member), safety);
    target.removability = match target.removability {
        Removability::Safe | Removability::Held if is_last => Removability::Refused,
        // Without the Nodes, muster cannot tell whether this machine runs the last kube-apiserver.
        Removability::Safe if !view.world.nodes_listed && !member.is_silent(view.now) => Removability::Unknown,
        Removability::Safe if !approvals.is_empty() => Removability::NeedsApproval,
        by_safety => by_safety,
    };
    target.holds.extend(approvals.into_iter().map(Hold::Approval));
    target
}
