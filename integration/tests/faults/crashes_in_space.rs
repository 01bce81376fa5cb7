//! The coordinator dies at each write of a defragmentation, and at each call of a recovery from NOSPACE.

use muster_lab::{
    ledger::Ledger,
    proxy::{Moment, Strike, Write},
    space::MIB,
    *,
};
use muster_proto::v1::{DefragmentRequest, Status, defragment_request::Target};

const MOMENTS: [Moment; 2] = [Moment::Before, Moment::After];

async fn start() -> Lab {
    let setup = Setup { etcd: "etcd-fixed", proxied: true, ..Setup::flags(&["--steady-delay=0s"]) };
    let mut lab = Lab::start(setup.with_small_quota()).await;
    lab.stop_coordinator("two").await;
    lab
}

async fn ask(lab: &Lab, node: Option<&str>) -> bool {
    let request = DefragmentRequest { target: node.map(|node| Target::Node(node.to_owned())), dry_run: false };
    lab.operator("one").await.defragment(request).await.is_ok_and(|answer| answer.into_inner().accepted)
}

#[tokio::test]
async fn of_a_defragmentation() {
    let mut lab = start().await;
    let (stock, ledger) = (lab.stock(MIB).await, Ledger::open(&lab, Default::default()).await);
    // The writes of the records are the request, the intent and the close.
    let writes = [(Write::Key, 0), (Write::Key, 1), (Write::Defragment, 0), (Write::Key, 2)];
    let mut given_up = 0;
    for ((only, skip), moment) in writes.into_iter().flat_map(|write| MOMENTS.map(|moment| (write, moment))) {
        let what = format!("it ends after a crash {moment:?} {only:?} {skip}");
        lab.fragment(6 * MIB).await;
        lab.settled().await;
        lab.trap.arm(Strike { only, skip, moment, victim: Some(lab.coordinators["one"].pid()) });
        until("the request is taken", async || lab.trap.sprung().is_some() || ask(&lab, Some("c")).await).await;
        lab.trap.springs().await;
        lab.start_coordinator("one").await;
        if (only, skip, moment) == (Write::Key, 0, Moment::Before) {
            until("the lost request is made again", async || ask(&lab, Some("c")).await).await;
        }
        lab.settled_when(&what, |status: &Status| status.changes.is_empty()).await;
        let (turns, has_shrunk) = (lab.defragmenting.take_turns().len(), lab.sizes("c").await.0 < 5 * MIB);
        let is_unsent_intent = [(Write::Key, 1, Moment::After), (Write::Defragment, 0, Moment::Before)];
        if turns == 0 && is_unsent_intent.contains(&(only, skip, moment)) {
            given_up += 1;
        } else {
            assert_eq!((turns, has_shrunk), (1, true), "{what}");
        }
    }
    // A successor that finds an intent and then misses one probe must assume that the call broke the member, and gives
    // up. A busy machine can make it miss one, but not in both cases.
    assert!(given_up < 2);
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}

#[tokio::test]
async fn of_a_recovery() {
    let mut lab = start().await;
    let (stock, ledger) = (lab.stock(4 * MIB).await, Ledger::open(&lab, Default::default()).await);
    let calls = [(Write::Compact, 0), (Write::Defragment, 0), (Write::Defragment, 2), (Write::Disarm, 0)];
    for ((only, skip), moment) in calls.into_iter().flat_map(|call| MOMENTS.map(|moment| (call, moment))) {
        lab.settled().await;
        lab.fill().await;
        lab.trap.arm(Strike { only, skip, moment, victim: Some(lab.coordinators["one"].pid()) });
        lab.status_when("the alarm is seen", |status| status.members.iter().any(|it| !it.alarms.is_empty())).await;
        until("the request is taken", async || lab.trap.sprung().is_some() || ask(&lab, None).await).await;
        lab.trap.springs().await;
        lab.start_coordinator("one").await;
        until("it is asked again", async || lab.out_of_space().await.is_empty() || ask(&lab, None).await).await;
        lab.has_space_again().await;
        // A member may be taken twice, if a lease has expired and left it something to gain.
        let order = lab.defragmenting.order();
        assert!(["a", "b", "c"].iter().all(|it| order.contains(it)), "{order} after {moment:?} {only:?} {skip}");
        lab.defragmenting.take_turns();
    }
    ledger.has_lost_nothing(&lab).await;
    lab.has_stock(stock).await;
}
