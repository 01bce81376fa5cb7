//! When the old cluster is fenced unasked.

use std::time::Duration;

use muster_common::{
    address::Endpoint,
    lineage::{Lineage, OldMember},
    names::ClusterId,
};
use muster_plan::{
    Access, Cluster, Mode, Now, OldCluster, Policy, Store, Time, World,
    fence::{self, Doubt},
};

const NOW: Now = Now { time: Time::ZERO, unix: 10_000 };

fn at(host: usize) -> Endpoint {
    format!("https://10.0.0.{host}:2379").parse().unwrap()
}

/// Of a recovery an hour ago.
fn lineage() -> Lineage {
    let old_members = (0..4).map(|host| (at(host), OldMember::Down)).collect();
    Lineage {
        cluster_id: ClusterId(2),
        recovered_at: 6400,
        old_members,
        highest_revision_seen: 500,
        ..Lineage::default()
    }
}

fn old(voters: usize, uptimes: &[u64]) -> OldCluster {
    let members = uptimes.iter().enumerate().map(|(host, &up)| (at(host), Some(Duration::from_secs(up)))).collect();
    OldCluster { id: ClusterId(1), members, voters, revision: 510, access: Access::Open }
}

#[test]
fn only_a_quorum_that_has_just_come_back_is_fenced_unasked() {
    let doubt = |old: OldCluster| fence::doubt(&World::default(), &lineage(), &old, Mode::Enforce, NOW);
    assert_eq!(doubt(old(3, &[5, 5])), None);
    assert_eq!(doubt(old(3, &[3000, 5])), None, "the first had waited alone");
    assert_eq!(doubt(old(5, &[3000, 3000, 5])), None);
    assert_eq!(doubt(old(3, &[3000, 61])), Some(Doubt::NotJustStarted));
    assert_eq!(doubt(old(5, &[3000, 3000, 3000, 5])), Some(Doubt::NotJustStarted), "one has only rebooted");
    assert_eq!(doubt(old(3, &[5])), Some(Doubt::NotJustStarted), "the other is out of sight");
    let unsaid = OldCluster { members: [(at(0), None), (at(1), None)].into(), ..old(3, &[]) };
    assert_eq!(doubt(unsaid), Some(Doubt::NotJustStarted));
    assert_eq!(doubt(old(3, &[4000, 5])), Some(Doubt::KeptRunning), "it was only cut off");
    assert_eq!(doubt(OldCluster { access: Access::Unfenced, ..old(3, &[5, 5]) }), Some(Doubt::Unfenced));
    assert_eq!(doubt(OldCluster { access: Access::OwnUsers, ..old(3, &[5, 5]) }), Some(Doubt::OwnUsers));
    let earlier =
        World { store: Some(Store { split_brain: Some(ClusterId(1)), ..Store::default() }), ..World::default() };
    assert_eq!(fence::doubt(&earlier, &lineage(), &old(3, &[5, 5]), Mode::Enforce, NOW), Some(Doubt::LeftBefore));
    let used = OldCluster { revision: 50_000, ..old(3, &[5, 5]) };
    assert_eq!(doubt(used.clone()), Some(Doubt::HasTakenWrites));
    assert_eq!(
        fence::doubt(
            &World::default(),
            &Lineage { from_snapshot: true, from_revision: 500, ..lineage() },
            &used,
            Mode::Enforce,
            NOW
        ),
        None
    );

    let mut was_running = lineage();
    was_running.old_members.insert(at(1), OldMember::Running);
    assert_eq!(
        fence::doubt(&World::default(), &was_running, &old(3, &[5, 5]), Mode::Enforce, NOW),
        Some(Doubt::KeptRunning)
    );
    assert_eq!(
        fence::doubt(&World::default(), &lineage(), &old(3, &[5, 5]), Mode::Observe, NOW),
        Some(Doubt::NotEnforcing)
    );
}

#[test]
fn a_fence_never_lands_on_the_cluster_that_muster_follows() {
    let is_due = |followed: u64, found: u64| {
        let world = World {
            cluster: Some(Cluster { id: ClusterId(followed), ..Cluster::default() }),
            store: Some(Store { lineage: Some(lineage()), ..Store::default() }),
            old_cluster: Some(OldCluster { id: ClusterId(found), ..old(3, &[5, 5]) }),
            ..World::default()
        };
        fence::due(&world, &Policy { mode: Mode::Enforce, ..Policy::default() }, NOW).is_some()
    };
    assert_eq!([is_due(2, 1), is_due(1, 1), is_due(2, 2), is_due(3, 1)], [true, false, false, false]);
}
