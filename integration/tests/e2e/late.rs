//! Writes that reach etcd late, or never. Each test leaves one shipped condition as the only thing in the way.

use muster_lab::{
    proxy::{Moment, Strike, Write},
    *,
};

use crate::leadership::{footprint, has_the_token};

const LEADER_KEY: &str = "muster/v1/leader";

/// Something that a test can switch on and off, each time for one write of muster's.
#[derive(Clone, Copy)]
enum Switch {
    /// Which address the API has.
    List,
    /// Whether Node a asks to keep its member.
    Record,
}

impl Switch {
    async fn set(self, lab: &Lab, is_on: bool) {
        match self {
            Self::List => lab.serve_api_at(&[if is_on { "192.0.2.2" } else { "192.0.2.1" }]).await,
            Self::Record => lab.edit("a", serde_json::json!({"annotations": {KEEP: is_on.then_some("true")}})).await,
        }
    }

    async fn is_stored(self, lab: &Lab, is_on: bool) {
        let (key, when_on) = match self {
            Self::List => (API_ADDRESSES, "192.0.2.2"),
            Self::Record => ("muster/v1/records/nodes/", r#""keep":true"#),
        };
        until("it is stored", async || lab.value(key).await.is_some_and(|value| value.contains(when_on) == is_on))
            .await;
        lab.settled().await;
    }

    /// A lab with the switch off, in which `one` leads alone and has nothing to write.
    async fn lab(self) -> Lab {
        let mut lab = Lab::start(Setup { proxied: true, own_slices: true, ..Setup::voters(&["a"]) }).await;
        lab.stop_coordinator("two").await;
        has_the_token(&lab, "one").await;
        self.set(&lab, false).await;
        self.is_stored(&lab, false).await;
        lab
    }
}

/// The successor writes nothing but its token, so every revision that the late write compares still stands.
async fn a_deposed_leaders_write_is_refused(switch: Switch) {
    let mut lab = switch.lab().await;
    let token = lab.value(LEADER_KEY).await;
    let victim = Some(lab.coordinators["one"].pid());
    lab.trap.arm(Strike { only: Write::Key, skip: 0, moment: Moment::Late, victim });
    switch.set(&lab, true).await;
    lab.trap.springs().await;
    lab.coordinators.clear();
    switch.set(&lab, false).await;
    let before = footprint(&lab).await;
    lab.start_coordinator("two").await;
    until("two has placed its token", async || lab.value(LEADER_KEY).await != token).await;
    lab.settled().await;
    assert_eq!(footprint(&lab).await, before, "compare-and-swap would stop it too");

    assert!(!lab.trap.deliver().await, "etcd took the deposed leader's write");
    assert_eq!(footprint(&lab).await, before);
}

#[tokio::test]
async fn the_token_stops_a_deposed_leaders_list() {
    a_deposed_leaders_write_is_refused(Switch::List).await;
}

#[tokio::test]
async fn the_token_stops_a_deposed_leaders_record() {
    a_deposed_leaders_write_is_refused(Switch::Record).await;
}

/// The token is the same, and the value is back to what the late write was planned from. Only the revision has moved.
async fn a_leaders_own_write_cannot_undo_a_later_one(switch: Switch) {
    let lab = switch.lab().await;
    let token = lab.value(LEADER_KEY).await;
    lab.trap.arm(Strike { only: Write::Key, skip: 0, moment: Moment::Late, victim: None });
    for is_on in [true, false] {
        switch.set(&lab, is_on).await;
        switch.is_stored(&lab, is_on).await;
    }
    let before = footprint(&lab).await;
    assert_eq!(lab.value(LEADER_KEY).await, token, "the token would stop it too");

    assert!(!lab.trap.deliver().await, "etcd took the late write");
    assert_eq!(footprint(&lab).await, before);
}

#[tokio::test]
async fn compare_and_swap_stops_a_leaders_own_late_list() {
    a_leaders_own_write_cannot_undo_a_later_one(Switch::List).await;
}

#[tokio::test]
async fn compare_and_swap_stops_a_leaders_own_late_record() {
    a_leaders_own_write_cannot_undo_a_later_one(Switch::Record).await;
}

#[tokio::test]
async fn the_deadline_ends_an_unanswered_removal_and_it_is_sent_again() {
    let lab = Lab::start(Setup { proxied: true, ..Setup::default() }.without_etcds_own_check()).await;
    lab.settled().await;
    let (leader, token) = (lab.leader().await, lab.value(LEADER_KEY).await);
    lab.trap.arm(Strike { only: Write::MemberRemove, skip: 0, moment: Moment::Before, victim: None });
    lab.annotate("c", REMOVE, "true").await;
    lab.trap.springs().await;

    lab.roll_becomes("a b").await;
    assert_eq!(lab.value(LEADER_KEY).await, token, "a new term would send it again too");
    assert!(lab.total(&leader, "muster_call_errors_total", &[r#"method="member_remove""#]).await >= 1.0);
}
