//! Giving a member its Node's new address. This file finds a member that etcd still lists at an old one.

use std::{collections::BTreeSet, iter::successors, net::IpAddr};

use muster_common::{
    address::{Endpoint, Host},
    report::Report,
};

use crate::{
    model::{Member, Node, Records, View, is_named_after, is_parking, parking},
    nodes::claims,
};

pub(crate) mod findings;
mod proposals;
mod requests;

pub(crate) use proposals::propose;
pub(crate) use requests::update;

const DEFAULT_PEER_PORT: u16 = 2380;

pub(crate) struct Drift<'a> {
    pub node: &'a Node,
    pub member: &'a Member,
    /// Where the node is now.
    pub address: IpAddr,
}

impl<'a> Drift<'a> {
    pub fn of(view: &View<'a>, records: &Records, node: &'a Node) -> Option<Self> {
        let actual: BTreeSet<IpAddr> =
            match claims::last(view, records, node).filter(|_| !is_left_behind(view, records, node)) {
                Some(claim) => [claim.address].into(),
                None => node.addresses.clone(),
            };
        let answers_at = |member: &Member| {
            actual.iter().copied().find(|&address| member.answer_at(&Host::Ip(address), view.now).is_some())
        };
        let member = match records.binding(&node.uid) {
            Some(binding) => view.bound_member(binding)?,
            // For an unbound Node, the member must answer at the Node's address. A name alone is not enough, because it
            // could match the dead member of a machine that has been replaced.
            None => view.members().values().find(|member| {
                answers_at(member).is_some_and(|address| is_likely_owner(view, records, (node, address), member))
            })?,
        };
        // A peer URL whose host name has not been resolved shows nothing either way.
        let has_drifted = !member.addresses.is_empty() && actual.is_disjoint(&member.addresses);
        let address = answers_at(member).or(actual.first().copied()).filter(|_| has_drifted)?;
        Some(Self { node, member, address })
    }

    /// The endpoint at the new address where the member has just answered, if any.
    pub fn answer(&self, view: &View) -> Option<&'a Endpoint> {
        self.member.answer_at(&Host::Ip(self.address), view.now).map(|(endpoint, _)| endpoint)
    }

    /// The peer URL to give the member now. If members have swapped addresses, each one's new URL is still another's,
    /// so one of them has to be parked first.
    pub fn next_peer_url(&self, view: &View<'a>, records: &Records) -> Option<Endpoint> {
        let wanted_by = |member: &Member| {
            let mut drifts = view.world.nodes.values().filter_map(|node| Self::of(view, records, node));
            drifts.find(|drift| drift.member.id == member.id)?.peer_url(view)
        };
        let wanted = self.peer_url(view)?;
        let holder_of_next = |member: &&Member| view.cluster.member_at(&wanted_by(member)?);
        let mut in_the_way = successors(view.cluster.member_at(&wanted), holder_of_next).take(view.members().len());
        let is_circle = in_the_way.any(|member| member.id == self.member.id);
        Some(if is_circle { parking(wanted.tls) } else { wanted })
    }

    /// The peer URL that the member should have. `None` if it has several, because an update replaces them all.
    fn peer_url(&self, view: &View) -> Option<Endpoint> {
        let [old] = &self.member.peer_urls[..] else { return None };
        let old: Endpoint = old.parse().ok()?;
        if !is_placeholder(&old) {
            return Some(old.at(self.address));
        }
        let peers = view.members().values().flat_map(|member| &member.peer_urls).filter_map(|url| url.parse().ok());
        let usual = peers.into_iter().find(|url: &Endpoint| !is_placeholder(url));
        // Every distribution secures both of etcd's ports or neither.
        let mut clients =
            self.answer(view).cloned().into_iter().chain(self.member.client_urls.iter().flat_map(|url| url.parse()));
        let like_clients = clients.next().map(|client| Endpoint { port: DEFAULT_PEER_PORT, ..client });
        Some(usual.or(like_clients).unwrap_or(old).at(self.address))
    }
}

/// Whether the machine has a new address, while etcd is down and its settings still have the old one. The agent reads
/// those settings, so its claim is then out of date.
fn is_left_behind(view: &View, records: &Records, node: &Node) -> bool {
    let live = view.world.reports.get(&node.name);
    let report = live.or_else(|| records.nodes.get(&node.uid)?.report.as_ref());
    let member = records.binding(&node.uid).and_then(|binding| view.bound_member(binding));
    let (Some(Report { member: Some(claim), addresses, .. }), Some(member)) = (report, member) else { return false };
    // etcd may well use an interface that the Node does not list.
    let still_has_it = node.addresses.contains(&claim.address)
        || (addresses.contains(&claim.address) && (live.is_some() || !addresses.is_disjoint(&node.addresses)));
    member.addresses.contains(&claim.address) && !member.is_alive(view.now) && !still_has_it && !addresses.is_empty()
}

/// Whether an unbound member is probably this Node's. Such a member can be at the wrong address after a restore with
/// the wrong peer URL, or after a move from before muster was installed.
fn is_likely_owner(view: &View, records: &Records, (node, address): (&Node, IpAddr), member: &Member) -> bool {
    let is_namesake = match claims::last(view, records, node) {
        Some(claim) => claim.name.as_str() == member.name,
        None => is_named_after(&member.name, &node.name),
    };
    let is_vouched_for = node.marks.has_role_label() || view.alone_lists(node, address, None);
    is_namesake && is_vouched_for && !node.is_terminating() && records.holder(member.id).is_none()
}

/// Whether a peer URL says nothing of the right scheme and port. A restore writes etcd's default if it is given none.
fn is_placeholder(url: &Endpoint) -> bool {
    is_parking(url)
        || *url == Endpoint { tls: false, host: Host::Name("localhost".to_owned()), port: DEFAULT_PEER_PORT }
}
