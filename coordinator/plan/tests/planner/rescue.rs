//! When `recover` and `rejoin` go ahead, for each thing that a host can see.

use muster_common::{address::Endpoint, names::ClusterId};
use muster_plan::rescue::{self, Origin, Seen, Sight, Survey, Unjoinable, Unrecoverable};

use crate::fixtures::member;

const RECOVERED: i64 = 1_000_000_100;

fn seen(cluster: u64, revision: i64, has_quorum: bool) -> Seen {
    let members = ["a", "b", "c"].map(member).into();
    Seen { cluster: ClusterId(cluster), revision, has_quorum, members, ..Seen::default() }
}

fn working(cluster: u64, revision: i64) -> Sight {
    Sight::Seen(seen(cluster, revision, true))
}

fn stranded(revision: i64) -> Sight {
    Sight::Seen(seen(1, revision, false))
}

fn wiped() -> Sight {
    Sight::Seen(Seen { is_empty: true, ..seen(1, 500, true) })
}

fn mute() -> Sight {
    Sight::Mute("bad certificate".to_owned())
}

fn at(number: u8) -> Endpoint {
    format!("https://10.0.0.{number}:2379").parse().unwrap()
}

fn survey([own, second, third]: [Sight; 3]) -> Survey {
    Survey { own, others: [(at(2), second), (at(3), third)].into() }
}

#[test]
fn recover_goes_ahead_only_if_nothing_in_sight_works_or_is_further() {
    let (own, unknown) = (Origin::OwnMember { revision: Some(100) }, Origin::OwnMember { revision: None });
    let snapshot = Origin::Snapshot { revision: 50 };
    let ahead = |number, revision, origin| Err(Unrecoverable::FurtherAhead { survivor: at(number), revision, origin });
    let words = |number| (at(number), "bad certificate".to_owned());
    let alone = Sight::Seen(Seen { members: vec![member("a")], ..seen(1, 100, true) });
    let cases = [
        ([stranded(100), Sight::Shut, Sight::Shut], own, Ok(())),
        ([stranded(100), stranded(100), mute()], own, Ok(())),
        ([stranded(100), wiped(), wiped()], own, Ok(())),
        ([stranded(100), stranded(101), stranded(102)], own, ahead(3, 102, own)),
        ([Sight::Shut, stranded(1), Sight::Shut], unknown, ahead(2, 1, unknown)),
        ([wiped(), stranded(51), Sight::Shut], snapshot, ahead(2, 51, snapshot)),
        ([stranded(100), Sight::Shut, working(2, 7)], own, Err(Unrecoverable::HasQuorum(Some(at(3))))),
        ([working(1, 100), Sight::Shut, Sight::Shut], snapshot, Err(Unrecoverable::HasQuorum(None))),
        ([alone, Sight::Shut, Sight::Shut], snapshot, Ok(())),
        ([stranded(100), mute(), mute()], own, Err(Unrecoverable::MayHaveQuorum(vec![words(2), words(3)]))),
        ([mute(), mute(), Sight::Shut], unknown, Err(Unrecoverable::MayHaveQuorum(vec![words(2)]))),
    ];
    for (sights, origin, verdict) in cases {
        assert_eq!(rescue::check_recovery(&survey(sights.clone()), origin), verdict, "{sights:?}");
    }
}

#[test]
fn a_restore_ends_beyond_every_revision_that_is_known() {
    let snapshot = Origin::Snapshot { revision: 50 };
    for seen_before in [None, Some(7), Some(RECOVERED), Some(5 * RECOVERED)] {
        let end = 50 + rescue::revision_bump(snapshot, seen_before);
        assert!(end >= seen_before.unwrap_or(0).max(50) + 1_000_000_000, "{seen_before:?}");
    }
}

#[test]
fn rejoin_joins_the_one_cluster_that_prevails() {
    let cases = [
        ([Sight::Shut, working(1, 100), working(1, 101)], Ok(1)),
        ([wiped(), working(1, 100), wiped()], Ok(1)),
        ([working(1, 100), working(2, RECOVERED), working(1, 100)], Ok(2)),
        ([working(2, RECOVERED), working(1, 100), working(1, 100)], Err(Unjoinable::Healthy)),
        ([working(1, 100), working(2, 900), Sight::Shut], Err(Unjoinable::Healthy)),
        ([working(1, 100), Sight::Shut, Sight::Shut], Err(Unjoinable::Healthy)),
        ([Sight::Seen(seen(2, RECOVERED, false)), working(1, 100), Sight::Shut], Err(Unjoinable::Replaced(at(2)))),
        ([Sight::Shut, working(1, 100), working(2, 900)], Err(Unjoinable::TwoClusters(at(3), at(2)))),
        ([Sight::Shut, wiped(), stranded(100)], Err(Unjoinable::NoQuorum(vec![at(2), at(3)]))),
    ];
    for (sights, verdict) in cases {
        let joined = rescue::cluster_to_join(&survey(sights.clone())).map(|seen| seen.cluster.0);
        assert_eq!(joined, verdict, "{sights:?}");
    }
}
