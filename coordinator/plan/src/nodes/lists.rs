//! The two address lists in etcd.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use muster_common::report::Role;

use super::role;
use crate::model::{Action, Node, Records, View, store::List};

pub(crate) fn writes(view: &View, records: &Records) -> Vec<Action> {
    let control_plane = view.world.nodes.values().flat_map(|node| control_plane_addresses(node, records)).collect();
    [
        write::<SocketAddr>(view, List::ApiAddresses, &view.world.api_addresses),
        write::<IpAddr>(view, List::ControlPlane, &control_plane),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn control_plane_addresses(node: &Node, records: &Records) -> BTreeSet<IpAddr> {
    let record = records.nodes.get(&node.uid);
    let is_control_plane = match role::of(node, record) {
        Role::ControlPlane => true,
        Role::Unknown => node.marks.has_control_plane_label(),
        Role::EtcdOnly | Role::Worker => false,
    };
    if !is_control_plane || node.is_terminating() {
        return BTreeSet::new();
    }
    let reported = record.and_then(|record| record.report.as_ref()).map(|report| &report.addresses);
    reported.filter(|addresses| !addresses.is_empty()).unwrap_or(&node.addresses).clone()
}

/// Writes the list in the set's order, which is the documented one: IPv4 first, then numerically.
fn write<T: Ord + FromStr + ToString>(view: &View, list: List, wanted: &BTreeSet<T>) -> Option<Action> {
    let stored: Option<BTreeSet<T>> = view.store.list(list).iter().map(|entry| entry.parse().ok()).collect();
    // Compare as sets. k3s writes the same addresses in its own order, and the two would keep overwriting each other.
    if wanted.is_empty() || stored.as_ref() == Some(wanted) {
        return None;
    }
    let entries: serde_json::Value = wanted.iter().map(ToString::to_string).collect();
    let revision = view.store.lists.get(&list).map_or(0, |(_, revision)| *revision);
    Some(Action::Put { list, revision, value: format!("{entries}\n") })
}
