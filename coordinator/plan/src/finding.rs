//! What a person should look at, and muster will not mend by itself.

use std::{collections::BTreeSet, net::IpAddr};

use muster_common::{
    address::Endpoint,
    names::{MemberId, NodeName},
    report::Claim,
};
use strum::{EnumDiscriminants, IntoStaticStr};

use crate::{
    binding::claims::{self, Unproven},
    cluster::{Alarm, Member, Stranger},
    node::Node,
    policy::Mode,
    records::Records,
    store::Unreadable,
    view::View,
};

/// [`FindingKind`]'s names are part of the API and the metrics, so no variant may be renamed.
#[derive(Clone, Debug, PartialEq, Eq, EnumDiscriminants)]
#[strum_discriminants(name(FindingKind), derive(IntoStaticStr, strum::VariantNames))]
pub enum Finding {
    NoQuorum,
    Alarm {
        member: Member,
        alarm: Alarm,
    },
    UnreadableRecord {
        key: String,
        problem: Unreadable,
    },
    OtherCluster {
        endpoint: Endpoint,
        stranger: Stranger,
    },
    Orphan {
        member: Member,
        likely_node: Option<NodeName>,
    },
    AddressDrift {
        node: NodeName,
        address: IpAddr,
        member: Member,
    },
    Conflict {
        node: NodeName,
        claim: Claim,
        member: MemberId,
        holder: NodeName,
    },
    /// `was_told` means that muster took its member out, or saw it go.
    NotMember {
        node: NodeName,
        claim: Option<Claim>,
        was_told: bool,
    },
    Unbound {
        node: NodeName,
        claim: Claim,
        doubt: Doubt,
    },
    LeftoverFinalizer {
        nodes: Vec<NodeName>,
    },
    DistributionRemoves,
}

/// Why a claim that matches a member does not bind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    SeveralMembers,
    NotItsAddress,
}

impl Finding {
    pub fn kind(&self) -> FindingKind {
        self.into()
    }

    /// It is only for information, and does not spoil the verdict.
    pub fn is_note(&self) -> bool {
        matches!(self, Self::DistributionRemoves | Self::NotMember { was_told: true, .. })
    }

    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Orphan { likely_node, .. } => likely_node.as_ref(),
            Self::AddressDrift { node, .. }
            | Self::Conflict { node, .. }
            | Self::NotMember { node, .. }
            | Self::Unbound { node, .. } => Some(node),
            _ => None,
        }
    }

    pub fn member(&self) -> Option<MemberId> {
        match self {
            Self::Alarm { member, .. } | Self::Orphan { member, .. } | Self::AddressDrift { member, .. } => {
                Some(member.id)
            }
            Self::Conflict { member, .. } => Some(*member),
            _ => None,
        }
    }
}

pub(crate) fn all(view: &View, records: &Records) -> Vec<Finding> {
    let mut found: Vec<Finding> = Vec::new();
    found.extend((!view.cluster.has_quorum(view.now)).then_some(Finding::NoQuorum));
    for (key, problem) in view.store.unreadable.clone() {
        found.push(Finding::UnreadableRecord { key, problem });
    }
    for (endpoint, stranger) in view.cluster.strangers.clone() {
        found.push(Finding::OtherCluster { endpoint, stranger });
    }
    for member in view.members().values() {
        found.extend(member.alarms.iter().map(|alarm| Finding::Alarm { member: member.clone(), alarm: alarm.clone() }));
        found.extend(orphan(view, records, member));
        found.extend(drift(view, records, member));
    }
    found.extend(view.world.nodes.values().filter_map(|node| unbound(view, records, node)));
    found.extend(leftover_finalizers(view));
    let is_rancher_server = |node: &Node| node.managed_by_distribution && node.marks.has_role_label();
    found.extend(view.world.nodes.values().any(is_rancher_server).then_some(Finding::DistributionRemoves));
    found
}

fn orphan(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    // With neither Nodes nor records, as `status --direct` has in observe mode, every member would look like one.
    let can_tell = view.world.nodes_current || view.stored.cluster.cluster_id.is_some();
    if !can_tell || records.holder(member.id).is_some() || records.ledger().get(member.id).is_some() {
        return None;
    }
    let likely = view.world.nodes.values().find(|node| claims::may_belong(view, member, node));
    Some(Finding::Orphan { member: member.clone(), likely_node: likely.map(|node| node.name.clone()) })
}

fn drift(view: &View, records: &Records, member: &Member) -> Option<Finding> {
    let (uid, record) = records.holder(member.id)?;
    let node = view.node(&record.node, uid)?;
    let actual: BTreeSet<IpAddr> = match record.report.as_ref().and_then(|report| report.member.as_ref()) {
        Some(claim) => [claim.address].into(),
        None => node.addresses.clone(),
    };
    // A peer URL whose host name has not been resolved shows nothing either way.
    let has_drifted = !member.addresses.is_empty() && actual.is_disjoint(&member.addresses);
    let address = *actual.first().filter(|_| has_drifted)?;
    Some(Finding::AddressDrift { node: node.name.clone(), address, member: member.clone() })
}

fn unbound(view: &View, records: &Records, node: &Node) -> Option<Finding> {
    if !claims::is_unattached(records, node) {
        return None;
    }
    let (name, was_told) = (node.name.clone(), node.marks.removed.is_some());
    let Some(claim) = claims::last(view, records, node).cloned() else {
        let may_have_member = view.members().values().any(|member| claims::may_belong(view, member, node));
        let finding = Finding::NotMember { node: name, claim: None, was_told };
        return (node.marks.etcd.is_some() && !may_have_member).then_some(finding);
    };
    Some(match claims::proven(view, records, node, &claim) {
        Ok(member) => {
            let holder = records.holder(member.id)?.1.node.clone();
            Finding::Conflict { node: name, claim, member: member.id, holder }
        }
        Err(Unproven::NoSuchMember) => Finding::NotMember { node: name, claim: Some(claim), was_told },
        Err(Unproven::SeveralMembers) => Finding::Unbound { node: name, claim, doubt: Doubt::SeveralMembers },
        Err(Unproven::NotItsAddress) => Finding::Unbound { node: name, claim, doubt: Doubt::NotItsAddress },
    })
}

fn leftover_finalizers(view: &View) -> Option<Finding> {
    let with_finalizer = view.world.nodes.values().filter(|node| node.marks.finalizer);
    let nodes: Vec<NodeName> = with_finalizer.map(|node| node.name.clone()).collect();
    (view.policy.mode == Mode::Observe && !nodes.is_empty()).then_some(Finding::LeftoverFinalizer { nodes })
}
