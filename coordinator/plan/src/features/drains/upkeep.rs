//! The writes that keep the guard's Pods and its budget in step with the `Margin`.

use std::time::Duration;

use super::{
    Margin,
    margin::{Absence, GuardedVoter},
};
use crate::{
    model::{Budget, Contact, Guard, GuardAction, GuardPod, Member, Phase, Records, View},
    safety::pod_on,
};

/// A Pod is not replaced until it is this old, because a kubelet that is shutting down rejects each new one at once.
const REPLACE_AFTER: Duration = Duration::from_secs(10);

/// Records which Nodes have had a guard Pod, so that any leader can tell a drained Node from one that is only cordoned.
pub(crate) fn record(view: &View, records: &mut Records) {
    for (uid, record) in &mut records.nodes {
        let voter = record.member_id().filter(|id| view.members().get(id).is_some_and(|member| !member.learner));
        let Some((guard, voter)) = view.world.guard.as_ref().zip(voter) else {
            record.guarded_by = None;
            continue;
        };
        if let Some(pod) = view.node(&record.node, uid).and_then(|node| pod_on(view, voter, node)) {
            record.guarded_by = (!is_spent(view, guard, pod)).then(|| pod.template.install.clone());
        }
    }
}

pub(crate) fn actions(view: &View, next: &Records) -> Vec<GuardAction> {
    let Some(guard) = &view.world.guard else { return Vec::new() };
    // An unreadable record may hold bindings, and without them every guard Pod would be deleted as a stray.
    let Some(budget) = guard.budget.as_ref().filter(|_| guard.is_current && view.can_read_records()) else {
        return doubts(view, guard);
    };
    let margin = Margin::of(view, next);
    // A voter with no Node cannot be drained. While it is steady, it lowers the number of Pods needed.
    let unguarded = margin.voters.iter().filter(|voter| voter.node.is_none() && voter.absence.is_none()).count();
    let minimum = if budget.is_lifted { 0 } else { margin.needed.saturating_sub(unguarded) };

    let has_voter = |pod: &GuardPod| margin.voters.iter().any(|voter| voter.pod == Some(pod));
    let strays = guard.pods.iter().filter(|(_, pod)| !has_voter(pod));
    let mut actions: Vec<GuardAction> =
        strays.map(|(&member, pod)| GuardAction::Remove { member, uid: pod.uid.clone() }).collect();
    let has_strays = !actions.is_empty();
    let may_vouch = budget.minimum >= Some(minimum);
    actions.extend(margin.voters.iter().filter_map(|voter| for_pod(view, guard, voter, may_vouch)));

    // A stray Pod still counts towards the budget, so lower the minimum only after it has gone.
    if budget.minimum < Some(minimum) || (budget.minimum > Some(minimum) && !has_strays) {
        actions.push(GuardAction::SetMinimum { version: budget.version.clone(), minimum });
    } else if minimum > 0 {
        let counted = margin.voters.iter().filter(|voter| voter.pod.is_some() && !is_in_doubt(voter));
        actions.extend(spend(budget, counted.count()));
    }
    actions
}

/// Makes the guard Pods of failed members unready. That is safe even on a stale view, as it can only hold drains back.
fn doubts(view: &View, guard: &Guard) -> Vec<GuardAction> {
    let has_failed = |member: &Member| {
        member.contact != Contact::Unknown && !(member.is_healthy(view.now) && member.is_steady(view.now))
    };
    let counted =
        guard.pods.iter().filter(|(id, pod)| pod.is_vouched_for && view.members().get(id).is_some_and(has_failed));
    counted.map(|(&member, pod)| GuardAction::Vouch { member, uid: pod.uid.clone(), is_vouched_for: false }).collect()
}

fn for_pod(view: &View, guard: &Guard, voter: &GuardedVoter, may_vouch: bool) -> Option<GuardAction> {
    let (member, node) = (voter.member.id, voter.node?);
    let guarded_by = view.stored.nodes.get(&node.uid).and_then(|record| record.guarded_by.as_ref());
    let is_on_record = guarded_by.is_some_and(|install| guard.is_installed_as(install));
    let Some(pod) = voter.pod else {
        let is_due = voter.absence != Some(Absence::Drained) && !(node.cordoned && is_on_record);
        let has_room = guard.template.is_some() && !guard.pods.contains_key(&member);
        return (is_due && has_room).then(|| GuardAction::Place {
            member,
            node: node.to_ref(),
            is_cordoned: node.cordoned,
        });
    };
    let uid = pod.uid.clone();
    // A dead member's Node must always be drainable, so take its Pod out of the budget. A budget with no evictions left
    // refuses to evict even a Pod that is not ready.
    let is_protected = !voter.member.is_dead(view.now, view.policy.dead_member_delay);
    if is_in_doubt(voter) && (pod.is_vouched_for || pod.is_ready) {
        Some(GuardAction::Vouch { member, uid, is_vouched_for: false })
    } else if is_spent(view, guard, pod) {
        // Delete the Pod only after `guarded_by` has been cleared, or the missing Pod would look like a drain.
        (!is_on_record).then_some(GuardAction::Remove { member, uid })
    } else if pod.is_protected != is_protected {
        Some(GuardAction::Protect { member, uid, is_protected })
    } else {
        let is_due = voter.absence.is_none() && !pod.is_vouched_for && is_on_record && may_vouch;
        is_due.then_some(GuardAction::Vouch { member, uid, is_vouched_for: true })
    }
}

/// Whether to stop counting the voter's guard. A member that this replica has yet to probe is left as it is.
fn is_in_doubt(voter: &GuardedVoter) -> bool {
    voter.absence.is_some() && voter.member.contact != Contact::Unknown
}

/// Whether to replace the Pod. A new image is no reason to replace a running one: a drain could slip through the gap.
fn is_spent(view: &View, guard: &Guard, pod: &GuardPod) -> bool {
    let is_outdated = guard.template.as_ref().is_some_and(|template| *template != pod.template);
    let cannot_run = pod.phase == Phase::Ended || (pod.phase == Phase::Starting && is_outdated);
    let is_left_over = guard.template.is_some() && !guard.is_installed_as(&pod.template.install);
    (cannot_run || is_left_over) && pod.seen_at + REPLACE_AFTER <= view.now.time
}

/// Lowers the counts in the budget's status, which the API checks on each eviction. kube-controller-manager normally
/// does that, but it may have failed along with the member.
fn spend(budget: &Budget, healthy: usize) -> Option<GuardAction> {
    let excess = budget.healthy.checked_sub(healthy).filter(|&excess| excess > 0)?;
    Some(GuardAction::Spend {
        version: budget.version.clone(),
        healthy,
        allowed: budget.allowed.saturating_sub(excess),
    })
}
