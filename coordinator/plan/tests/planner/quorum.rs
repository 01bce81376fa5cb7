//! The safety check's worst case, against trying every case.

use muster_common::names::MemberId;
use muster_plan::{Cluster, Effect, Effects, Member, Quorum};

/// What can be true of one member: whether it is a learner, whether it is healthy, and what may be in flight for it.
const CASES: [(bool, Option<Effect>); 7] = [
    (false, None),
    (false, Some(Effect::Leaves)),
    (false, Some(Effect::Pauses)),
    (false, Some(Effect::Moves)),
    (true, None),
    (true, Some(Effect::Leaves)),
    (true, Some(Effect::Joins)),
];
const MEMBERS: usize = 4;

#[test]
fn a_majority_is_promised_exactly_when_it_survives_every_way_that_the_changes_in_flight_can_end() {
    for number in 0..14_usize.pow(MEMBERS as u32) {
        let members: Vec<_> =
            (0..MEMBERS as u32).map(|at| number / 14_usize.pow(at) % 14).map(|n| (CASES[n / 2], n % 2 == 0)).collect();
        let is_alone = members.iter().filter(|((is_learner, _), _)| !is_learner).count() == 1;
        // The first member's change is the one being judged, so it happens in every case.
        let survives = |happened: usize| {
            let (mut votes, mut cast) = (0, 0);
            for (at, &((is_learner, effect), is_healthy)) in members.iter().enumerate() {
                let effect = effect.filter(|_| at == 0 || happened >> at & 1 == 1);
                if effect == Some(Effect::Joins) || (!is_learner && effect != Some(Effect::Leaves)) {
                    votes += 1;
                    cast += usize::from(
                        is_healthy && effect != Some(Effect::Pauses) && (effect != Some(Effect::Moves) || is_alone),
                    );
                }
            }
            cast * 2 > votes
        };

        let (mut cluster, mut certain, mut possible) = (Cluster::default(), Effects::new(), Effects::new());
        for (at, &((learner, effect), _)) in members.iter().enumerate() {
            let id = MemberId(at as u64);
            cluster.members.insert(id, Member { id, learner, ..Member::default() });
            if at == 0 { &mut certain } else { &mut possible }.extend(effect.map(|effect| (id, effect)));
        }
        let worst = Quorum::after(&cluster, &certain, &possible, |member| members[member.id.0 as usize].1);
        assert_eq!(worst.has_majority(), (0..1 << MEMBERS).all(survives), "{members:?}");
    }
}
