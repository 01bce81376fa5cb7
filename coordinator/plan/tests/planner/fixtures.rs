//! Plain members and Nodes. Machine `a` has member ID 0xa, and so on.

use std::{net::IpAddr, time::Duration};

use muster_common::{
    names::MemberId,
    report::{Claim, Report, Role},
};
use muster_plan::{Marks, Member, Node, Policy, Time};

pub fn id(machine: &str) -> MemberId {
    machine.parse().unwrap()
}

pub fn ip(machine: &str) -> IpAddr {
    IpAddr::from([10, 0, 0, machine.as_bytes()[0] - b'a' + 1])
}

pub fn member(machine: &str) -> Member {
    Member {
        id: id(machine),
        name: format!("{machine}-0123abcd"),
        peer_urls: vec![format!("https://{}:2380", ip(machine))],
        addresses: [ip(machine)].into(),
        ..Member::default()
    }
}

pub fn node(name: &str, uid: &str) -> Node {
    Node {
        name: name.parse().unwrap(),
        uid: uid.parse().unwrap(),
        version: String::new(),
        addresses: [ip(name)].into(),
        marks: Marks::default(),
        marked_at: Time::ZERO,
        deleted_at: None,
        keep: false,
        cordoned: false,
        managed_by_distribution: false,
        apiserver_disabled: false,
        etcd_disabled: false,
    }
}

/// A report that a machine's member is the reporter's own.
pub fn claim(machine: &str, role: Role) -> Report {
    let member = Some(Claim { name: member(machine).name.parse().unwrap(), address: ip(machine) });
    Report { role, member, addresses: [ip(machine)].into(), unseen: None }
}

/// Members are removed as readily as flags allow, so that only the rule under test stands in the way.
pub fn ready_to_remove() -> Policy {
    Policy {
        remove_annotation: true,
        hold_live_members: false,
        dead_member_delay: Duration::from_secs(5),
        ..Policy::default()
    }
}
