//! Finishing a join: promoting a learner that is ready, and removing one that has stalled.

use super::proposal::{Conditions, Proposal, Stage};
use crate::{
    change::{Change, Kind, Trigger},
    cluster::Member,
    drains,
    learner::{self, Management},
    records::Records,
    view::View,
};

pub(super) fn propose<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Proposal> + 'a {
    view.members().values().filter_map(|member| {
        let promotion = records.ledger().get(member.id).filter(|change| change.kind == Kind::Promotion);
        if !member.learner {
            // No removal is proposed for a voter, so one that was promoted meanwhile is never sent another.
            return promotion.map(|change| Proposal::over(member.id, change));
        }
        // `status --direct` knows neither the Nodes nor the flags, so it shows what is on record.
        let unjudged = records
            .ledger()
            .get(member.id)
            .filter(|change| change.trigger == Trigger::Timer && change.sizes.is_none() && !view.world.nodes_listed);
        let change = match promotion.filter(|change| change.requester.is_some()).or(unjudged) {
            Some(asked) => asked.clone(),
            None => timed(view, records, member)?,
        };
        let conditions = Conditions { rests_on_silence: change.kind.removes(), ..Conditions::routine() };
        Some(Proposal { member: member.id, change, stage: Stage::Wanted(conditions) })
    })
}

fn timed(view: &View, records: &Records, member: &Member) -> Option<Change> {
    // A new leader has not watched for the delay, and the last one had.
    let is_begun = |kind: Kind| {
        view.in_flight(records).contains_key(&member.id)
            && records.ledger().get(member.id).is_some_and(|change| change.kind == kind)
    };
    let is_ready = has_kept_up(view, member) || is_begun(Kind::Promotion);
    let shows_nothing = !member.has_started() || member.is_silent(view.now);
    let is_stuck = learner::has_stalled(view, member) || (is_begun(Kind::LearnerRemoval) && shows_nothing);
    let kind = match learner::management(view, records, member) {
        Management::Managed { is_bound: true, .. } if is_ready && has_steady_voters(view, records) => Kind::Promotion,
        Management::Managed { may_remove: true, .. } if is_stuck => Kind::LearnerRemoval,
        _ => return None,
    };
    Some(learner::new_change(view, records, kind, member, Trigger::Timer))
}

/// kubeadm promotes its own learner, and fails the join if anyone else does while it is trying.
fn has_kept_up(view: &View, member: &Member) -> bool {
    let long_enough = |since| since + view.policy.learner_delay <= view.now.time;
    member.is_answering(view.now) && member.learning.keeping_up_since.is_some_and(long_enough)
}

/// Nobody has asked, so a cluster that is in any trouble is left as it is.
fn has_steady_voters(view: &View, records: &Records) -> bool {
    view.cluster.voters().all(|voter| voter.is_steady(view.now)) && drains::drained(view, records).is_empty()
}
