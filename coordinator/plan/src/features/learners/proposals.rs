//! The steps of a join: adding a learner, promoting it once it is ready, and removing it if it has stalled.

use std::time::Duration;

use super::{Management, has_stalled, management, new_change};
use crate::{
    gate::{Conditions, Proposal, Stage},
    model::{Change, Kind, Member, NEWCOMER, Records, Trigger, Version, View, version_of},
    safety,
};

/// A request to add a learner expires after this long. If the requester has gone, nobody would start the learner, and
/// it would block every other join.
const REQUEST_LASTS: Duration = Duration::from_mins(1);
/// From this version a learner fails `/readyz`, and kubeadm's startup probe kills it after 250 seconds of that. kubeadm
/// gives up its own promotion after 120, so muster's goes between the two.
const UNREADY_FROM: Version = (3, 5, 19);
const BEFORE_THE_PROBE_KILLS: Duration = Duration::from_secs(150);

pub(crate) fn propose_addition(view: &View, records: &Records) -> Option<Proposal> {
    let change = records.ledger().get(NEWCOMER)?;
    if view.cluster.member_at(change.kind.adds()?).is_some() {
        return Some(Proposal::over(NEWCOMER, change));
    }
    let stands = change.requester.is_some() && view.now.unix.abs_diff(change.asked_at) < REQUEST_LASTS.as_secs();
    stands.then(|| Proposal { member: NEWCOMER, change: change.clone(), stage: Stage::Wanted(Conditions::routine()) })
}

pub(crate) fn propose<'a>(view: &'a View, records: &'a Records) -> impl Iterator<Item = Proposal> + 'a {
    view.members().values().filter_map(|member| {
        let promotion = records.ledger().get(member.id).filter(|change| change.kind == Kind::Promotion);
        if !member.learner {
            // Propose no removal for a voter. If a stalled learner was promoted meanwhile, its removal is not sent
            // again.
            return promotion.map(|change| Proposal::over(member.id, change));
        }
        // `status --direct` knows neither the Nodes nor the flags, so it cannot judge a change that the timer proposed.
        // It shows that change as recorded.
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
    // Carry on with a change in flight. The previous leader already waited out the delay.
    let is_begun = |kind: Kind| {
        view.in_flight(records).contains_key(&member.id)
            && records.ledger().get(member.id).is_some_and(|change| change.kind == kind)
    };
    let is_ready = has_kept_up(view, member) || is_begun(Kind::Promotion);
    let shows_nothing = !member.has_started() || member.is_silent(view.now);
    let is_stuck = has_stalled(view, member) || (is_begun(Kind::LearnerRemoval) && shows_nothing);
    let kind = match management(view, records, member) {
        Management::Managed { is_bound: true, .. } if is_ready && has_steady_voters(view, records) => Kind::Promotion,
        Management::Managed { may_remove: true, .. } if is_stuck => Kind::LearnerRemoval,
        _ => return None,
    };
    Some(new_change(view, records, kind, member, Trigger::Timer))
}

/// Waits out `--learner-delay`, because kubeadm promotes its own learner, and fails the join if anyone else does.
fn has_kept_up(view: &View, member: &Member) -> bool {
    let is_probed_as_unready = version_of(&member.details.version) >= Some(UNREADY_FROM);
    let delay =
        view.policy.learner_delay.min(if is_probed_as_unready { BEFORE_THE_PROBE_KILLS } else { Duration::MAX });
    let long_enough = |since| since + delay <= view.now.time;
    member.is_answering(view.now) && member.learning.keeping_up_since.is_some_and(long_enough)
}

/// The timer promotes only while every voter is steady and none is drained, since nobody has asked for it.
fn has_steady_voters(view: &View, records: &Records) -> bool {
    view.cluster.voters().all(|voter| voter.is_steady(view.now)) && safety::drained(view, records).is_empty()
}
