//! The leader dies at each write of a promotion, a learner's removal and an address update.

use muster_lab::{
    proxy::{Moment, Strike, Write},
    *,
};
use muster_proto::v1::{Status, UpdateAddressRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Promotion,
    LearnerRemoval,
    AddressUpdate,
}

/// Returns the member, once nothing is left but the change.
async fn prepare(lab: &mut Lab, kind: Kind, arm: impl Fn(&Lab)) -> &'static str {
    match kind {
        Kind::Promotion => {
            // While a voter is down the timer waits, however long the binding takes.
            lab.kill_member("c");
            lab.join_as_learner("d").await;
            lab.settled().await;
            arm(lab);
            lab.restart_member("c").await;
        }
        Kind::LearnerRemoval => {
            lab.settled().await;
            arm(lab);
            lab.add_learner("d").await;
        }
        Kind::AddressUpdate => {
            lab.set_peer_url_by_hand("c", &format!("http://{}", lab.address("astray", etcd::PEER_PORT))).await;
            lab.finding("AddressDrift", "c").await;
            arm(lab);
            return "c";
        }
    }
    "d"
}

/// How often the history has it.
fn closed(status: &Status, id: &str) -> usize {
    let removals = status.history.iter().filter(|past| past.member_id == id && past.trigger == "Timer");
    removals.count() + status.past_changes.iter().filter(|past| past.member_id == id).count()
}

async fn crash_at_every_write(kind: Kind, call: Write) {
    let flags = vec!["--manage-learners", "--learner-delay=4s", "--steady-delay=0s"];
    let mut lab = Lab::start(Setup { proxied: true, flags, ..Setup::default() }.without_etcds_own_check()).await;
    lab.stop_coordinator("two").await;
    // The writes of the records are the request if there is one, the intent and the close.
    let keys = if kind == Kind::AddressUpdate { 3 } else { 2 };
    let writes = (0..keys).map(|skip| (Write::Key, skip)).chain([(call, 0)]);
    for ((only, skip), moment) in writes.flat_map(|write| [(write, Moment::Before), (write, Moment::After)]) {
        let arm = |lab: &Lab| lab.trap.arm(Strike { only, skip, moment, victim: Some(lab.coordinators["one"].pid()) });
        let before = closed(&lab.settled().await, &lab.hex("c"));
        let node = prepare(&mut lab, kind, arm).await;
        let ask = async |lab: &Lab| {
            let request = UpdateAddressRequest { node: node.to_owned(), ..UpdateAddressRequest::default() };
            let answer = lab.operator("one").await.update_address(request).await;
            answer.is_ok_and(|answer| answer.into_inner().decision.unwrap().recorded)
        };
        if kind == Kind::AddressUpdate {
            until("the request is taken", async || lab.trap.sprung().is_some() || ask(&lab).await).await;
        }
        lab.trap.springs().await;
        lab.start_coordinator("one").await;
        if (kind, only, skip, moment) == (Kind::AddressUpdate, Write::Key, 0, Moment::Before) {
            until("the lost request is made again", async || ask(&lab).await).await;
        }

        let (id, expected) = (lab.hex(node), if node == "c" { before + 1 } else { 1 });
        let is_over = |status: &Status| {
            status.changes.is_empty() && status.removals.is_empty() && closed(status, &id) >= expected
        };
        let what = format!("{kind:?} ends after a crash {moment:?} {only:?} {skip}");
        assert_eq!(closed(&lab.settled_when(&what, is_over).await, &id), expected, "{what}");
        match kind {
            Kind::LearnerRemoval => assert_eq!(lab.roll().await, "a b c"),
            Kind::AddressUpdate => assert_eq!(lab.peer_url("c").await, lab.members["c"].peer_url),
            Kind::Promotion => {
                assert!(lab.votes("d").await);
                lab.remove_by_hand("d").await;
                lab.kill_node("d");
                lab.delete_node("d").await;
                lab.gone("d").await;
            }
        }
    }
}

#[tokio::test]
async fn of_a_promotion() {
    crash_at_every_write(Kind::Promotion, Write::MemberPromote).await;
}

#[tokio::test]
async fn of_a_learners_removal() {
    crash_at_every_write(Kind::LearnerRemoval, Write::MemberRemove).await;
}

#[tokio::test]
async fn of_an_address_update() {
    crash_at_every_write(Kind::AddressUpdate, Write::MemberUpdate).await;
}
